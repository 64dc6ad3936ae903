"""Which GPUs a job may use. LSF's table and Grid Engine's resource map follow published examples."""

import os

import pytest

from sos_exec.engine.facts import Facts
from sos_exec.engine.pool_hosts import capacity_of
from sos_exec.systems.allocation import choose_hosts
from tests.allocation.test_reading_others import resources, sge_job

ALL = "0,1,2,3"


def usable(environment, *words):
    """By host, where each has four GPUs and nothing confines the job."""
    hosts, _, allocation = choose_hosts(words, environment)
    facts = Facts(cores=8, memory=1 << 40, gpus=tuple(ALL.split(",")))
    return [",".join(capacity_of(host, facts, allocation).gpus) for host in hosts]


def lsf_job(tools, hosts, description, rows=()):
    heading = " HOST             TASK GPU_ID  GI_PLACEMENT/SIZE    MODEL        MTOTAL  FACTOR MRSV\n"
    table = "".join(
        f" {host[:15]:17}{task:<5}{gpu:<8}{part:21}A100         80G     8.0    0M\n"
        for host, task, gpu, part in rows
    )
    tools.add("blaunch")
    tools.add(
        "bjobs", {"-l 7": description, "-l -gpu 7": f"{description}\n GPU_ALLOCATION:\n{heading}{table}"}
    )
    return tools.environment(LSB_JOBID="7", LSB_MCPU_HOSTS=" ".join(f"{host} 2" for host in hosts))


WANTS_GPUS = f"Job <7>\n Effective: rusage[ngp\n{' ' * 21}us_physical=2.00]\n"


@pytest.mark.parametrize("names", [("a", "b", "c"), ("a.lab.example.test", "b-with-a-very-long-name", "c")])
def test_lsf_gives_the_gpus_of_its_table(tools, names):
    rows = [(names[1], 0, 3, "-"), ("", 1, 3, "-"), (names[0], 0, 1, "-"), ("", 1, 2, "-")]
    job = {**lsf_job(tools, names, WANTS_GPUS, rows), "CUDA_VISIBLE_DEVICES": "1,2"}
    assert usable(job) == ["1,2", "3", ""]
    assert "-u CUDA_VISIBLE_DEVICES" in " ".join(choose_hosts([], job).allocation.launcher.command("c", []))


@pytest.mark.parametrize(
    ("names", "part"), [(("compute-gpu-rack-1", "compute-gpu-rack-2"), "-"), (("a", "b"), "4/3")]
)
def test_lsfs_variables_stand_where_its_table_is_unclear(tools, names, part):
    job = lsf_job(tools, names, WANTS_GPUS, [(names[0], 0, 1, part), (names[1], 0, 2, part)])
    hosts, _, allocation = choose_hosts([], job)
    assert [host.gpus for host in hosts] == [None, None]
    assert "CUDA_VISIBLE_DEVICES" not in allocation.launcher.command(names[1], [])


@pytest.mark.parametrize(("description", "gpus"), [("Job <7>", ""), ("Job <7>, Exclusive Execution", ALL)])
def test_an_lsf_job_that_asked_for_none(tools, description, gpus):
    assert usable(lsf_job(tools, "ab", description)) == [gpus, gpus]


@pytest.mark.parametrize(
    ("listing", "variables", "expected"),
    [
        ("resource map          1:    gpu_card=a.lab.test=(1),gpu_card=b.lab.test=(0 3)", {}, ["1", "0,3"]),
        ("resource_map 1: gpu=a=(gpu2), port=b=(8000)", {}, ["2", ""]),
        ("resource map 1: gpu=a=(0)\nresource map 2: gpu=a=(3)", {"SGE_TASK_ID": "2"}, ["3", ""]),
        (None, {"SGE_HGR_gpu": "2 3"}, ["2,3", ""]),
        ("hard resource_list: h_rt=60", {}, ["", ""]),
        ("hard resource_list: exclusive=true", {}, [ALL, ALL]),
        ("hard resource_list: gpus=0.5", {}, ["0,1", "0"]),
        ("hard resource_list: ngpus=2", {}, ["0,1", ""]),
        ("hard resource_list: gpu=2", {}, ["0,1", "0,1"]),
        ("hard resource_list: cuda=1", {}, [ALL, ALL]),
    ],
)
def test_grid_engines_grants(tools, listing, variables, expected):
    kinds = {"gpus": "YES", "ngpus": "JOB", "gpu": "HOST", "cuda": "NO"}
    tools.add("qconf", {"-sc": "".join(f"{n} {n} INT <= YES {kind} 0 0\n" for n, kind in kinds.items())})
    tools.add("qstat", listing and {"-j 4": f"job_number: 4\n{listing}\n"})
    assert (
        usable(sge_job(tools, [("a", 4), ("b", 1)], **{"SGE_TASK_ID": "undefined", **variables})) == expected
    )


@pytest.mark.parametrize(
    ("named", "expected"), [("-1", ["", ""]), ("2,3", ["2,3", "2,3"]), ("GPU-8f3a", [ALL, ""])]
)
def test_a_job_granted_none_has_only_those_that_the_user_names(tools, named, expected):
    here = os.uname().nodename  # whose own variables then decide
    tools.add("flux", {"kvs get resource.R": resources([here, "b"], ("0-1", {"core": "0"}))})
    assert usable(tools.environment(FLUX_URI="local:///run/x", CUDA_VISIBLE_DEVICES=named)) == expected


def test_a_grant_on_one_host_says_nothing_of_another(tools):
    answer = resources(["a,b"], ("0", {"core": "0", "gpu": "2"}), ("1", {"core": "0"}))
    tools.add("flux", {"kvs get resource.R": answer})
    job = tools.environment(FLUX_URI="local:///run/x", CUDA_VISIBLE_DEVICES="2")
    assert usable(job) == ["2", ""]
    assert usable(job, "b:4", "a:4", "elsewhere") == ["", "2", ALL]
