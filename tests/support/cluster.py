"""Real hosts in namespaces: the Python face of testbed/cluster."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import assert_all_exit, live_processes
from tests.support.shell import ROOT

SCRIPT = ROOT / "testbed" / "cluster"
DAEMONS = ("tini", "cluster", "sshd", "munged", "slurm", "sge_")


@contextlib.contextmanager
def running_cluster(count, *options):
    """Yields the state directory of a cluster that lasts as long as the block."""
    probe = subprocess.run([SCRIPT, "check", *options], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(probe.stderr.strip())
    with tempfile.TemporaryDirectory(prefix="sos-cluster-") as parent:
        os.chmod(parent, 0o755)
        state = Path(parent, "state")
        _control(state, "up", str(count), *options)
        try:
            yield state
        finally:
            _control(state, "down")


def _control(state, *arguments):
    environment = {**os.environ, "SOS_CLUSTER_DIR": str(state)}
    result = subprocess.run([SCRIPT, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"cluster {' '.join(arguments)}: {result.stderr}"


class Cluster:
    """Hosts node1 to nodeN. They share the files, /tmp included, but not /run/scratch."""

    def __init__(self, state, shell):
        self.state = state
        self.nodes = sorted((path.name for path in state.glob("node*")), key=lambda name: int(name[4:]))
        self._shell = shell
        self.head = self.on("node1")

    def on(self, node):
        """A Shell whose commands run on that host."""
        return self._shell.through([str(SCRIPT), "on", node], {"SOS_CLUSTER_DIR": self.state})

    def processes(self, *nodes):
        """All but the daemons on those hosts (default: all), as psutil processes with this machine's ids."""
        namespaces = set()
        for node in nodes or self.nodes:
            with contextlib.suppress(OSError):  # it has crashed
                namespaces.add(os.readlink(f"/proc/{int((self.state / node / 'pid').read_text())}/ns/pid"))
        namespaces.discard(os.readlink("/proc/self/ns/pid"))  # a crashed host's pid may have been reused

        def belongs(process):
            on_a_host = os.readlink(f"/proc/{process.pid}/ns/pid") in namespaces
            return on_a_host and not process.name().startswith(DAEMONS)

        return live_processes(belongs)

    def assert_idle(self, *nodes, **options):
        assert_all_exit(lambda: self.processes(*nodes), **options)


class PrivateCluster(Cluster):
    """One test's own hosts, which it may break."""

    def crash(self, node):
        _control(self.state, "crash", node)

    def boot(self, node):
        _control(self.state, "boot", node)

    def cut(self, node):
        _control(self.state, "cut", node)

    def heal(self, node):
        _control(self.state, "heal", node)
