"""An LSF job, also on systems where the script runs on a launch node and jsrun reaches the rest."""

from __future__ import annotations

import os
import re
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import AgentLauncher, Allocation, HostIndex
from sos_exec.systems.allocations import common
from sos_exec.systems.mpi import TOOLS

_CUT_NAME = 15  # where the table of GPUs cuts a host's name


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    variable, slots = _read_slots(environment)
    jsrun = common.find_program("jsrun", environment)
    first = next(iter(slots))
    has_launch_node = bool(jsrun or "CSM_ALLOCATION_ID" in environment) and slots[first] == 1 < len(slots)
    if has_launch_node:
        del slots[first]
    job_id = environment.get("LSB_JOBID", "")
    if environment.get("LSB_JOBINDEX", "0") != "0":
        job_id += f"[{environment['LSB_JOBINDEX']}]"
    job = job_id and common.ask(environment, "bjobs", "-l", job_id, TZ="UTC")
    text = re.sub(r"\n {20,}", "", job or "")  # its lines wrap in mid-word
    wants_gpus = "ngpus" in text + environment.get("LSB_EFFECTIVE_RSRCREQ", "")
    table = job and wants_gpus and common.ask(environment, "bjobs", "-l", "-gpu", job_id)
    gpu_ids = _gpus(table or "", list(slots))
    # With no table, LSF's own variables on each host say which GPUs are the job's.
    hosts_decide = not gpu_ids and (wants_gpus or has_launch_node or not job or "Exclusive Execution" in text)
    hosts = [
        Host(
            name,
            count,
            memory=_memory(environment, count),
            gpus=None if hosts_decide else len(gpu_ids.get(name, ())),
        )
        for name, count in slots.items()
    ]
    launcher = _jsrun(environment, jsrun) if has_launch_node else _blaunch(environment, bool(gpu_ids))
    return Allocation(
        system="lsf",
        job_id=job_id,
        source=f"${variable}" + (f", less the launch node {first}" if has_launch_node else ""),
        hosts=tuple(hosts),
        here=common.local_name(hosts),
        end_time=_end_time(text),
        warning_signals=(signal.SIGUSR2, signal.SIGURG),
        launcher=launcher if job_id else None,
        mpi="jsrun" if has_launch_node else "mpirun",
        targets=dict.fromkeys(slots, ""),
        gpu_ids=gpu_ids,
        notices=(common.no_answer("bjobs -l"),) if job_id and not job else (),
    )


def _read_slots(environment: Mapping[str, str]) -> tuple[str, dict[str, int]]:
    if words := environment.get("LSB_MCPU_HOSTS", "").split():
        if len(words) % 2 or not all(map(common.is_slot_count, words[1::2])):
            text = environment["LSB_MCPU_HOSTS"][:80]
            raise common.unreadable("LSB_MCPU_HOSTS", f"{text!r}, which is not pairs of a host and a count")
        return "LSB_MCPU_HOSTS", common.add_up(zip(words[::2], map(int, words[1::2]), strict=True))
    if "LSB_DJOB_HOSTFILE" in environment:
        return "LSB_DJOB_HOSTFILE", Counter(
            row[0] for row in common.read_rows("LSB_DJOB_HOSTFILE", environment)
        )
    if words := environment.get("LSB_HOSTS", "").split():
        return "LSB_HOSTS", Counter(words)
    raise common.unreadable("LSB_HOSTS" if "LSB_HOSTS" in environment else "LSB_MCPU_HOSTS", "empty")


def _memory(environment: Mapping[str, str], slots: int) -> int | None:
    """Only where the request says whether it is for a host or a task: otherwise that varies by site."""
    request = environment.get("LSB_EFFECTIVE_RSRCREQ", "")
    match = re.search(r"rusage\[[^]]*\bmem=(\d+(?:\.\d+)?)([KMGT]?)B?/(host|task)", request)
    unit = match and (match[2] or environment.get("LSF_UNIT_FOR_LIMITS", "M")[:1].upper())
    if not (match and unit and unit in "KMGT"):
        return None
    return int(float(match[1]) * (1 << 10 * " KMGT".index(unit))) * (slots if match[3] == "task" else 1)


def _gpus(description: str, names: list[str]) -> dict[str, tuple[str, ...]]:
    """From the table of `bjobs -l -gpu`: a row for each task and GPU, with the host only in its first.

    Empty if it does not settle them: two hosts' names are cut to the same, or GPUs are split by MIG.
    """
    table = description.partition("GPU_ALLOCATION:")[2].strip("\n").partition("\n\n")[0]
    if len({name[:_CUT_NAME] for name in names}) < len(names) or re.search(r" \d+/\d+ ", table):
        return {}
    listed: dict[str, tuple[str, ...]] = {}
    host = ""
    for name, number in re.findall(r"(?m)^ (\S*) +(?:\d+ +)?(\d+) ", table):
        host = name or host
        listed[host] = tuple(dict.fromkeys((*listed.get(host, ()), number)))
    spelling = HostIndex(listed)
    rows = {name: spelling.find(name) or spelling.find(name[:_CUT_NAME]) for name in names}
    return {name: listed[row] for name, row in rows.items() if row}


def _end_time(text: str) -> float | None:
    """From `bjobs -l`, the one form that every version has."""
    limit = re.search(r"RUNLIMIT\s+(\d+(?:\.\d+)?) min", text)
    starts = re.findall(r"(?m)^\w{3} (\w{3} +\d+ \d+:\d+(?::\d+)?)(?: \d{4})?: (?:\[\d+\] )?[Ss]tarted", text)
    if not (limit and starts):
        return None
    import calendar

    clock = starts[-1] if starts[-1].count(":") == 2 else f"{starts[-1]}:00"
    now = time.time()
    for year in (time.gmtime(now).tm_year, time.gmtime(now).tm_year - 1):  # LSF prints none
        try:
            start = calendar.timegm(time.strptime(f"{year} {clock}", "%Y %b %d %H:%M:%S"))
        except ValueError:
            continue
        if start < now + 86400:
            return start + float(limit[1]) * 60
    return None


def _blaunch(environment: Mapping[str, str], knows_gpus: bool) -> AgentLauncher | None:
    blaunch = common.find_program("blaunch", environment)
    if not blaunch:
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        # LSF would show the agent the GPUs of one task, not all that the job has there.
        unset = ("/usr/bin/env", "-u", "CUDA_VISIBLE_DEVICES") if knows_gpus else ()
        return [blaunch, "-n", "-no-shell", host, *unset, *common.SHIELD, *argv]

    variables = {"LSB_DJOB_RTASK_GONE_ACTION": "IGNORE_TASKCRASH", **common.portable(environment)}
    return AgentLauncher("blaunch", command, variables, passes_stdin=False, may_be_signalled=False)


def _jsrun(environment: Mapping[str, str], jsrun: str | None) -> AgentLauncher | None:
    if not jsrun:
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        return [os.path.join(TOOLS, "on-hosts"), f"{host}:1", jsrun, "--smpiargs=off", *argv]

    return AgentLauncher("jsrun", command, common.portable(environment), passes_stdin=False)
