"""Start-up on 32 hosts, beside starting the same Python on each by parallel ssh.

Ours is timed from making the master until every host has joined, and then until all is gone again.
"""

import os
import statistics
import subprocess
import sys
import time

from on_testbed import run_on_testbed

from sos_exec.engine.master import Master
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host

HOSTS, REPEATS = 32, 25
OTHERS = [f"node{number}" for number in range(2, HOSTS + 1)]


def parallel_ssh():
    began = time.perf_counter()
    logins = [subprocess.Popen(["ssh", "-n", name, sys.executable, "-c", "pass"]) for name in OTHERS]
    logins.append(subprocess.Popen([sys.executable, "-c", "pass"]))
    assert not any(login.wait() for login in logins)
    return time.perf_counter() - began


def ours():
    began = time.perf_counter()
    settings = Settings(os.getcwd(), dict(os.environ), needs_shared_directory=True)
    with Master([Host(name, 1) for name in ["node1", *OTHERS]], settings) as master:
        master.loop.run_until(lambda: master.all_started)
        joined = time.perf_counter() - began
    return joined, time.perf_counter() - began


def measure():
    trials = [(parallel_ssh(), *ours()) for _ in range(REPEATS)]
    baseline, joined, gone = map(statistics.median, zip(*trials, strict=True))
    print(f"parallel ssh of Python  {baseline:.2f} s")
    print(f"every host has joined   {joined:.2f} s  ({joined / baseline:.2f} times)")
    print(f"and has stopped again   {gone:.2f} s  ({gone / baseline:.2f} times)")


run_on_testbed(measure, HOSTS)
