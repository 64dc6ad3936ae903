"""Hosts that crash, are cut off, freeze or are merely busy. See docs/failures.md."""

import ctypes
import os
import signal
import socket
import textwrap
from pathlib import Path

import pytest

from tests.remote.support import FENCE, QUICK, keeper_and_agent, lines_of, run_id, tasks_of, write_list
from tests.support.cluster import SCRIPT
from tests.support.processes import wait_until

# The lock shows two attempts at once. The first attempt has to be killed: it notes SIGTERM and goes on.
STUBBORN = (
    "exec 9> lock; flock -n 9 || touch overlap; hostname >> started; "
    "if [ $SOS_EXEC_ATTEMPT = 1 ]; then trap 'touch told' TERM; while :; do sleep 0.1; done; fi; "
    "echo finished"
)
PAUSE = "until [ -e {} ]; do sleep 0.05; done"
HOSTS = ("-j", "node1:0", "node2:1", "node3:1")


def start_stubborn_task(cluster, tmp_path):
    """The run, and the host of the first attempt."""
    run = cluster.head.start_sos("run", write_list(tmp_path, STUBBORN), *HOSTS, env=QUICK)
    return run, wait_until(lambda: lines_of(tmp_path / "started"))[0]


def test_a_host_that_is_cut_off_stops_its_task_before_it_runs_elsewhere(private_cluster, tmp_path, home):
    run, victim = start_stubborn_task(private_cluster, tmp_path)
    private_cluster.cut(victim)
    stdout, stderr = run.communicate(timeout=60)
    assert (run.returncode, stdout) == (0, "finished\n")  # with no retries to spend
    assert victim in stderr
    assert (tmp_path / "told").exists() and not (tmp_path / "overlap").exists()
    [task] = tasks_of(private_cluster.head, home)
    assert task["state"] == "completed" and task["host"] != victim


@pytest.mark.parametrize("interface", [None, "lo"], ids=["direct", "tunnel"])
def test_a_host_notices_a_cut_although_a_large_result_blocks_its_heartbeats(
    private_cluster, tmp_path, interface
):
    """The call cuts its own host off, which leaves little time for a heartbeat before its result."""
    script = f"""
        import os, subprocess, time
        from sos_exec import Executor

        def cut_and_answer():
            subprocess.Popen(["bash", "-c", "trap 'touch told; exit' TERM; touch up; sleep 600 & wait"])
            while not os.path.exists("up"):
                time.sleep(0.02)
            subprocess.run([{str(SCRIPT)!r}, "cut", "node2"], check=True)
            return bytes(20_000_000)

        with Executor("node2:1", interface={interface!r}) as pool:
            pool.submit(cut_and_answer).result()
    """
    run = private_cluster.head.start(["python", "-c", textwrap.dedent(script)], env=QUICK)
    wait_until((tmp_path / "told").exists, timeout=30)
    run.send_signal(signal.SIGINT)
    run.wait(60)


@pytest.mark.parametrize("fault", ["freeze the agent", "kill the agent", "kill the keeper"])
def test_two_attempts_never_overlap_when_part_of_a_host_fails(cluster, tmp_path, fault):
    run, victim = start_stubborn_task(cluster, tmp_path)
    keeper, agent = keeper_and_agent(cluster, victim)
    (keeper if "keeper" in fault else agent).send_signal(
        signal.SIGSTOP if "freeze" in fault else signal.SIGKILL
    )
    assert (run.communicate(timeout=60)[0], run.returncode) == ("finished\n", 0)
    assert (tmp_path / "told").exists() and not (tmp_path / "overlap").exists()


def test_a_host_that_returns_from_a_power_failure_is_used_again(private_cluster, tmp_path):
    cluster = private_cluster
    task = f"hostname >> started; {PAUSE.format('go')}; hostname"
    run = cluster.head.start_sos("run", write_list(tmp_path, task, task), *HOSTS, env=QUICK)
    wait_until(lambda: len(lines_of(tmp_path / "started")) == 2)
    cluster.cut("node3")
    cluster.crash("node3")
    cluster.heal("node3")
    assert any("node3" in line and "lost" in line for line in run.stderr)
    log = cluster.state / "node3" / "log" / "sshd.log"
    cluster.boot("node3")
    wait_until(lambda: len(lines_of(tmp_path / "started")) == 3, message=log.read_text())
    (tmp_path / "go").touch()
    assert sorted(run.communicate(timeout=30)[0].split()) == ["node2", "node3"]


def is_linked(cluster, node):
    return bool(cluster.on(node).run("ss -Htn state established 'not sport = :22'").stdout)


def test_a_short_outage_costs_nothing(private_cluster, tmp_path):
    cluster = private_cluster
    task = f"echo $SOS_EXEC_ATTEMPT >> started; {PAUSE.format('cut')}; seq 500000; touch spoken"
    words = ("run", write_list(tmp_path, task), "-j", "node1:0", "node2:1")
    run = cluster.head.start_sos(*words, env={"SOS_EXEC_FENCE": 16})
    wait_until((tmp_path / "started").exists)
    cluster.cut("node2")
    (tmp_path / "cut").touch()
    wait_until(lambda: not is_linked(cluster, "node2"))  # ZeroMQ has dropped what was under way
    cluster.heal("node2")
    assert run.communicate(timeout=30)[0].split() == [str(number) for number in range(1, 500001)]
    assert lines_of(tmp_path / "started") == ["1"]


def test_the_master_closes_a_connection_that_an_agent_gave_up(private_cluster, tmp_path):
    cluster = private_cluster
    words = ("run", write_list(tmp_path, "touch started; sleep 600"), "-j", "node1:0", "node2:1")
    run = cluster.head.start_sos(*words, env=QUICK)
    wait_until((tmp_path / "started").exists)
    peers = "ss -Htn state established 'not dport = :22' | awk '{print $4}'"
    [abandoned] = cluster.head.run(peers).stdout.split()
    cluster.cut("node2")
    wait_until(lambda: not is_linked(cluster, "node2"))
    cluster.heal("node2")
    wait_until(lambda: abandoned not in cluster.head.run(peers).stdout.split())
    assert run.poll() is None


def test_losing_every_host_is_status_3_and_the_run_resumes(private_cluster, tmp_path, home):
    cluster = private_cluster
    commands = write_list(
        tmp_path, "echo once | tee -a first", f"touch started; {PAUSE.format('go')}; hostname"
    )
    run = cluster.head.start_sos("run", commands, "-j", "node1:0", "node2:1", env=QUICK)
    assert run.stdout.readline() == "once\n"
    wait_until((tmp_path / "started").exists)
    cluster.crash("node2")
    assert "every host is lost" in run.communicate(timeout=60)[1] and run.returncode == 3
    (tmp_path / "go").touch()
    assert (
        cluster.head.sos("resume", run_id(home), "-j", "node1:0", "node3", env=QUICK).stdout
        == "once\nnode3\n"
    )
    assert lines_of(tmp_path / "first") == ["once"]


def test_the_only_host_is_awaited_while_it_starts_again(cluster, tmp_path):
    task = "echo >> started; test $SOS_EXEC_ATTEMPT = 2 || sleep 600"
    slow = f"test ! -e started || sleep {FENCE}"
    words = ("run", write_list(tmp_path, task), "-j", "node1:0", "node2:1", "--prolog", slow)
    run = cluster.head.start_sos(*words, env=QUICK)
    wait_until((tmp_path / "started").exists)
    keeper_and_agent(cluster, "node2")[1].kill()
    assert (run.wait(60), len(lines_of(tmp_path / "started"))) == (0, 2)


def test_a_task_that_keeps_killing_hosts_fails(cluster, tmp_path):
    kill_agent = (
        "keeper=$(ps -o ppid= -p $PPID); kill -KILL $(ps -o pid= --ppid $keeper | head -1); sleep 600"
    )
    commands = write_list(tmp_path, f"echo >> tries; {kill_agent}", "echo unharmed")
    result = cluster.head.sos("run", commands, *HOSTS, env=QUICK, status=1)
    assert result.stdout == "unharmed\n"
    assert 2 <= len(lines_of(tmp_path / "tries")) <= 5


def break_connection(process):
    """Shut its one TCP socket down from outside."""
    syscall, pidfd_open, pidfd_getfd = ctypes.CDLL(None).syscall, 434, 438
    handle, broken = syscall(pidfd_open, process.pid, 0), 0
    for path in Path(f"/proc/{process.pid}/fd").iterdir():
        if os.readlink(path).startswith("socket:"):
            with socket.socket(fileno=syscall(pidfd_getfd, handle, int(path.name), 0)) as copy:
                if copy.family == socket.AF_INET:
                    copy.shutdown(socket.SHUT_RDWR)
                    broken += 1
                    break
    os.close(handle)
    assert broken


def test_busy_is_not_dead(private_cluster, tmp_path):
    """The script and the tasks hold the GIL past the fence; node2 even has to reconnect meanwhile."""
    cluster = private_cluster
    cluster.on("node3").run("ip rule add to 10.77.0.1 ipproto tcp sport 1024-65534 prohibit")  # so it tunnels
    script = """
        import ctypes, os, time
        from sos_exec import Executor

        def hold_the_gil():
            ctypes.PyDLL(None).system(b"hostname >> holding; until [ -e go ]; do sleep 0.05; done")
            return os.environ.get("SOS_EXEC_ATTEMPT"), os.uname().nodename

        with Executor("node2:1 node3:1") as pool:
            futures = [pool.submit(hold_the_gil) for _ in range(2)]
            while not os.path.exists("holding") or len(open("holding").readlines()) < 2:
                time.sleep(0.02)
            hold_the_gil()
            print(sorted(future.result()[1] for future in futures))
    """
    (tmp_path / "busy.py").write_text(textwrap.dedent(script))
    fence = 1.5 * FENCE
    run = cluster.head.start(["python", "busy.py"], env={"SOS_EXEC_FENCE": fence})
    wait_until(lambda: len(lines_of(tmp_path / "holding")) == 3)
    assert not is_linked(cluster, "node3")
    break_connection(keeper_and_agent(cluster, "node2")[1])
    cluster.head.run(["sleep", 2.25 * fence])  # only time itself can show that nobody is dropped
    (tmp_path / "go").touch()
    assert run.communicate(timeout=30)[0] == "['node2', 'node3']\n"
    assert len(lines_of(tmp_path / "holding")) == 3


def test_a_flood_of_output_over_a_slow_network_drops_nobody_and_fills_no_memory(private_cluster, tmp_path):
    cluster = private_cluster
    cluster.on("node2").run("tc qdisc add dev eth0 root tbf rate 16mbit burst 32kb latency 50ms")
    flood = f"echo >> started; {PAUSE.format('go')}; head -c 300000000 /dev/zero; touch spoken"
    words = ("run", write_list(tmp_path, flood), "-j", "node1:0", "node2:1")
    run = cluster.head.start_sos(*words, env=QUICK, text=False)
    wait_until((tmp_path / "started").exists)
    _, agent = keeper_and_agent(cluster, "node2")
    before = agent.memory_info().rss
    (tmp_path / "go").touch()
    cluster.head.run(
        ["sleep", 1.5 * FENCE]
    )  # heartbeats have had to share the line for longer than the fence
    assert not (tmp_path / "spoken").exists() and agent.memory_info().rss - before < 80e6
    cluster.on("node2").run("tc qdisc delete dev eth0 root")
    size = sum(map(len, iter(lambda: run.stdout.read(1 << 22), b"")))
    assert (run.wait(), size, len(lines_of(tmp_path / "started"))) == (0, 300_000_000, 1)


def test_nested_futures_survive_the_loss_of_either_host(cluster, tmp_path):
    script = """
        import os, time
        from sos_exec import Executor, futures

        def leaf(n):
            with open("leaves", "a") as file:
                print(os.uname().nodename, file=file)
            while not os.path.exists("go"):
                time.sleep(0.02)
            return n * n

        def parent():
            with open("parents", "a") as file:
                print(os.uname().nodename, file=file)
            return sum(futures.map(leaf, range(6)))

        with Executor("node2:1 node3:1") as pool:
            print(pool.submit(parent).result())
    """
    (tmp_path / "nested.py").write_text(textwrap.dedent(script))
    run = cluster.head.start(["python", "nested.py"], env=QUICK)
    wait_until(lambda: len(set(lines_of(tmp_path / "leaves"))) == 2)
    [home] = lines_of(tmp_path / "parents")
    [away] = {"node2", "node3"} - {home}
    keeper_and_agent(cluster, away)[1].kill()
    wait_until(lambda: lines_of(tmp_path / "leaves").count(away) == 2)
    keeper_and_agent(cluster, home)[1].kill()
    wait_until(lambda: len(lines_of(tmp_path / "parents")) == 2)
    (tmp_path / "go").touch()
    assert run.communicate(timeout=60)[0] == "55\n"


@pytest.mark.parametrize(
    "options", [(), ("--interface", "lo"), ("--interface", "lo", "--launcher", "paramiko")]
)
def test_killing_the_master_leaves_nothing_but_other_runs(cluster, tmp_path, options):
    (tmp_path / "other.txt").write_text(
        f"touch other; {PAUSE.format('go')}; echo untouched $SOS_EXEC_ATTEMPT\n"
    )
    other = cluster.head.start_sos("run", "other.txt", "-j", "node1:0", "node2:1")
    task = "(setsid sleep 600 &); trap 'hostname >> told; exit' TERM; echo >> started; sleep 600 & wait"
    # With a fence this long, only the refused connection can explain a quick end.
    run = cluster.head.start_sos(
        "run", write_list(tmp_path, task, task), *HOSTS, *options, env={"SOS_EXEC_FENCE": 600}
    )
    wait_until(lambda: len(lines_of(tmp_path / "started")) == 2 and (tmp_path / "other").exists())
    run.kill()
    cluster.assert_idle("node3")
    (tmp_path / "go").touch()
    assert other.communicate(timeout=30)[0] == "untouched 1\n"
    cluster.assert_idle()
    assert sorted(lines_of(tmp_path / "told")) == ["node2", "node3"]
    assert cluster.on("node3").run("ls -A /dev/shm").stdout == ""
