"""This machine as an execution system: each job starts at once, and outlives its submitter."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence

from sos_exec.systems.batch.system import Job, JobStatus, System, Unreachable


class Local(System):
    """An id reads PID.START@HOST: the start time tells the job from a later process with its pid."""

    poll = 2.0
    max_jobs = len(os.sched_getaffinity(0))

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        limit = ["timeout", "--kill-after=30", str(job.walltime)] if job.walltime else []
        null = subprocess.DEVNULL
        process = subprocess.Popen(
            [*limit, "bash", script], stdin=null, stdout=null, stderr=null, start_new_session=True
        )
        return f"{process.pid}.{_state_and_start(process.pid)[1]}@{os.uname().nodename}"

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return {job_id: JobStatus("running") for job_id in ids if _live_pid(job_id)}

    def kill(self, ids: Sequence[str]) -> None:
        for pid in filter(None, map(_live_pid, ids)):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)


def _live_pid(job_id: str) -> int | None:
    process, _, host = job_id.partition("@")
    if host != os.uname().nodename:
        raise Unreachable(f"job {job_id} is a process on {host}, and this is {os.uname().nodename}")
    pid, _, start = process.partition(".")
    state, started = _state_and_start(int(pid))
    return int(pid) if state != "Z" and started == start else None


def _state_and_start(pid: int) -> tuple[str, str]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return "Z", ""
    return fields[0], fields[19]
