"""Slurm, through sbatch, squeue and scancel. Accounting is not needed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import call, rows

_DOWN = r"Unable to contact|Socket timed out|Zero Bytes were|temporarily unable|Connection refused|standby"
_BUSY = r"MaxSubmitJob|GrpSubmitJobs"
_NEVER = (
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidAccount",
    "InvalidQOS",
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
)
_ENDED = ("COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "REVOKED")


class Slurm(System):
    recipe = "slurm"

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        # On another cluster than the default one, the id reads "123;name".
        return call("sbatch", "--parsable", script).job_id(r"^\d+(?:;\S+)?$", down=_DOWN, busy=_BUSY)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        found = {}
        for cluster, numbers in _by_cluster(ids):
            reply = call(
                *("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", *cluster),
                "--format=%i|%T|%r",
                drop="SQUEUE_",  # the user's filters would hide jobs
            ).checked()
            for number, state, reason in rows(reply.stdout, 3):
                if number in numbers:
                    found[numbers[number]] = _status(state, "" if reason == "None" else reason)
        return found

    def kill(self, ids: Sequence[str]) -> None:
        for cluster, numbers in _by_cluster(ids):
            reply = call("scancel", *cluster, *numbers, drop="SCANCEL_")
            reply.checked("Invalid job id|already completing")


def _by_cluster(ids: Sequence[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    clusters: dict[str, dict[str, str]] = {}
    for job_id in ids:
        number, _, cluster = job_id.partition(";")
        clusters.setdefault(cluster, {})[number] = job_id
    for cluster, numbers in clusters.items():
        yield [f"--clusters={cluster}"] if cluster else [], numbers


def _status(state: str, reason: str) -> JobStatus:
    words = f"{state} ({reason})" if reason else state
    if state == "TIMEOUT":
        return JobStatus("timeout", words)
    if state == "CANCELLED":
        return JobStatus("cancelled", words)
    if state in ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED"):
        return JobStatus("lost", words)
    if state in _ENDED:
        return JobStatus("ended", words)
    if state == "PENDING" or "REQUEUE" in state or state in ("RESV_DEL_HOLD", "SPECIAL_EXIT"):
        # Limits "PerJob" are ones that this job exceeds by itself.
        return JobStatus("stuck" if reason in _NEVER or "PerJob" in reason else "queued", reason)
    return JobStatus("running")
