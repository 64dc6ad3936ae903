"""LSF (as OpenLava gave it, and as IBM documents it), Grid Engine 8.1.9 and Flux 0.88."""

import json
import os
import time

import pytest

from sos_exec.core.errors import InputError
from sos_exec.systems.allocation import find_allocation
from tests.allocation.tools import slots_of


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LSB_MCPU_HOSTS": "node3 4 node2 2 "}, "node3:4 node2:2"),
        ({"LSB_MCPU_HOSTS": "node3 2 node2 2"}, "node3:2 node2:2"),
        ({"LSB_MCPU_HOSTS": "a 1 b 2 a 2"}, "a:3 b:2"),
        ({"LSB_HOSTS": "node3 node3 node3 node3 node2 node2"}, "node3:4 node2:2"),
        ({"LSB_MCPU_HOSTS": "grid03 1 grid05 1 grid01 2"}, "grid03:1 grid05:1 grid01:2"),
        (
            {"LSB_MCPU_HOSTS": "batch2 1 h22n07 42 h22n08 42 ", "CSM_ALLOCATION_ID": "9"},
            "h22n07:42 h22n08:42",
        ),
        ({"LSB_MCPU_HOSTS": "only 1", "CSM_ALLOCATION_ID": "9"}, "only:1"),
    ],
)
def test_lsf_shapes(tools, variables, expected):
    assert slots_of(find_allocation(tools.environment(LSB_JOBID="101", **variables))) == expected


def test_lsf_host_file_and_a_launch_node_known_by_jsrun(tools):
    tools.add("jsrun")
    path = tools.directory / "hosts"
    path.write_text("lassen708\nlassen1\nlassen1\n")
    allocation = find_allocation(tools.environment(LSB_JOBID="1", LSB_DJOB_HOSTFILE=str(path)))
    assert (slots_of(allocation), allocation.launcher.program, allocation.mpi) == (
        "lassen1:2",
        "jsrun",
        "jsrun",
    )


def test_lsf_end_time_and_memory(tools):
    start = int(time.time()) - 100
    stamp = time.strftime("%a %b %e %H:%M:%S", time.gmtime(start))
    wrapped = f"{stamp}: Star\n{' ' * 21}ted on 2 Hosts/Processors <a> <a>;\n"
    tools.add(
        "bjobs", {"-l 101[2]": f"Job Id <101>\n\n RUNLIMIT                \n 5.0 min of a        \n{wrapped}"}
    )
    request = "select[type == local] rusage[mem=2GB/task]"
    allocation = find_allocation(
        tools.environment(
            LSB_JOBID="101", LSB_JOBINDEX="2", LSB_MCPU_HOSTS="a 2", LSB_EFFECTIVE_RSRCREQ=request
        )
    )
    assert (allocation.end_time, allocation.hosts[0].memory) == (start + 300, 4 << 30)


def sge_job(tools, rows, **variables):
    path = tools.directory / "pe_hostfile"
    path.write_text("".join(f"{host} {count} all.q@{host} UNDEFINED\n" for host, count in rows))
    return tools.environment(JOB_ID="4", PE="mpi", PE_HOSTFILE=str(path), **variables)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("node1", 3)], "node1:3"),
        ([("node2", 4), ("node3", 2)], "node2:4 node3:2"),
        ([("node1", 2), ("node2", 2), ("node3", 1)], "node1:2 node2:2 node3:1"),
        ([("node1", 4), ("node2", 4), ("node3", 4)], "node1:4 node2:4 node3:4"),
        ([("a", 1), ("b", 1), ("a", 2)], "a:3 b:1"),
    ],
    ids=["smp 3", "mpi 6", "spread 5", "mpi 2-100", "two queues on a host"],
)
def test_sge_shapes(tools, rows, expected):
    assert slots_of(find_allocation(sge_job(tools, rows))) == expected


def test_an_sge_job_with_no_parallel_environment_has_one_slot_here(tools):
    allocation = find_allocation(tools.environment(JOB_ID="2", NSLOTS="1", SGE_JOB_SPOOL_DIR="/spool"))
    assert (slots_of(allocation), allocation.here) == (f"{os.uname().nodename}:1", os.uname().nodename)


@pytest.mark.parametrize(("queue_limit", "seconds"), [("INFINITY", 90), ("00:01:00", 60)])
def test_sge_ends_at_the_first_of_its_limits(tools, queue_limit, seconds):
    tools.add("qstat", {"-j 4": "job_number: 4\nhard resource_list:         h_rt=100,h_vmem=1G,s_rt=90\n"})
    tools.add(
        "qconf", {"-sq all.q@a": f"s_rt                  INFINITY\nh_rt                  {queue_limit}\n"}
    )
    (tools.directory / "config").touch()
    os.utime(tools.directory / "config", (1000, 1000))
    variables = {"QUEUE": "all.q", "HOSTNAME": "a", "SGE_JOB_SPOOL_DIR": str(tools.directory)}
    allocation = find_allocation(sge_job(tools, [("a", 3)], **variables))
    assert (allocation.end_time, allocation.hosts[0].memory) == (1000 + seconds, 3 << 30)


@pytest.mark.parametrize("controlled", [True, False])
def test_qrsh_is_used_only_where_the_parallel_environment_allows(tools, controlled):
    tools.add("qrsh")
    tools.add("qconf", {"-sp mpi": f"control_slaves     {str(controlled).upper()}\n"})
    assert bool(find_allocation(sge_job(tools, [("a", 1), ("b", 1)])).launcher) == controlled


def resources(nodelist, *held, expiration=0):
    entries = [{"rank": rank, "children": children} for rank, children in held]
    return json.dumps(
        {"version": 1, "execution": {"R_lite": entries, "expiration": expiration, "nodelist": nodelist}}
    )


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (resources(["node[1-2]"], ("0-1", {"core": "0"})), "node1:1 node2:1"),
        (resources(["node[1-2]"], ("0", {"core": "0-1"}), ("1", {"core": "0"})), "node1:2 node2:1"),
        (resources(["n[01-02]", "m5"], ("0,2", {"core": "0-1,4"}), ("1", {"core": "0"})), "n01:3 n02:1 m5:3"),
        (resources(["head,head,head"], ("0-2", {"core": "0-1"})), "head:6"),
    ],
)
def test_flux_shapes(tools, answer, expected):
    tools.add("flux", {"kvs get resource.R": answer})
    allocation = find_allocation(tools.environment(FLUX_URI="local:///run/x"))
    assert (slots_of(allocation), allocation.end_time) == (expected, None)


def test_a_flux_job_has_its_own_share_and_not_its_parents(tools):
    own = resources(["node2"], ("1", {"core": "1", "gpu": "2-3"}), expiration=1798907891.5)
    parent = resources(["node[1-3]"], ("0-2", {"core": "0-1"}))
    flux = tools.add("flux", {"job info ƒ223 R": own, "kvs get resource.R": parent})
    allocation = find_allocation(tools.environment(FLUX_URI="local:///run/x", FLUX_JOB_ID="ƒ223"))
    assert (slots_of(allocation), allocation.end_time) == ("node2:1", 1798907891.5)
    assert allocation.gpu_ids == {"node2": ("2", "3")}
    assert allocation.launcher.command("node2", ["x"]) == [flux, "exec", "--jobid=ƒ223", "-r", "0", "x"]


def test_the_sites_flux_instance_is_not_an_allocation(tools):
    everything = resources(["node[1-900]"], ("0-899", {"core": "0-63"}))
    tools.add("flux", {"getattr security.owner": f"{os.getuid() + 1}\n", "kvs get resource.R": everything})
    assert find_allocation(tools.environment(FLUX_URI="local:///run/flux/local")) is None


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("LSB_MCPU_HOSTS", "a 4 b"),
        ("LSB_MCPU_HOSTS", ""),
        ("LSB_DJOB_HOSTFILE", "/no/such/file"),
        ("PE_HOSTFILE", "/dev/null"),
        ("PE_HOSTFILE", __file__),
        ("FLUX_URI", "local:///gone"),
    ],
    ids=lambda word: os.path.basename(word),
)
def test_what_cannot_be_read_is_named(tools, variable, value):
    with pytest.raises(InputError, match=rf"\${variable} is .*Name the hosts with -j"):
        find_allocation(tools.environment(**{variable: value}))
