"""sos-exec itself, from $SOS_EXEC_PYTHON, else the Python beside `sos-exec` on PATH, else this one."""

import os
import sys

import tasks

from . import SHELL_WORKLOADS, WORKERS, BasePool, maestro


def find_python():
    if os.environ.get("SOS_EXEC_PYTHON"):
        return os.path.abspath(os.environ["SOS_EXEC_PYTHON"])
    for folder in os.get_exec_path():
        if all(os.path.isfile(os.path.join(folder, name)) for name in ("sos-exec", "python")):
            return os.path.abspath(os.path.join(folder, "python"))
    return sys.executable


PYTHON = find_python()
SCRIPT = os.path.join(os.path.dirname(PYTHON), "sos-exec")


def version(workload):
    import subprocess

    code = "import sos_exec; print(getattr(sos_exec, '__version__', 'unknown'))"
    try:
        found = subprocess.check_output([PYTHON, "-I", "-c", code], text=True, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        raise LookupError("sos_exec is not importable; set SOS_EXEC_PYTHON to a Python that has it") from None
    if workload in SHELL_WORKLOADS and not os.access(SCRIPT, os.X_OK):
        raise LookupError(f"no sos-exec command beside {PYTHON}")
    return found.strip()


def hosts():
    """scale/across.py names others."""
    return os.environ.get("BENCH_HOSTS", str(WORKERS))


def tree(depth):
    from sos_exec import futures

    children = [futures.submit(tree, depth - 1) for _ in range(tasks.FANOUT if depth else 0)]
    return 1 + sum(child.result() for child in children)


class Pool(BasePool):
    def start(self):
        from sos_exec import Executor

        return Executor(hosts())

    def nested(self, depth):
        return self.submit(tree, depth).result()

    def put(self, array):
        return self.executor.put(array)


def commands(variant):
    return [SCRIPT, "run", "commands.txt", "-j", *hosts().split()]


def sweep():
    maestro.sweep()  # writes the very study.yaml that Maestro gets
    return [SCRIPT, "run", "study.yaml", "-j", *hosts().split(), "-o", "out"]


def chain():
    maestro.chain()
    return [SCRIPT, "run", "study.yaml", "-j", *hosts().split(), "-o", "out"]
