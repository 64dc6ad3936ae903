"""Variables and scontrol output as Slurm 22.05 gave them."""

import pytest

from sos_exec.core.errors import InputError
from sos_exec.systems.allocation import find_allocation, starts_here
from tests.allocation.tools import slots_of

MIB = 1 << 20

# request: node list, CPUs per node, other variables under both sbatch and salloc, slots
SHAPES = {
    "-N2": ("node[1-2]", "1(x2)", "TASKS_PER_NODE=1(x2)", "node1:1 node2:1"),
    "-N2 -n5": ("node[1-2]", "4,1", "NTASKS=5 TASKS_PER_NODE=4,1", "node1:4 node2:1"),
    "-N3 -n5": ("node[1-3]", "2(x2),1", "NTASKS=5 TASKS_PER_NODE=2(x2),1", "node1:2 node2:2 node3:1"),
    "-N2 --ntasks-per-node=2 -c2": (
        "node[1-2]",
        "4(x2)",
        "CPUS_PER_TASK=2 NTASKS=4 NTASKS_PER_NODE=2 TASKS_PER_NODE=2(x2)",
        "node1:4 node2:4",
    ),
    "-N2 --exclusive": ("node[1-2]", "4(x2)", "TASKS_PER_NODE=4(x2)", "node1:4 node2:4"),
    "-n1 -c4": ("node1", "4", "CPUS_PER_TASK=4 NTASKS=1 TASKS_PER_NODE=1", "node1:4"),
    "-n1 --mem=1G": ("node1", "1", "MEM_PER_NODE=1024 NTASKS=1 TASKS_PER_NODE=1", "node1:1"),
    "--gres=gpu:1": ("node1", "1", "TASKS_PER_NODE=1", "node1:1"),
    "-N2 --gres=gpu:2": ("node[1-2]", "1(x2)", "TASKS_PER_NODE=1(x2)", "node1:1 node2:1"),
    "a step of -N2 -n5": (
        "node[1-2]",
        "4,1",
        "NTASKS=1 NNODES=1 STEP_ID=0 STEP_NODELIST=node2",
        "node1:4 node2:1",
    ),
    "padded names": ("gpu[08-10],a", "2(x3),1", "", "gpu08:2 gpu09:2 gpu10:2 a:1"),
}

DETAILS = """\
JobId=7 JobName=sweep
   RunTime=00:00:00 TimeLimit=00:05:00 TimeMin=N/A
   StartTime=1798912056 EndTime=1798912356 Deadline=N/A
   JOB_GRES=gpu:3
     Nodes=node1 CPU_IDs=0-1 Mem=200 GRES=gpu:2(IDX:0-1)
     Nodes=node2 CPU_IDs=0 Mem=100 GRES=gpu:a100:1(IDX:3)
     Nodes=node[3-4] CPU_IDs=0 Mem=100 GRES=
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
"""


def job(tools, nodes="node[1-4]", cpus="2,1(x3)", **variables):
    return tools.environment(
        SLURM_JOB_ID="7", SLURM_JOB_NODELIST=nodes, SLURM_JOB_CPUS_PER_NODE=cpus, **variables
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "batch", [{}, {"SLURMD_NODENAME": "node1", "SLURM_MEM_PER_CPU": "100"}], ids=["salloc", "sbatch"]
)
def test_request_shapes(tools, shape, batch):
    nodes, cpus, others, expected = SHAPES[shape]
    variables = dict(f"SLURM_{pair}".split("=") for pair in others.split())
    allocation = find_allocation(job(tools, nodes, cpus, **variables, **batch))
    assert (allocation.system, slots_of(allocation)) == ("slurm", expected)
    first = allocation.hosts[0]
    assert first.memory == (1024 * MIB if "--mem" in shape else first.slots * 100 * MIB if batch else None)


@pytest.mark.parametrize("plain", [{}, {"SLURM_JOB_NODELIST": "node1", "SLURM_JOB_CPUS_PER_NODE": "2"}])
def test_a_heterogeneous_job_has_all_its_components(tools, plain):
    tools.add("srun")
    environment = tools.environment(
        SLURM_JOB_ID="20",
        SLURM_HET_SIZE="2",
        SLURM_JOB_NODELIST_HET_GROUP_0="node1",
        SLURM_JOB_CPUS_PER_NODE_HET_GROUP_0="2",
        SLURM_JOB_NODELIST_HET_GROUP_1="node[2-3]",
        SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1="2,1",
        **plain,
    )
    allocation = find_allocation(environment)
    assert slots_of(allocation) == "node1:2 node2:2 node3:1"
    assert "--het-group=1" in allocation.launcher.command("node3", ["true"])


def test_memory_gpus_and_end_time_come_from_scontrol(tools):
    other_member = (
        DETAILS.replace("JobId=7", "JobId=8").replace("1798912356", "1").replace("Mem=200", "Mem=9")
    )
    tools.add("scontrol", {"-d show job 7": other_member + DETAILS})
    allocation = find_allocation(job(tools))
    assert [(host.memory // MIB, host.gpus) for host in allocation.hosts] == [
        (200, 2),
        (100, 1),
        (100, 0),
        (100, 0),
    ]
    assert allocation.gpu_ids["node2"] == ("3",)
    assert (allocation.end_time, allocation.notices) == (1798912356, ())


def test_an_unlimited_job_has_no_end(tools):
    tools.add("scontrol", {"-d show job 7": DETAILS.replace("TimeLimit=00:05:00", "TimeLimit=UNLIMITED")})
    assert find_allocation(job(tools)).end_time is None


def test_a_silent_controller_is_reported_unless_a_variable_has_the_end(tools):
    assert "the job's end" in find_allocation(job(tools)).notices[0]
    allocation = find_allocation(job(tools, SLURM_JOB_END_TIME="1798912356"))
    assert (allocation.end_time, allocation.notices) == (1798912356, ())


def test_srun_inherits_none_of_the_jobs_options(tools):
    tools.add("srun")
    noise = {
        "SRUN_CPUS_PER_TASK": "2",
        "SLURM_EXPORT_ENV": "NONE",
        "SLURM_STDINMODE": "none",
        "PMI_RANK": "0",
    }
    environment = find_allocation(job(tools, SLURM_CONF="/c", MINE="1", **noise)).launcher.environment
    assert environment.keys() == {"PATH", "PBS_CONF_FILE", "MINE", "SLURM_JOB_ID", "SLURM_CONF"}


def test_only_a_batch_script_holds_its_host(tools):
    tools.add("srun")
    tools.add("scontrol", {"-d show job 7": DETAILS})

    def first_starts_here(launcher="auto", **variables):
        allocation = find_allocation(job(tools, "localhost", "2", **variables))
        return starts_here(allocation.hosts[0], allocation, launcher)

    assert first_starts_here(SLURMD_NODENAME="localhost")
    assert not first_starts_here(SLURMD_NODENAME="localhost", SLURM_STEP_ID="0")
    assert not first_starts_here()
    assert first_starts_here("ssh")


@pytest.mark.parametrize(
    ("nodes", "cpus", "named"),
    [
        ("", "1", "SLURM_JOB_NODELIST"),
        ("node[1-", "1", "SLURM_JOB_NODELIST"),
        ("node[1-2]", "4", "SLURM_JOB_CPUS_PER_NODE"),
        ("node1", "four", "SLURM_JOB_CPUS_PER_NODE"),
        ("node1", "1(x99999999999)", "SLURM_JOB_CPUS_PER_NODE"),
    ],
)
def test_damaged_variables_are_named(tools, nodes, cpus, named):
    with pytest.raises(InputError, match=rf"\${named} is .*-j"):
        find_allocation(job(tools, nodes, cpus))
