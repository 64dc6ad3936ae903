"""A job of OpenPBS, PBS Professional or Torque.

Torque's node file has a line for each core. OpenPBS's has a line for each MPI rank, by default
one for a whole chunk, and no variable makes up for that: only the server knows the cores.
"""

from __future__ import annotations

import calendar
import json
import os
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from sos_exec.core.errors import InputError
from sos_exec.core.units import parse_duration
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import AgentLauncher, Allocation, HostIndex
from sos_exec.systems.allocations import common

Attributes = dict[str, str]  # named as in `qstat -f`: "exec_host", "Resource_List.walltime"


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    lines = [row[0] for row in common.read_rows("PBS_NODEFILE", environment)]
    is_torque = "PBS_NP" in environment or environment.get("PBS_VERSION", "").startswith("TORQUE")
    job_id = environment.get("PBS_JOBID", "")
    job = _ask_server(environment, job_id, is_torque) if job_id else {}
    source = f"$PBS_NODEFILE, {environment['PBS_NODEFILE']}"
    notices = []
    gpu_ids: dict[str, tuple[str, ...]] = {}
    if is_torque:
        gpu_ids = _torque_gpus(environment, lines)
        hosts = _torque_hosts(environment, lines, job, gpu_ids)
    elif hosts := _chunk_hosts(lines, job):
        source = f"qstat -f {job_id}"
    else:
        hosts = _guess_hosts(environment, lines)
        if "NCPUS" in environment:
            notices.append(
                "qstat gave no answer, so each host's cores are guessed from $PBS_NODEFILE and $NCPUS. "
                "If `sos-exec hosts` shows them wrong, give them with -j."
            )
    end_time = _end_time(environment, job)
    if job_id and not (job or end_time):
        notices.append(common.no_answer("qstat -f"))
    targets = {name: str(index) for index, name in reversed(list(enumerate(lines)))}
    return Allocation(
        system="pbs",
        job_id=job_id,
        source=source,
        hosts=tuple(hosts),
        here=common.local_name(hosts),
        end_time=end_time,
        launcher=_launcher(environment, targets) if job_id else None,
        targets=targets,
        gpu_ids=gpu_ids,
        notices=tuple(notices),
    )


def find_tool(name: str, environment: Mapping[str, str]) -> str | None:
    """Jobs often lack PBS's commands on their PATH, or have another system's qstat there."""
    home = environment.get("PBS_EXEC")
    if not home:
        try:
            with open(environment.get("PBS_CONF_FILE", "/etc/pbs.conf"), errors="replace") as file:
                home = next((line[9:].strip() for line in file if line.startswith("PBS_EXEC=")), None)
        except OSError:
            pass
    installed = home and common.find_program(name, {"PATH": os.path.join(home, "bin")})
    return installed or common.find_program(name, environment)


def _ask_server(environment: Mapping[str, str], job_id: str, is_torque: bool) -> Attributes:
    qstat = find_tool("qstat", environment)
    if not qstat:
        return {}
    if not is_torque:
        answer = common.ask(environment, qstat, "-f", "-F", "json", job_id, TZ="UTC")
        try:
            (job,) = json.loads(answer or "")["Jobs"].values()
            job.update({f"Resource_List.{key}": value for key, value in job.get("Resource_List", {}).items()})
            return {key: str(value) for key, value in job.items()}
        except (ValueError, KeyError):  # old versions have no JSON, and others escape it wrongly
            pass
    text = common.ask(environment, qstat, "-f", job_id, TZ="UTC") or ""
    return dict(re.findall(r"(?m)^ +([\w.]+) = (.*)$", text.replace("\n\t", "")))


def _chunk_hosts(lines: list[str], job: Attributes) -> list[Host]:
    """Adds up `exec_host` (`a/0*2+b/0`), and the chunks of `exec_vnode`, which go with it one to one."""
    chunks = re.findall(r"([^+/]+)/\d+(?:\*(\d+))?(?:\+|$)", job.get("exec_host", ""))
    spelling = HostIndex(lines)
    names = [spelling.find(name) or name for name, _ in chunks]
    cores = common.add_up(zip(names, (int(count or 1) for _, count in chunks), strict=True))
    resources = list(zip(names, re.findall(r"\(([^()]*)\)", job.get("exec_vnode", "")), strict=False))
    memory = common.add_up(
        (name, _bytes(size)) for name, chunk in resources for size in re.findall(r":mem=(\w+)", chunk)
    )
    gpus = common.add_up(
        (name, int(count)) for name, chunk in resources for count in re.findall(r":ngpus=(\d+)", chunk)
    )
    exclusive = "excl" in job.get("Resource_List.place", "")
    # Whole hosts, asked for without a count, are still shown as one core each.
    whole = exclusive and "ncpus" not in job.get("Resource_List.select", "ncpus")
    unscheduled = not gpus and job.get("Resource_List.ngpus", "0") != "0"  # asked for, but not dealt out
    no_gpus = None if unscheduled or exclusive else 0
    return [
        Host(name, None if whole else count, memory=memory.get(name) or None, gpus=gpus.get(name, no_gpus))
        for name, count in cores.items()
    ]


def _guess_hosts(environment: Mapping[str, str], lines: list[str]) -> list[Host]:
    threads = environment.get("NCPUS", "")
    chunk = int(threads) if common.is_slot_count(threads) else 1
    return [Host(name, chunk if count == 1 else count) for name, count in Counter(lines).items()]


def _torque_hosts(
    environment: Mapping[str, str], lines: list[str], job: Attributes, gpu_ids: Mapping[str, tuple[str, ...]]
) -> list[Host]:
    each, total = (_bytes(job.get(f"Resource_List.{name}", "")) for name in ("pmem", "mem"))
    per_core = each or total // len(lines)
    no_gpus = 0 if "PBS_GPUFILE" in environment else None
    return [
        Host(name, count, memory=per_core * count or None, gpus=len(gpu_ids.get(name, ())) or no_gpus)
        for name, count in Counter(lines).items()
    ]


def _torque_gpus(environment: Mapping[str, str], lines: list[str]) -> dict[str, tuple[str, ...]]:
    """From lines like `node1-gpu0`. The variable is set for every job; the file only with GPUs."""
    try:
        rows = common.read_rows("PBS_GPUFILE", environment) if "PBS_GPUFILE" in environment else []
    except InputError:
        return {}
    spelling = HostIndex(lines)
    ids: dict[str, tuple[str, ...]] = {}
    for row in rows:
        host, _, number = row[0].rpartition("-gpu")
        if name := spelling.find(host):
            ids[name] = (*ids.get(name, ()), number)
    return ids


def _bytes(size: str) -> int:
    """`2gb` counts in powers of 1024, and `w` in words of 8 bytes."""
    match = re.fullmatch(r"(\d+)([kmgtp]?)([bw]?)", size.lower())
    if not match:
        return 0
    return int(match[1]) * (8 if match[3] == "w" else 1) << 10 * " kmgtp".index(match[2] or " ")


def _end_time(environment: Mapping[str, str], job: Attributes) -> float | None:
    limit = job.get("Resource_List.walltime") or environment.get("PBS_WALLTIME")
    if not limit:
        return None
    try:
        start: float = calendar.timegm(time.strptime(job.get("stime") or job["start_time"]))
    except (KeyError, ValueError):
        start = os.stat(environment["PBS_NODEFILE"]).st_mtime  # written as the job starts
    try:
        return start + parse_duration(limit)
    except InputError:  # years
        return None


def _launcher(environment: Mapping[str, str], first_lines: Mapping[str, str]) -> AgentLauncher | None:
    pbsdsh = find_tool("pbsdsh", environment)
    if not pbsdsh:
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        # -n is the one form that all versions take. PBS sets a thread count for the whole chunk.
        return [pbsdsh, "-n", first_lines[host], "--", "/usr/bin/env", "-u", "OMP_NUM_THREADS", *argv]

    return AgentLauncher("pbsdsh", command, dict(environment), passes_stdin=False, passes_output=False)
