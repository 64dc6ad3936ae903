"""One module per system. A module imports its peer lazily, and may define:

VENV, PACKAGE  its venv under $PEERS_HOME and the distribution that gives its version, or
VERSION        a command whose first line ends in the version
prepare()      set environment variables, before anything of the peer starts
launcher()     the command that runs a Python script, if that is not just `python`
Pool           a BasePool, for the Python workloads
commands(variant), sweep(), chain()   write input files here and return the command to time
"""

import os
import sys

import tasks

WORKERS, COMMANDS, SWEEP, CHAIN = 2, 2000, 300, 100
SHELL_WORKLOADS = ("commands", "sweep", "chain")
HOME = os.path.abspath(
    os.environ.get("PEERS_HOME") or os.path.join(os.environ.get("TMPDIR") or "/tmp", "peers")
)


class BasePool:
    """Drives a concurrent.futures.Executor made by start(); adapters override what differs."""

    def __init__(self, tuned):
        self.tuned = tuned

    def __enter__(self):
        self.context = self.start()
        self.executor = self.context.__enter__()
        return self

    def __exit__(self, *exception):
        if exception[0] is None:  # after a failure, do not wait on queued tasks
            self.context.__exit__(*exception)

    def submit(self, function, *args):
        return self.executor.submit(function, *args)

    def submit_all(self, function, items):
        return [self.submit(function, item) for item in items]

    def result(self, handle):
        return handle.result()

    def gather(self, handles):
        return [self.result(handle) for handle in handles]

    def map(self, function, items):
        options = {"chunksize": -(-len(items) // (4 * WORKERS))} if self.tuned else {}  # Pool.map's rule
        return list(self.executor.map(function, items, **options))

    def put(self, array):
        return array

    def broadcast(self, array, n, probe=tasks.probe):
        handle = self.put(array)
        return self.gather([self.submit(probe, handle, i) for i in range(n)])


def load(system):
    name = "adapters." + system.partition("+")[0]
    __import__(name)
    return sys.modules[name]


def python(adapter):
    return getattr(adapter, "PYTHON", None) or script(getattr(adapter, "VENV", "stdlib"), "python")


def script(venv, name):
    return os.path.join(HOME, venv, "bin", name)


def version(system, workload):
    """The system's version; LookupError if it is not installed."""
    import subprocess

    adapter = load(system)
    if hasattr(adapter, "version"):
        return adapter.version(workload)
    if hasattr(adapter, "PACKAGE"):
        argv = [
            python(adapter),
            "-I",
            "-c",
            f"import importlib.metadata as m; print(m.version({adapter.PACKAGE!r}))",
        ]
    else:
        argv = getattr(adapter, "VERSION", [python(adapter), "--version"])
    try:
        return subprocess.check_output(argv, text=True, stderr=subprocess.DEVNULL).splitlines()[0].split()[-1]
    except (OSError, subprocess.CalledProcessError):
        raise LookupError("not installed; run ./setup") from None


def check(condition, message):
    if not condition:
        raise AssertionError(message)


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def publish(metrics):
    import json

    path = os.environ["BENCH_RESULT"]
    write(path + ".part", json.dumps(metrics))
    os.rename(path + ".part", path)
