import os

import pytest

from sos_exec.engine.facts import Facts, gather_facts, gpu_variables
from sos_exec.engine.pool_hosts import capacity_of
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import Allocation


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/job/memory.max": "5000000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/docker/elsewhere\n0::/\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "150000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "50000\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "5000000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits_count(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    facts = gather_facts({}, machine(tmp_path, files))
    assert (facts.cores, facts.memory) == (3, 5_000_000)


def test_affinity_counts(shell):
    code = """
import os
from sos_exec.engine.facts import gather_facts
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(gather_facts({}).cores)
"""
    assert shell.python(code).stdout == "1\n"


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({}, ("0", "1")),
        ({"CUDA_VISIBLE_DEVICES": "3, 1"}, ("3", "1")),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8f3a,MIG-11"}, ("GPU-8f3a", "MIG-11")),
        ({"CUDA_VISIBLE_DEVICES": ""}, ()),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, ()),
        ({"CUDA_VISIBLE_DEVICES": "2,-1,3"}, ("2",)),
        ({"ROCR_VISIBLE_DEVICES": "4,5", "CUDA_VISIBLE_DEVICES": "0,1"}, ("4", "5")),
    ],
)
def test_gpus_are_those_named_else_the_devices(tmp_path, environment, gpus):
    root = machine(
        tmp_path, dict.fromkeys(("dev/nvidia2", "dev/nvidia5", "dev/nvidiactl", "dev/nvidia-uvm"), "")
    )
    assert gather_facts(environment, root).gpus == gpus


def test_amd_devices_are_counted_without_the_processors(tmp_path):
    nodes = {f"sys/class/kfd/kfd/topology/nodes/{n}/gpu_id": f"{id}\n" for n, id in enumerate((0, 0, 4711))}
    assert gather_facts({}, machine(tmp_path, nodes)).gpus == ("0",)


def test_hip_counts_within_what_rocr_leaves():
    assert gpu_variables(["2", "3"], {"HIP_VISIBLE_DEVICES": "0,1,2,3"}) == {
        "CUDA_VISIBLE_DEVICES": "2,3",
        "ROCR_VISIBLE_DEVICES": "2,3",
        "HIP_VISIBLE_DEVICES": "0,1",
    }


@pytest.mark.parametrize(
    ("seen", "used"),
    [(("0", "1", "2", "3"), ("3",)), (("0",), ("0",)), ((), ("3",))],
    ids=["unconfined", "confined and renumbered", "unseen"],
)
def test_only_the_jobs_gpus_are_used(seen, used):
    host = Host("a", 2, gpus=1)
    allocation = Allocation("pbs", "1", "", (host,), gpu_ids={"a": ("3",)})
    assert capacity_of(host, Facts(cores=64, memory=100, gpus=seen), allocation) == (2, 100, used)
