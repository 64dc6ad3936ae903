"""The first host is the master, wherever the command is typed."""

import fcntl
import json
import os
import random
import signal
import struct
import subprocess
import termios

import psutil
import pytest

from tests.remote.support import QUICK, both_launchers, lines_of, prepend, run_id, write_list
from tests.support.processes import wait_until
from tests.support.shell import BIN

LASTING = "trap 'echo told >> told; exit' TERM; hostname >> started; sleep 600 & wait"


def signal_all(relay, number):
    """The test host's own wrapper cannot pass on SIGSTOP."""
    for process in psutil.Process(relay.pid).children(recursive=True):
        process.send_signal(number)


@both_launchers
def test_input_output_and_status_are_relayed(cluster, tmp_path, launcher):
    (tmp_path / "noise").write_bytes(noise := random.Random(1).randbytes(3_000_000))
    commands = b"cat noise\necho complaint >&2; exit 7\n" + b"# more than the credits allow\n" * 60_000
    words = ("run", "-", "-j", "node2:1", "--launcher", launcher)
    result = cluster.head.sos(
        *words, input=commands + b"echo $WORD $(hostname)\n", text=False, status=1, env={"WORD": "on"}
    )
    assert result.stdout == noise + b"on node2\n"
    assert b"complaint" in result.stderr


def test_the_file_is_read_and_the_run_recorded_on_the_first_host(private_cluster, tmp_path):
    cluster = private_cluster
    prepend(cluster.state / "ssh" / "ssh_config", "Host lab\n HostName node2\nHost *\n")
    meet = "touch $(hostname); until [ -e node1 -a -e node2 ]; do sleep 0.05; done"
    cluster.on("node2").run("cat > /run/scratch/list", input=f"{meet}; echo $(hostname) ${{OWN-no}}\n" * 2)
    cluster.head.run("cat > /run/scratch/hosts", input="lab:1 prolog='export OWN=yes'\nlocalhost:1\n")
    words = ("run", "/run/scratch/list", "-j", "@/run/scratch/hosts")
    result = cluster.head.sos(*words, env={"SOS_EXEC_HOME": "/run/scratch/home"})
    assert sorted(result.stdout.splitlines()) == ["node1 no", "node2 yes"]
    assert cluster.on("node2").run("find /run/scratch/home -name 'journal*'").stdout
    cluster.head.run("test ! -e /run/scratch/home")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_relay_stops_the_run_though_its_input_is_not_being_read(cluster, tmp_path, number):
    flood = cluster.head.start(["yes"])
    words = ("run", write_list(tmp_path, LASTING, LASTING), "-j", "node2:1", "node3:1")
    relay = cluster.head.start_sos(*words, stdin=flood.stdout)
    wait_until(lambda: len(lines_of(tmp_path / "started")) == 2)
    relay.send_signal(number)
    assert relay.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
    cluster.assert_idle("node2", "node3")
    assert lines_of(tmp_path / "told") == ["told"] * 2


def test_a_run_whose_relay_is_cut_off_stops_by_itself(private_cluster, tmp_path):
    cluster = private_cluster
    cluster.head.start_sos("run", write_list(tmp_path, LASTING), "-j", "node2:1", env=QUICK)
    wait_until((tmp_path / "started").exists)
    cluster.cut("node1")
    cluster.crash("node1")
    wait_until((tmp_path / "told").exists)
    cluster.assert_idle("node2", timeout=30)


def test_a_relay_that_was_suspended_for_too_long_says_why_the_run_stopped(cluster, tmp_path):
    relay = cluster.head.start_sos("run", write_list(tmp_path, LASTING), "-j", "node2:1", env=QUICK)
    wait_until((tmp_path / "started").exists)
    signal_all(relay, signal.SIGSTOP)
    wait_until((tmp_path / "told").exists)
    signal_all(relay, signal.SIGCONT)
    assert "node2: it heard nothing from this machine" in relay.communicate(timeout=30)[1]
    assert relay.returncode == 3


@pytest.mark.parametrize("file", ["list.txt", "program.py"])
def test_output_that_never_arrived_is_printed_by_resume(cluster, tmp_path, home, file):
    work = "touch started; until [ -e go ]; do sleep 0.05; done; echo result; touch printed"
    write_list(tmp_path, work)
    (tmp_path / "program.py").write_text(f"import os\nif __name__ == '__main__':\n    os.system({work!r})")
    relay = cluster.head.start_sos("run", file, "-j", "node2:1", env=QUICK)
    wait_until((tmp_path / "started").exists)
    signal_all(relay, signal.SIGSTOP)
    (tmp_path / "go").touch()
    wait_until((tmp_path / "printed").exists)
    cluster.assert_idle("node2", timeout=30)
    signal_all(relay, signal.SIGKILL)
    assert cluster.head.sos("resume", run_id(home), "-j", "node2:1").stdout == "result\n"


def test_losing_the_first_host_is_status_3(private_cluster, tmp_path):
    relay = private_cluster.head.start_sos("run", write_list(tmp_path, LASTING), "-j", "node2:1")
    wait_until((tmp_path / "started").exists)
    private_cluster.crash("node2")
    assert "node2: the connection to the master was lost" in relay.communicate(timeout=30)[1]
    assert relay.returncode == 3


def test_a_closed_pipe_ends_the_run_quietly(cluster):
    result = cluster.head.run(f"yes 'seq 10000' | {BIN}/sos-exec run - -j node2:1 | head -1")
    assert result.stdout == "1\n"
    assert "Traceback" not in result.stderr


def test_output_that_met_a_closed_pipe_is_printed_by_resume(cluster, tmp_path, home):
    write_list(tmp_path, "echo one", "until [ -e closed ]; do sleep 0.05; done; echo two")
    line = "sos-exec run list.txt -j node2:1 | (head -1; exec <&-; touch closed); echo ${PIPESTATUS[0]}"
    assert cluster.head.run(line).stdout == "one\n141\n"
    assert cluster.head.sos("resume", run_id(home), "-j", "node2:1").stdout == "one\ntwo\n"


def test_a_background_child_that_keeps_printing_does_not_hold_up_the_end(cluster, tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import subprocess\nif __name__ == '__main__':\n    subprocess.Popen(['yes', ''])\n    print('done')"
    )
    assert cluster.head.sos("run", "chatty.py", "-j", "node2:1").stdout.split() == ["done"]
    cluster.assert_idle("node2")


def test_a_terminal_stays_a_terminal(cluster, tmp_path):
    (tmp_path / "ask.py").write_text(
        "import os\nif __name__ == '__main__':\n"
        "    print(os.uname().nodename, os.isatty(1), os.get_terminal_size(2).columns); raise SystemExit(5)"
    )
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 77, 0, 0))
    result = cluster.head.sos(
        "run", "ask.py", "-j", "node2:1", stdout=subprocess.PIPE, stderr=theirs, status=5
    )
    os.close(ours)
    os.close(theirs)
    assert result.stdout == "node2 False 77\n"


def test_a_relative_workdir_starts_where_the_command_is_typed(cluster, tmp_path):
    (tmp_path / "sub").mkdir()
    commands = tmp_path / write_list(tmp_path, "pwd")
    for hosts in ("node2:1", "node2:0,node3:1"):
        assert (
            cluster.head.sos("run", commands, "-j", hosts, "--workdir", "sub").stdout == f"{tmp_path}/sub\n"
        )


def test_a_detached_run_outlives_its_relay(cluster, tmp_path):
    commands = write_list(tmp_path, "until [ -e go ]; do sleep 0.05; done")
    run = cluster.head.sos("run", commands, "-j", "node2:1", "--detach").stdout.strip()
    (tmp_path / "go").touch()
    cluster.head.sos("wait", run)


def test_hosts_are_checked_from_the_first_host(cluster):
    def check(*hosts, status):
        printed = cluster.head.sos("hosts", "--check", "--json", "-j", *hosts, status=status).stdout
        return [(host["check"]["login"], host["check"]["route"]) for host in json.loads(printed)["hosts"]]

    assert check("node2", "node3", status=0) == [("local", "local"), ("ssh", "10.77.0.2")]
    assert check("nowhere", "node3", status=3) == [("failed", None), ("ssh", "10.77.0.1")]


def test_a_run_that_needs_no_input_leaves_it_to_the_callers_loop(cluster, tmp_path):
    write_list(tmp_path, "echo $WORD")
    loop = "while read WORD; do WORD=$WORD sos-exec run list.txt -j node2:1; done"
    assert cluster.head.run(loop, input="one\ntwo\n").stdout == "one\ntwo\n"


def test_a_first_host_that_cannot_start_is_explained(cluster, tmp_path):
    words = ("run", write_list(tmp_path, "true"), "-j")
    assert "nodee2: no such host is known" in cluster.head.sos(*words, "nodee2", status=3).stderr
    assert (
        "node2: cannot run Python as /x"
        in cluster.head.sos(*words, "node2", "--python", "/x", status=3).stderr
    )
