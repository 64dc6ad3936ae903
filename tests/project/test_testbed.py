"""The fixtures that other tests trust."""

import pytest

from tests.support.processes import wait_until
from tests.support.shell import ROOT


def test_hosts_reach_each_other_and_share_the_directory(cluster, tmp_path):
    result = cluster.head.run("pwd; ssh node2 ssh node3 hostname")
    assert result.stdout.split() == [str(tmp_path), "node3"]


def test_both_schedulers_accept_work(batch_cluster, mpi_hello):
    ranks = batch_cluster.head.run(["srun", "--mpi=pmix", "-N2", "-w", "node1,node2", mpi_hello]).stdout
    assert sorted(ranks.splitlines()) == ["rank 0 of 2 on node1, sum 1", "rank 1 of 2 on node2, sum 1"]
    batch_cluster.head.run("qsub -sync y -b y -o /dev/null -j y false", status=1)


def test_a_crashed_host_can_boot_again(private_cluster):
    private_cluster.crash("node3")
    private_cluster.head.run("ssh node3 true", status=255)
    private_cluster.boot("node3")
    private_cluster.head.run("ssh node3 true")


def test_a_process_left_on_a_host_is_noticed(cluster):
    cluster.head.run("ssh node2 'setsid -f sleep 300 >/dev/null 2>&1'")
    wait_until(lambda: [process.name() for process in cluster.processes("node2")] == ["sleep"])
    with pytest.raises(pytest.fail.Exception, match="sleep 300"):
        cluster.assert_idle(timeout=0)


def test_a_leak_or_a_forbidden_skip_fails_the_suite(shell, tmp_path):
    (tmp_path / "test_bad.py").write_text(
        "import os, pytest, tests.support.processes as processes\n"
        "processes.assert_all_exit.__defaults__ = (0,)\n"
        "def test_leaks(): os.system('sleep 300 >/dev/null 2>&1 &')\n"
        "def test_skips(): pytest.skip('no hosts')\n"
    )
    environment = {"PYTHONPATH": ROOT, "SOS_TEST_NO_SKIPS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = shell.run("pytest -p tests.conftest --basetemp=own test_bad.py", env=environment, status=1)
    assert "processes were left running" in result.stdout
    assert "FAILED test_bad.py::test_skips" in result.stdout
