"""Whichever of the processes on the master's own host is killed, no task is left."""

import sys

import psutil
import pytest

from tests.support.processes import assert_all_exit, live_processes, wait_until

SCRIPT = """
import os, subprocess, time
from sos_exec import Executor
def task():
    subprocess.run(["setsid", "-f", "sh", "-c", "trap 'touch warned' TERM; sleep 600 & touch up; wait"])
    time.sleep(600)
with Executor(1) as pool:
    print(type(pool.submit(task).exception()).__name__)
"""


@pytest.mark.parametrize(("depth", "error"), [(0, ""), (1, "HostError\n"), (2, "WorkerDied\n")])
def test_killing_the_master_keeper_or_worker_leaves_nothing(shell, tmp_path, depth, error):
    master = shell.start([sys.executable, "-c", SCRIPT])
    wait_until((tmp_path / "up").exists)
    victim = psutil.Process(master.pid)
    family = [process.pid for process in victim.children(recursive=True)]
    for _ in range(depth):
        (victim,) = victim.children()
    victim.kill()
    assert master.communicate(timeout=60)[0] == error
    assert_all_exit(lambda: live_processes(lambda _: True, family), timeout=10)
    assert (tmp_path / "warned").exists()


@pytest.mark.parametrize("file", ["list.txt", "program.py"])
def test_killing_the_keeper_while_a_run_stops_leaves_nothing(shell, tmp_path, file):
    stubborn = "trap 'touch warned' TERM; touch up; while :; do sleep 0.1; done"
    (tmp_path / "list.txt").write_text(stubborn)
    (tmp_path / "program.py").write_text(
        "import os\nfrom sos_exec import futures\n"
        f"if __name__ == '__main__': futures.submit(os.system, {stubborn!r}).result()"
    )
    master = shell.start_sos("run", file, "-j", "1")
    wait_until((tmp_path / "up").exists)
    [keeper] = [child for child in psutil.Process(master.pid).children() if child.children()]
    family = [process.pid for process in keeper.children(recursive=True)]
    master.terminate()
    wait_until((tmp_path / "warned").exists)
    keeper.kill()
    assert master.wait(60) == 143
    assert_all_exit(lambda: live_processes(lambda _: True, family))
