"""Calls that take more memory, or print more, than there is room for."""

import sys

from sos_exec import Executor

FLOOD = """
import sys
from sos_exec import Executor
def talk():
    for _ in range(2000):
        sys.stdout.write(("x" * 99 + "\\n") * 1000)
with Executor(1) as pool:
    pool.submit(talk).result()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


def test_a_call_over_its_memory_is_stopped_and_told_so():
    with Executor(1) as pool:
        hog = "import time; held = b'x' * 400_000_000; time.sleep(600)"
        assert "memory" in str(pool.options(mem="100MB").submit(exec, hog, {}).exception(60))
        assert pool.submit(int).result() == 0


def test_what_calls_print_waits_for_a_slow_reader(shell):
    run = shell.start([sys.executable, "-c", FLOOD], text=False)
    assert sum(map(len, iter(lambda: run.stdout.read(4096), b""))) == 200_000_000
    assert int(run.stderr.read()) < 100_000  # kB
