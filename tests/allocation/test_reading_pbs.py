"""Node files and qstat output as OpenPBS 23.06 and Torque 6.1 gave them."""

import calendar
import json

import pytest

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import find_allocation, launcher_for, task_environment
from tests.allocation.tools import slots_of

START = calendar.timegm((2027, 1, 2, 16, 31, 2))

# request, node file, NCPUS, exec_host, slots
OPENPBS_SHAPES = [
    ("nodes=2:ppn=2", "1 1 2 2", 2, "node1/0*2+node2/0*2", "node1:2 node2:2"),
    ("2:ncpus=2", "1 1", 2, "node1/1*2+node1/2*2", "node1:4"),
    ("2:ncpus=2 scatter", "1 2", 2, "node1/0*2+node2/0*2", "node1:2 node2:2"),
    ("1:ncpus=4", "1", 4, "node1/1*4", "node1:4"),
    ("ncpus=3", "3", 3, "node3/0*3", "node3:3"),
    ("2:ncpus=4:mpiprocs=4 scatter", "1 1 1 1 2 2 2 2", 4, "node1/0*4+node2/0*4", "node1:4 node2:4"),
    ("2:ncpus=4:mpiprocs=2 scatter", "1 1 2 2", 4, "node1/1*4+node2/1*4", "node1:4 node2:4"),
    ("2:ncpus=4:mpiprocs=2:ompthreads=2 scatter", "1 1 2 2", 2, "node1/1*4+node2/1*4", "node1:4 node2:4"),
    ("2:ncpus=4:ompthreads=1 scatter", "1 2", 1, "node1/0*4+node2/0*4", "node1:4 node2:4"),
    ("1:ncpus=2+2:ncpus=6 scatter", "1 2 3", 2, "node1/0*2+node2/0*6+node3/0*6", "node1:2 node2:6 node3:6"),
    (
        "ncpus=2:host=node1+ncpus=3:host=node2+ncpus=1:host=node1",
        "1 2 1",
        2,
        "node1/0*2+node2/0*3+node1/1",
        "node1:3 node2:3",
    ),
    ("1:ncpus=2:mpiprocs=0+1:ncpus=3:mpiprocs=1", "2", 3, "node1/2*2+node2/1*3", "node1:2 node2:3"),
    ("2:ncpus=1 scatter:excl", "1 2", 1, "node1/0+node2/0", "node1:1 node2:1"),
    ("2:system=big scatter:excl", "1 2", 1, "node1/0+node2/0", "node1:None node2:None"),
]


def job(tools, lines, **variables):
    path = tools.directory / "14.head"
    path.write_text("".join(f"node{number}.example.test\n" for number in lines.split()))
    return tools.environment(PBS_JOBID="14.head", PBS_NODEFILE=str(path), **variables)


def serve(tools, **attributes):
    tools.add("qstat", {"-f -F json 14.head": json.dumps({"Jobs": {"14.head": attributes}})})


def short_slots(environment):
    return slots_of(find_allocation(environment)).replace(".example.test", "")


@pytest.mark.parametrize(("shape", "lines", "ncpus", "exec_host", "expected"), OPENPBS_SHAPES)
def test_openpbs_shapes(tools, shape, lines, ncpus, exec_host, expected):
    select, _, place = shape.partition(" ")
    serve(tools, exec_host=exec_host, Resource_List={"select": select, "place": place or "free"})
    assert short_slots(job(tools, lines, NCPUS=str(ncpus))) == expected


@pytest.mark.parametrize(
    ("lines", "ppn", "expected"),
    [("2 2 1 1", 2, "node2:2 node1:2"), ("2 2 2 1 1", 2, "node2:3 node1:2"), ("1", 1, "node1:1")],
)
def test_torque_shapes(tools, lines, ppn, expected):
    variables = {"PBS_VERSION": "TORQUE-6.1.3", "PBS_NP": str(len(lines.split())), "PBS_NUM_PPN": str(ppn)}
    assert short_slots(job(tools, lines, **variables)) == expected


def test_memory_gpus_and_end_time(tools):
    serve(
        tools,
        exec_host="node1/0*2+node2/0*3+node1/1",
        exec_vnode="(a[0]:ncpus=2:mem=1gb:ngpus=1)+(b[0]:ncpus=3:mem=2048mb+b[1]:mem=1048576kb)+(a[1]:mem=1gb)",
        stime="Sat Jan  2 16:31:02 2027",
        Resource_List={"walltime": "00:05:00"},
    )
    allocation = find_allocation(job(tools, "1 2 1", NCPUS="2", CUDA_VISIBLE_DEVICES="GPU-8f3a"))
    assert [(host.memory >> 30, host.gpus) for host in allocation.hosts] == [(2, 1), (3, 0)]
    assert (allocation.end_time, allocation.notices) == (START + 300, ())


def test_gpus_that_the_site_does_not_schedule_are_left_to_the_host(tools):
    serve(tools, exec_host="node1/0", exec_vnode="(node1:ncpus=1)", Resource_List={"ngpus": 2})
    assert find_allocation(job(tools, "1")).hosts[0].gpus is None


def test_broken_json_gives_way_to_the_folded_text_form(tools):
    text = "Job Id: 14.head\n    exec_host = node1/0*2+no\n\tde2/0*16\n    job_state = R\n"
    tools.add("qstat", {"-f -F json 14.head": '{"Jobs": {"x": "\\q', "-f 14.head": text})
    assert short_slots(job(tools, "1 2", NCPUS="2")) == "node1:2 node2:16"


def test_without_the_server_cores_are_guessed_and_the_user_is_told(tools):
    environment = job(tools, "1 2 2 2", NCPUS="4")
    assert short_slots(environment) == "node1:4 node2:3"
    assert "guessed" in find_allocation(environment).notices[0]


def test_torque_memory_gpus_and_end_time(tools):
    text = """Job Id: 14.head
    Resource_List.pmem = 1gb
    Resource_List.walltime = 00:03:20
    start_time = Sat Jan  2 16:31:02 2027
"""
    tools.add("qstat", {"-f 14.head": text})
    (tools.directory / "gpus").write_text("node2-gpu3\nnode2-gpu1\n")
    allocation = find_allocation(job(tools, "2 2 1", PBS_NP="3", PBS_GPUFILE=str(tools.directory / "gpus")))
    assert [(host.memory >> 30, host.gpus) for host in allocation.hosts] == [(2, 2), (1, 0)]
    assert allocation.gpu_ids == {"node2.example.test": ("3", "1")}
    assert allocation.end_time == START + 200


def test_pbsdsh_is_given_a_hosts_first_line_and_no_host_without_one(tools):
    pbsdsh = tools.add("pbsdsh")
    serve(tools, exec_host="node1/0*2+node2/0*2+node3/0")
    allocation = find_allocation(job(tools, "2 2 3"))
    launcher, name = launcher_for(Host("node3"), allocation)
    assert launcher.command(name, ["prog"])[:4] == [pbsdsh, "-n", "2", "--"]
    assert launcher_for(Host("node1"), allocation) is None


def test_commands_are_found_through_pbs_conf(tools):
    pbsdsh = tools.add("pbsdsh")
    conf = tools.directory / "pbs.conf"
    conf.write_text(f"PBS_SERVER=head\nPBS_EXEC={tools.directory.parent}\n")
    allocation = find_allocation(job(tools, "1", PATH="/nowhere", PBS_CONF_FILE=str(conf)))
    assert allocation.launcher.command("node1.example.test", [])[0] == pbsdsh


@pytest.mark.parametrize(("threads", "kept"), [("4", None), ("2", "2")])
def test_the_thread_count_that_pbs_sets_is_dropped(tools, threads, kept):
    environment = job(tools, "1", NCPUS="4", OMP_NUM_THREADS=threads)
    assert task_environment(environment, find_allocation(environment)).get("OMP_NUM_THREADS") == kept


@pytest.mark.parametrize("content", [None, b"", b"\n \n", b"\xff\xfen\0"])
def test_a_missing_or_empty_node_file_is_named(tools, content):
    path = tools.directory / "nodes"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"PBS_NODEFILE is '{path}'"):
        find_allocation(tools.environment(PBS_NODEFILE=str(path)))


def test_a_node_file_saved_on_windows(tools):
    path = tools.directory / "nodes"
    path.write_bytes(b"\xef\xbb\xbfa\r\na \r\n\r\nb\r\n")
    assert slots_of(find_allocation(tools.environment(PBS_NODEFILE=str(path)))) == "a:2 b:1"
