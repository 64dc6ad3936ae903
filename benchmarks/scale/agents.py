"""Many agents on one master under `ulimit -n 1024`: each runs a call, then all idle for a while."""

import os
import resource
import sys
import time
from pathlib import Path

import psutil
from on_testbed import run_on_testbed

from sos_exec import Executor

AGENTS = int(sys.argv[1]) if sys.argv[1:] else 250
MACHINES, IDLE_SECONDS = 16, 20


def meet(count, ballast):
    """Returns only once every agent is running one of these."""
    name = os.environ["SOS_EXEC_HOST"]
    Path("arrived", name).touch()
    while len(os.listdir("arrived")) < count:
        time.sleep(1)
    return name, len(ballast)


def busy_seconds(pids):
    """To the nanosecond, for every thread."""
    paths = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


def idle_share(seconds):
    """The part of a core that this worker's keeper, agent and workers use while it sleeps."""
    keeper = psutil.Process().parent()
    pids = [process.pid for process in [keeper, *keeper.children()]]
    before = busy_seconds(pids)
    time.sleep(seconds)
    return (busy_seconds(pids) - before) / seconds


def measure():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    with open("/etc/ssh/ssh_config", "a") as config:  # the test cluster's own
        for number in range(AGENTS):
            config.write(f"Host agent{number}\n HostName node{2 + number % (MACHINES - 1)}\n")
    os.mkdir("arrived")
    began, master = time.perf_counter(), psutil.Process()
    with Executor(f"agent[0-{AGENTS - 1}]:1") as pool:
        ballast = pool.put(bytes(1 << 20))  # large enough to open every express pipe
        met = [pool.submit(meet, AGENTS, ballast) for _ in range(AGENTS)]
        assert len({future.result() for future in met}) == AGENTS
        print(f"{AGENTS} agents have each run a call after {time.perf_counter() - began:.1f} s")
        print(f"master: {master.num_fds()} open files, {master.memory_info().rss / 1e6:.0f} MB")
        sample = pool.submit(idle_share, IDLE_SECONDS)
        time.sleep(1)
        before = busy_seconds([master.pid])
        time.sleep(IDLE_SECONDS - 2)
        print(f"idle master: {(busy_seconds([master.pid]) - before) / (IDLE_SECONDS - 2):.2%} of a core")
        print(f"idle agent:  {sample.result():.2%} of a core")
        began = time.perf_counter()
    print(f"stopped in {time.perf_counter() - began:.1f} s")


run_on_testbed(measure, MACHINES)
