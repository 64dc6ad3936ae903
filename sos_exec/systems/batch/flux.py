"""Flux, through flux batch, flux jobs and flux cancel."""

from __future__ import annotations

from collections.abc import Sequence

from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import call, rows

_DOWN = r"Unable to connect to Flux|flux_open"


class Flux(System):
    recipe = "flux"
    optional = ("uri",)

    def environment(self) -> dict[str, str]:
        return {"FLUX_URI": self.settings["uri"]} if "uri" in self.settings else {}

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        job_id = call("flux", "batch", script).job_id(r"^[f\u0192]\w+$", down=_DOWN)
        return "f" + job_id[1:]  # its first letter depends on the locale

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        reply = call("flux", "jobs", "-no", "{id.f58plain}|{status}|{exception.note}", *ids)
        listed = rows(reply.checked(r"JobID \S+ unknown").stdout, 3)
        return {job_id: _status(state, note) for job_id, state, note in listed}

    def kill(self, ids: Sequence[str]) -> None:
        call("flux", "cancel", *ids).checked("job is inactive|unknown job id")


def _status(state: str, note: str) -> JobStatus:
    if state in ("COMPLETED", "FAILED", "CANCELED", "TIMEOUT"):
        return JobStatus("timeout" if state == "TIMEOUT" else "ended", f"{state} ({note})" if note else state)
    return JobStatus("running" if state in ("RUN", "CLEANUP") else "queued")
