"""Flux, through flux batch, flux jobs and flux cancel."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.systems.batch.headers import is_one_line
from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import call, rows

_DOWN = r"Unable to connect to Flux|flux_open"
_ENDINGS = {
    "COMPLETED": JobStatus("ended"),
    "FAILED": JobStatus("ended"),
    "CANCELED": JobStatus("cancelled"),
    "TIMEOUT": JobStatus("timeout"),
}
_URGENCIES = {"held": 0, "minimal": 1, "low": 9, "medium": 16, "high": 24, "expedited": 31}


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


def study_settings(settings: dict[str, Any], batch: Mapping[str, Any]) -> dict[str, Any]:
    """A system's settings, with what Maestro's Flux keys in a study add to them."""
    options = []
    if priority := str(batch.get("priority") or "").lower():
        options.append(f"--urgency={_URGENCIES[priority] if priority in _URGENCIES else _scaled(priority)}")
    arguments = batch.get("allocation_args") or {}
    for name, value in arguments.items() if isinstance(arguments, dict) else [("", arguments)]:
        flag = f"-{name} " if len(name) == 1 else f"--{name}="
        pairs = value.items() if isinstance(value, dict) else [(value, None)]
        for text in (key if part is None else f"{key}={part}" for key, part in pairs):
            if not (re.fullmatch(r"\w[\w-]*", name) and is_one_line(text or "")):
                raise InputError(
                    "batch allocation_args must map options of `flux batch` to text or to mappings"
                )
            options.append(flag + shlex.quote(text) if text else flag[:-1])
    uri = {"uri": str(batch["uri"])} if batch.get("uri") else {}
    return (
        {**settings, **uri, "options": [*settings.get("options", ()), *options]}
        if options or uri
        else settings
    )


def _scaled(priority: str) -> int:
    if not re.fullmatch(r"0?\.[0-9]+|0\.?|1(\.0*)?", priority):
        raise InputError(f"priority must be from 0 to 1, or one of {', '.join(_URGENCIES)}; not {priority!r}")
    return math.ceil(float(priority) * _URGENCIES["expedited"])


def _status(state: str, note: str) -> JobStatus:
    if state in _ENDINGS:
        return _ENDINGS[state]._replace(reason=f"{state} ({note})" if note else state)
    return JobStatus("running" if state in ("RUN", "CLEANUP") else "queued")
