"""The peers' workloads, with the master on one host and both workers on others."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from on_testbed import ROOT, run_on_testbed

sys.path.append(str(ROOT / "benchmarks" / "peers"))
import adapters
import bench
import python_workloads
import tasks
import trial as peer_trial
from adapters import sos_exec as adapter

REPEATS = 5
DELAY_MS = 5
WHOLE_PROCESS = ("startup", "memory", *adapters.SHELL_WORKLOADS)
WORKLOADS = ("map", "submit", "roundtrip", "nested", "grain", "skew", "payload", *WHOLE_PROCESS)


def pool_on(hosts):
    os.environ["BENCH_HOSTS"] = hosts
    return adapter.Pool(tuned=False)


def trial(workload, hosts):
    if workload in WHOLE_PROCESS:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            folder = os.path.abspath(folder)
            files = {"BENCH_RESULT": f"{folder}/result", "BENCH_GATE": f"{folder}/gate"}
            environment = os.environ | files | {"BENCH_HOSTS": hosts, "BENCH_ALONE": workload}
            done = subprocess.run(
                [sys.executable, __file__], cwd=folder, env=environment, capture_output=True
            )
            assert not done.returncode, done.stderr
            return json.loads(Path(files["BENCH_RESULT"]).read_text())
    with pool_on(hosts) as pool:
        python_workloads.warm(pool)
        return getattr(python_workloads, "run_" + workload)(pool)


def forks():
    """On every host, since they share a kernel."""
    return int(Path("/proc/stat").read_text().split("\nprocesses ")[1].split()[0])


def alone(workload):
    """In a process and a folder of its own."""
    if workload == "memory":
        return python_workloads.main(workload, "sos_exec")
    if workload == "startup":
        seconds = peer_trial.wall([sys.executable, python_workloads.__file__, workload, "sos_exec"])
    elif workload == "commands":
        seconds = peer_trial.run_commands(adapter, "", processes=forks)
    else:
        seconds = getattr(peer_trial, "run_" + workload)(adapter, "")
    adapters.publish({"s": seconds})


def delay_first_host():
    """Puts wirefilter between node1 and the switch, since not every kernel has netem."""
    mine = subprocess.check_output(["ip", "netns", "identify"], text=True).strip()
    script = f"""
        ip link add slow up type bridge
        for tap in near far; do ip tuntap add $tap mode tap; ip link set $tap up; done
        ip link set node1 master slow; ip link set near master slow; ip link set far master br0
        vde_switch --daemon --hub --tap near --sock "$PWD/vde"
        setsid -f sh -c 'sleep infinity | wirefilter -v "$PWD/vde:tap://far" -d {DELAY_MS}'
    """
    switch = Path("/run/netns", mine.replace("node1", "switch"))
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["nsenter", f"--net={switch}", "sh", "-ec", script], check=True, **quiet)
    time.sleep(1)


def busy_share(pool):
    """Sleeps, as spinning workers would leave the delay no core to run on."""

    def nap(_):
        began = time.perf_counter()
        time.sleep(0.001)
        return time.perf_counter() - began

    began = time.perf_counter()
    return sum(pool.map(nap, range(6000))) / 2 / (time.perf_counter() - began)


def beside_mpi4py(hosts):
    trips = [(trial("roundtrip", hosts), bench.trial("roundtrip", "mpi4py+tuned", 60)) for _ in range(9)]
    ours, theirs = (statistics.median(pair[side]["us"] for pair in trips) for side in (0, 1))
    print(f"roundtrip in turns: across hosts {ours:.0f} us, tuned mpi4py on one host {theirs:.0f} us")


def measure():
    far = "node1:0 node2:1 node3:1"
    for workload in sys.argv[1:] or WORKLOADS:
        trials = [(trial(workload, "2"), trial(workload, far)) for _ in range(REPEATS)]
        for unit in (key for key in trials[0][0] if key[0] != "_"):
            here, there = (statistics.median(pair[side][unit] for pair in trials) for side in (0, 1))
            print(f"{workload:10} {unit:16} one host {here:14,.3f}   across hosts {there:14,.3f}", flush=True)
    beside_mpi4py(far)
    if os.path.exists("/usr/bin/wirefilter"):
        delay_first_host()
        with pool_on(far) as pool:
            python_workloads.warm(pool)
            trip = python_workloads.timed(lambda: pool.submit(tasks.noop, 0).result())[0]
            assert trip > 2 * DELAY_MS / 1000, "the delay is not in effect"
            share = statistics.median(busy_share(pool) for _ in range(REPEATS))
        print(f"{DELAY_MS} ms each way: a call takes {trip * 1000:.1f} ms")
        print(f"{DELAY_MS} ms each way: 1 ms tasks keep the workers {share:.1%} busy")
    else:
        print("no figure for a slow link: install vde-switch and vde-wirefilter")


if "BENCH_ALONE" in os.environ:
    alone(os.environ["BENCH_ALONE"])
else:
    run_on_testbed(measure, 3)
