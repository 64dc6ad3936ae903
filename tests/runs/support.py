"""Looking at the runs of a test's home, and commands that wait for the test."""

import os
from collections import Counter

from sos_exec.runs.history import History
from sos_exec.runs.store import load_run, run_paths
from tests.support.processes import wait_until

# Marks that it has started, and goes on once the test creates `go`.
GATED = "touch started.$SOS_EXEC_TASK; until [ -e go ]; do sleep 0.02; done"


def write_list(directory, *commands, name="list.txt"):
    (directory / name).write_text("".join(f"{command}\n" for command in commands))
    return name


def only_run():
    (path,) = wait_until(run_paths)
    return load_run(path)


def history():
    return History(only_run())


def wait_for_counts(**counts):
    wait_until(lambda: counts.items() <= dict(history().counts()).items(), message=f"never saw {counts}")


def wait_for_file(path):
    wait_until(path.exists, message=f"{path} never appeared")


def tally(path):
    """How often each word was appended to a file."""
    return Counter(path.read_text().split())


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def files_under(directory):
    return [os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names]
