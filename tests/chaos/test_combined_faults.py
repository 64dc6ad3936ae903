"""Faults that do harm only together, or only at one moment."""

import signal

import pytest

from tests.remote.support import QUICK, lines_of, run_id, write_list
from tests.remote.test_faults import STUBBORN
from tests.support.processes import wait_until


def test_a_resume_waits_for_a_host_that_was_cut_off_when_the_run_was_stopped(private_cluster, tmp_path, home):
    head, fence = private_cluster.head, {"SOS_EXEC_FENCE": 40}  # far longer than a master waits for a goodbye
    run = head.start_sos("run", write_list(tmp_path, STUBBORN), "-j", "node1:0", "node2:1", env=fence)
    wait_until(lambda: lines_of(tmp_path / "started"))
    private_cluster.cut("node2")
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    resumed = head.start_sos("resume", run_id(home), "-j", "node1:1", env=fence)
    assert "until its tasks have surely stopped" in resumed.stderr.readline()
    assert lines_of(tmp_path / "started") == ["node2"]
    private_cluster.crash("node2")  # rather than wait for its fence


def test_short_steps_that_ran_unheard_on_a_lost_host_start_afresh(private_cluster, tmp_path):
    """Short steps travel in batches. One of them cuts its host off, and those behind it still run there."""
    (tmp_path / "study.yaml").write_text("""
parameters: {cross: {N: {from: 1, to: 200}}}
steps:
  note:
    cmd: |
      echo $(N) >> note.txt
      if [ $(N) -ge 100 ] && [ $SOS_EXEC_HOST = node2 ] && [ -e $(SPECROOT)/armed ]; then
        rm $(SPECROOT)/armed; ip route flush table main
      fi
    outputs: [note.txt]
""")
    (tmp_path / "armed").touch()
    head = private_cluster.head
    head.sos("run", "study.yaml", "-o", "out", "-j", "node1:0", "node2:1", "node3:1", env=QUICK)
    assert not (tmp_path / "armed").exists()
    notes = [int(line) for path in tmp_path.glob("out/note/*/note.txt") for line in lines_of(path)]
    assert sorted(notes) == list(range(1, 201))


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"], ids=["worker", "host"])
def test_the_children_of_a_lost_parent_are_stopped_on_other_hosts(cluster, tmp_path, victim):
    """Nobody wants their results, and they would hold their slots against the parent's next attempt."""
    (tmp_path / "nested.py").write_text(f"""
import os, signal, time
from sos_exec import futures

def child():
    with open("child", "w") as file:
        print(os.uname().nodename, os.getpid(), file=file)
    time.sleep(600)

def parent():
    if os.path.exists("child"):
        return futures.submit(int).result()
    futures.submit(child)
    while not os.path.exists("child"):
        time.sleep(0.02)
    os.kill({victim}, signal.SIGKILL)
    time.sleep(600)

if __name__ == "__main__":
    print(futures.submit(parent).result(), flush=True)
    time.sleep(600)
""")
    run = cluster.head.start_sos(
        "run", "nested.py", "--retries", "1", "-j", "node1:0", "node2:1", "node3:1", env=QUICK
    )
    assert run.stdout.readline() == "0\n"
    [(node, pid)] = map(str.split, wait_until(lambda: lines_of(tmp_path / "child")))
    wait_until(lambda: cluster.on(node).run(["kill", "-0", pid], status=None).returncode, timeout=20)
