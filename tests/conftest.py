"""Fixtures for every test. Each xdist worker has its own clusters, so a test has its hosts to itself."""

import contextlib
import os
import uuid

import psutil
import pytest

from tests.support.cluster import Cluster, PrivateCluster, running_cluster
from tests.support.processes import MARK, assert_all_exit, live_processes
from tests.support.shell import BIN, ROOT, Shell

CLUSTER_FIXTURES = {"cluster", "batch_cluster", "private_cluster", "start_cluster"}
# The suite may itself be running in a batch job, or under the developer's own settings.
FOREIGN_VARIABLES = ("SLURM_", "PBS_", "LSB_", "PE_HOSTFILE", "SGE_JOB_", "FLUX_", "SOS_EXEC_", "NO_COLOR")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if CLUSTER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("SOS_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"SOS_TEST_NO_SKIPS is set, but the test was skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(FOREIGN_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
        patch.setenv("SOS_EXEC_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """The test's own SOS_EXEC_HOME, which does not exist yet."""
    path = tmp_path_factory.getbasetemp() / "homes" / uuid.uuid4().hex[:12]
    path.parent.mkdir(exist_ok=True)
    monkeypatch.setenv("SOS_EXEC_HOME", str(path))
    return path


@pytest.fixture(autouse=True)
def _no_leaked_processes(request, monkeypatch):
    mark = uuid.uuid4().hex
    monkeypatch.setenv(MARK, mark)
    earlier = set(psutil.pids())
    yield

    def belongs(process):
        ours = process.ppid() == os.getpid() or process.environ().get(MARK) == mark
        return ours and "resource_tracker" not in " ".join(process.cmdline())  # lasts as long as pytest

    if not request.node.get_closest_marker("keeps_processes"):
        assert_all_exit(lambda: live_processes(belongs, set(psutil.pids()) - earlier))


@pytest.fixture
def shell(tmp_path, _no_leaked_processes):
    """Runs commands on this machine, in tmp_path."""
    with contextlib.closing(Shell(tmp_path)) as shell:
        yield shell


@pytest.fixture
def sos(shell):
    """`sos("run", "commands.txt", status=1)` runs the installed command in tmp_path."""
    return shell.sos


@pytest.fixture(scope="session")
def _ssh_hosts():
    with running_cluster(3) as state:
        yield state


@pytest.fixture(scope="session")
def _batch_hosts():
    with running_cluster(3, "--slurm", "--sge") as state:
        yield state


@pytest.fixture
def cluster(_ssh_hosts, shell):
    """Three SSH hosts, shared with later tests."""
    hosts = Cluster(_ssh_hosts, shell)
    yield hosts
    shell.close()
    hosts.assert_idle()


@pytest.fixture
def batch_cluster(_batch_hosts, shell):
    """Three hosts of 4 CPUs with SSH, Slurm and Grid Engine. Jobs left behind are cancelled."""
    hosts = Cluster(_batch_hosts, shell)
    yield hosts
    shell.close()
    hosts.head.run("scancel --user=root; qdel -u root", status=None)
    hosts.assert_idle()


@pytest.fixture
def start_cluster(shell):
    """`start_cluster(5, "--slurm")` gives a PrivateCluster that ends with the test."""
    with contextlib.ExitStack() as stack:

        def start(count=3, *options):
            hosts = PrivateCluster(stack.enter_context(running_cluster(count, *options)), shell)
            stack.callback(hosts.assert_idle)
            stack.callback(shell.close)
            return hosts

        yield start


@pytest.fixture
def private_cluster(start_cluster):
    """Three SSH hosts that the test may crash, cut off or reconfigure."""
    return start_cluster()


@pytest.fixture(scope="session")
def mpi_hello(tmp_path_factory, _batch_hosts):
    """A real MPI program. Each rank prints `rank 0 of 2 on node1, sum 1`."""
    directory = tmp_path_factory.mktemp("mpi")
    Shell(directory).run(["mpicc", "-o", "mpi_hello", ROOT / "testbed" / "mpi_hello.c"])
    return directory / "mpi_hello"
