"""The choice between -j, one allocation or another, and the default."""

import json
import shutil
import sys

import pytest

from sos_exec.hosts.host import Host
from sos_exec.systems import allocation as allocations
from sos_exec.systems.allocation import HostIndex, choose_hosts, task_environment

SLURM = {"SLURM_JOB_NODELIST": "s[1-2]", "SLURM_JOB_CPUS_PER_NODE": "4(x2)", "SLURM_JOB_END_TIME": "99"}
LSF = {"LSB_MCPU_HOSTS": "l1 2"}


@pytest.mark.parametrize(("cores", "slots"), [(1, 2), (6, 3), (64, 8)])
def test_the_default_is_half_of_this_host(monkeypatch, cores, slots):
    monkeypatch.setattr(allocations, "usable_cores", lambda: cores)
    login_node = {"SLURM_CONF": "/etc/x", "LSF_ENVDIR": "/lsf", "SGE_ROOT": "/sge", "JOB_ID": "5"}
    assert choose_hosts([], login_node) == ([Host("localhost", slots)], "default", None)


def test_j_beats_the_allocation_whose_end_still_applies(tools):
    hosts, source, allocation = choose_hosts(["lab:3"], tools.environment(**SLURM))
    assert (hosts, source, allocation.end_time) == ([Host("lab", 3)], "-j", 99)


def test_j_does_not_add_to_the_jobs_memory(tools):
    job = tools.environment(SLURM_MEM_PER_NODE="1", SLURMD_NODENAME="s1", **SLURM)
    assert [host.memory for host in choose_hosts(["2", "s2", "lab"], job).hosts] == [1 << 20, 1 << 20, None]


def test_j_is_a_way_round_an_unreadable_allocation(tools):
    assert choose_hosts(["lab:3"], tools.environment(PBS_NODEFILE="/gone")) == ([Host("lab", 3)], "-j", None)


@pytest.mark.parametrize(
    ("outer", "inner", "source"), [("slurmstepd", "res", "lsf"), ("res", "slurmstepd", "slurm")]
)
def test_the_innermost_allocation_wins(shell, tools, outer, inner, source):
    for daemon in (outer, inner):
        shutil.copy("/bin/sh", tools.directory / daemon)
    stay = ["-c", '"$@"; exit', "sh"]
    command = [tools.directory / outer, *stay, tools.directory / inner, *stay, sys.executable]
    shown = shell.run([*command, "-m", "sos_exec", "hosts", "--json"], env={**SLURM, **LSF})
    assert json.loads(shown.stdout)["source"] == source


def test_a_run_inside_a_task_gets_only_that_tasks_share(tools, tmp_path):
    job = tools.environment(SLURM_JOB_ID="7", **SLURM)
    task = {**task_environment(job, choose_hosts([], job).allocation), "SOS_EXEC_CORES": "3"}
    assert choose_hosts([], task).hosts == [Host("localhost", 3)]
    (tmp_path / "share").write_text("s1:3\ns2:1\n")
    assert choose_hosts([], {**task, "SOS_EXEC_HOSTFILE": str(tmp_path / "share")}).hosts == [
        Host("s1", 3),
        Host("s2", 1),
    ]
    submitted_by_the_task = {**task, "SLURM_JOB_ID": "8"}
    assert [host.slots for host in choose_hosts([], submitted_by_the_task).hosts] == [4, 4]


def test_tasks_do_not_inherit_the_step_around_the_master(tools):
    job = tools.environment(
        SLURM_STEP_ID="0", PMIX_RANK="0", PMIX_MCA_gds="hash", OMP_NUM_THREADS="3", **SLURM
    )
    dropped = job.keys() - task_environment(job, choose_hosts([], job).allocation).keys()
    assert dropped == {"SLURM_STEP_ID", "PMIX_RANK"}


def test_short_and_full_names_find_each_other():
    index = HostIndex(["a.x.org", "a.y.org", "b", "10.0.0.1"])
    found = [index.find(name) for name in ("a", "a.y.org", "b.x.org", "a.z.org", "10.0.0.11", "c")]
    assert found == ["a.x.org", "a.y.org", "b", None, None, None]


def test_outside_an_allocation_nothing_of_a_system_or_of_yaml_is_imported(shell):
    code = """
import os, sys
from sos_exec.systems.allocation import choose_hosts
from sos_exec.systems.config import load_config
choose_hosts([], os.environ), choose_hosts(["2"], os.environ), load_config()
print([name for name in sys.modules if ".allocations" in name or name in ("yaml", "subprocess")])
"""
    assert shell.python(code).stdout == "[]\n"
