"""Runs that are started, stopped and taken over from different real hosts."""

import signal

from tests.runs.support import GATED, history, only_run, tally, wait_for_counts, wait_for_file, write_list
from tests.support.processes import wait_until
from tests.support.shell import BIN

WHERE = "echo $SOS_EXEC_TASK >>ran; echo $SOS_EXEC_TASK $(hostname)"


def test_two_executes_never_both_run_and_a_third_host_can_kill(cluster, sos, tmp_path):
    run_id = sos("submit", write_list(tmp_path, f"hostname >>ran; {GATED}"), "--hold").stdout.strip()
    rivals = [cluster.on(node).start_sos("execute", run_id) for node in ("node1", "node2")]
    loser = wait_until(lambda: next((rival for rival in rivals if rival.poll() is not None), None))
    assert loser.returncode == 2 and "already running" in loser.communicate()[1]
    wait_for_file(tmp_path / "started.1")
    third = cluster.on("node3")
    assert "already running" in third.sos("execute", run_id, status=2).stderr
    assert third.sos("kill", run_id).stdout == f"{run_id}\taborted\n"
    assert sorted(rival.wait() for rival in rivals) == [2, 143]
    assert tally(tmp_path / "ran").total() == 1


def test_a_crashed_master_is_resumed_on_other_hosts(private_cluster, tmp_path):
    env = {"SOS_EXEC_FENCE": "3"}
    name = write_list(tmp_path, WHERE, *[f"flock -n lock.$SOS_EXEC_TASK -c '{GATED}' && {{ {WHERE}; }}"] * 2)
    private_cluster.head.start_sos("run", name, "-k", "-j", "node1:0", "node2:2", env=env)
    wait_for_counts(completed=1, running=2)
    private_cluster.cut("node1")
    private_cluster.crash("node1")
    resumed = private_cluster.on("node3").start_sos("resume", only_run().id, "-j", "node3:2", env=env)
    wait_until(lambda: history().epoch.number == 2)
    assert private_cluster.processes("node2") == []
    (tmp_path / "go").touch()
    assert resumed.communicate()[0] == "1 node2\n2 node3\n3 node3\n"
    assert tally(tmp_path / "ran") == {"1": 1, "2": 1, "3": 1}


def test_a_dead_master_shows_as_aborted_from_another_host_at_once(cluster, tmp_path):
    cluster.head.start_sos("run", write_list(tmp_path, GATED))
    wait_for_counts(running=1)
    assert history().state == "running"
    cluster.head.run(f"kill -KILL {history().epoch.owner().pid}")
    cluster.on("node2").sos("wait", only_run().id, "--timeout", "20", status=1)


def test_the_run_moves_to_the_first_host_and_ctrl_c_stops_it_everywhere(cluster, tmp_path):
    process = cluster.head.start_sos("run", write_list(tmp_path, GATED, GATED), "-j", "node2:1", "node3:1")
    wait_for_counts(running=2)
    assert history().events["begin"]["host"] == "node2"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    cluster.assert_idle()


def test_a_single_command_holds_every_host(cluster, sos):
    command = 'hostname; cat "$SOS_EXEC_HOSTFILE"; $(LAUNCHER) hostname | sort'
    run_id = sos("submit", "--hold", "--", command).stdout.strip()
    first, *rest = cluster.head.sos("execute", run_id, "-j", "node1:1", "node2:2").stdout.splitlines()
    assert first == "node1" and rest[-3:] == ["node1", "node2", "node2"]
    assert rest[:-3] == ["node1:1", "node2:2"]


def test_a_really_full_disk(cluster, tmp_path):
    write_list(tmp_path, *["head -c 100000 /dev/zero"] * 10)
    script = """mkdir small; mount -t tmpfs -o size=400k none small; export SOS_EXEC_HOME=$PWD/small
        sos-exec run list.txt >/dev/null; echo $?
        mount -o remount,ro small; sos-exec resume $(ls small/runs); echo $?
        mount -o remount,rw,size=4m small; sos-exec resume $(ls small/runs) | wc -c"""
    result = cluster.head.run(["unshare", "--mount", "bash", "-c", script])
    assert result.stdout.split() == ["74", "74", "1000000"]
    assert "No space left" in result.stderr and "Read-only" in result.stderr


def test_the_warning_of_grid_engine_stops_a_job_with_status_75(batch_cluster, sos, tmp_path):
    run_id = sos("submit", write_list(tmp_path, GATED), "--hold", "--retries", "2").stdout.strip()
    (tmp_path / "job.sh").write_text(f"trap : USR1 USR2\n{BIN}/sos-exec execute {run_id}\necho $? >status\n")
    job = batch_cluster.head.run("qsub -terse -notify -cwd -V -S /bin/bash job.sh").stdout.strip()
    wait_for_counts(running=1)
    batch_cluster.head.run(["qdel", job])
    assert wait_until(lambda: (tmp_path / "status").exists() and (tmp_path / "status").read_text()) == "75\n"
    assert [(task.state, task.attempts) for task in history().tasks()] == [("aborted", 1)]


def test_the_end_of_a_slurm_job_stops_the_run_in_time(batch_cluster, sos, tmp_path):
    run_id = sos("submit", write_list(tmp_path, GATED), "--hold").stdout.strip()
    batch_cluster.head.run(["sbatch", "--time=10", "--wrap", f"sos-exec execute {run_id} --grace 597"])
    sos("wait", run_id, status=75)
