"""An LSF job, also on systems where the script runs on a launch node and jsrun reaches the rest."""

from __future__ import annotations

import re
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import AgentLauncher, Allocation
from sos_exec.systems.allocations import common

# jsrun takes a chosen host only from a file. Overlap is asked for, for the sake of MPI steps.
RESOURCE_FILE_HEADER = "".join(
    f"{setting}\n"
    for setting in (
        "cpu_index_using: logical",
        "overlapping-rs: allow",
        *(f"oversubscribe-{resource}: allow" for resource in ("cpu", "gpu", "mem")),
    )
)
# sh -c THIS JSRUN TEXT ARGUMENT...
WITH_RESOURCE_FILE = (
    'file=$(mktemp) && trap \'rm -f "$file"\' EXIT && trap "exit 143" TERM && '
    'printf %s "$1" >"$file" && shift && "$0" --erf_input "$file" "$@"'
)


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    variable, slots = _read_slots(environment)
    jsrun = common.find_program("jsrun", environment)
    first = next(iter(slots))
    has_launch_node = bool(jsrun or "CSM_ALLOCATION_ID" in environment) and slots[first] == 1 < len(slots)
    if has_launch_node:
        del slots[first]
    hosts = [Host(name, count, memory=_memory(environment, count)) for name, count in slots.items()]
    job_id = environment.get("LSB_JOBID", "")
    if environment.get("LSB_JOBINDEX", "0") != "0":
        job_id += f"[{environment['LSB_JOBINDEX']}]"
    job = job_id and common.ask(environment, "bjobs", "-l", job_id, TZ="UTC")
    launcher = _jsrun(environment, jsrun) if has_launch_node else _blaunch(environment)
    return Allocation(
        system="lsf",
        job_id=job_id,
        source=f"${variable}" + (f", less the launch node {first}" if has_launch_node else ""),
        hosts=tuple(hosts),
        here=common.local_name(hosts),
        end_time=_end_time(job or ""),
        warning_signals=(signal.SIGUSR2, signal.SIGURG),
        launcher=launcher if job_id else None,
        mpi="jsrun" if has_launch_node else "mpirun",
        targets=dict.fromkeys(slots, ""),
        notices=(common.no_end_time("bjobs -l"),) if job_id and not job else (),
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


def _end_time(description: str) -> float | None:
    """From `bjobs -l`, the one form that every version has. Its lines wrap in mid-word."""
    text = re.sub(r"\n {20,}", "", description)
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


def _blaunch(environment: Mapping[str, str]) -> AgentLauncher | None:
    blaunch = common.find_program("blaunch", environment)
    if not blaunch:
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        return [blaunch, "-n", "-no-shell", host, *common.SHIELD, *argv]

    variables = {"LSB_DJOB_RTASK_GONE_ACTION": "IGNORE_TASKCRASH", **common.portable(environment)}
    return AgentLauncher("blaunch", command, variables, passes_stdin=False, may_be_signalled=False)


def _jsrun(environment: Mapping[str, str], jsrun: str | None) -> AgentLauncher | None:
    if not jsrun:
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        whole_host = f"{RESOURCE_FILE_HEADER}rank: 0: {{ host: {host}; cpu: *; gpu: *; mem: * }}\n"
        return ["/bin/sh", "-c", WITH_RESOURCE_FILE, jsrun, whole_host, "--smpiargs=off", *argv]

    return AgentLauncher("jsrun", command, common.portable(environment), passes_stdin=False)
