"""Waiting for conditions, and finding the processes that a test left behind."""

import contextlib
import time

import psutil
import pytest

MARK = "SOS_TEST_MARK"  # in the environment of whatever a test starts
EXIT_SECONDS = 15  # the product promises that everything is gone within 10


def wait_until(condition, timeout=60, message=None):
    """Returns the first true value of `condition()`; fails the test when time is up."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(message or f"still false after {timeout} s: {condition}")
        time.sleep(0.02)
    return value


def live_processes(belongs, pids=None):
    found = []
    for pid in psutil.pids() if pids is None else pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if belongs(process) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def assert_all_exit(find, timeout=EXIT_SECONDS):
    """Fails if `find()` still returns processes after `timeout`, and kills them to spare later tests."""
    deadline = time.monotonic() + timeout
    while (processes := find()) and time.monotonic() < deadline:
        time.sleep(0.05)
    leaked = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            leaked.append(f"{process.pid}: {' '.join(process.cmdline())[:200]}")
            process.kill()
    if leaked:
        pytest.fail("processes were left running:\n" + "\n".join(leaked), pytrace=False)
