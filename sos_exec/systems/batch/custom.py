"""Any other scheduler, from three shell commands in the configuration."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.systems.batch.fields import FIELD, job_fields
from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import Reply, call

# A job that is listed in any other state counts as queued or running: its own records tell which.
_STATES = {
    **dict.fromkeys(("running", "run", "r"), JobStatus("running")),
    **dict.fromkeys(("timeout", "to"), JobStatus("timeout")),
    **dict.fromkeys(("cancelled", "canceled"), JobStatus("cancelled")),
    **dict.fromkeys(
        ("ended", "done", "completed", "finished", "failed", "exit", "c", "f"), JobStatus("ended")
    ),
    "stuck": JobStatus("stuck"),
    "lost": JobStatus("lost"),
}
_FIELD_IN_COMMAND = re.compile(rf"""(?<!\$)(["']?){FIELD.pattern}\1""")  # we do the quoting


class Custom(System):
    required = ("submit", "status", "kill")
    optional = ("job_id",)

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._id_pattern = settings.get("job_id", r"(\S+)[ \t]*$")
        try:
            groups = re.compile(self._id_pattern).groups
        except re.error as error:
            raise InputError(f"job_id is not a regular expression: {error}") from None
        if groups > 1:
            raise InputError("job_id may have one group, around the id; write the others as (?:...)")
        if "{script}" not in settings["submit"]:
            raise InputError("submit must name the job's script, as in `submit: mysub {script}`")
        if not re.search(r"\{(ids|id_list|id)\}", settings["kill"]):
            raise InputError("kill must name the jobs, as in `kill: mydel {ids}`")

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        fields = {name: shlex.quote(value or "") for name, value in job_fields(job, script).items()}
        return self._call("submit", {**fields, "script": shlex.quote(script)}).job_id(self._id_pattern)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        wanted, found = set(ids), {}
        for reply in self._about("status", ids):
            for line in reply.checked().stdout.splitlines():
                job_id, state, *reason = [*line.split(), "", ""]
                if job_id in wanted:
                    status = _STATES.get(state.lower(), JobStatus("queued"))
                    found[job_id] = status._replace(reason=" ".join([state, *reason]).strip())
        return found

    def kill(self, ids: Sequence[str]) -> None:
        # Its complaint about a finished job cannot be told from any other, so see whether the jobs are gone.
        failures = [reply for reply in self._about("kill", ids) if reply.status]
        if failures and any(status.state in ("queued", "stuck") for status in self.status(ids).values()):
            failures[0].checked()

    def _about(self, verb: str, ids: Sequence[str]) -> list[Reply]:
        if "{id}" in self.settings[verb]:
            return [self._call(verb, {"id": shlex.quote(job_id)}) for job_id in ids]
        return [self._call(verb, {"ids": shlex.join(ids), "id_list": shlex.quote(",".join(ids))})]

    def _call(self, verb: str, fields: Mapping[str, str]) -> Reply:
        """Braces around anything but a known field reach the shell, as awk's must."""
        line = _FIELD_IN_COMMAND.sub(lambda field: fields.get(field[2], field[0]), self.settings[verb])
        return call("bash", "-o", "pipefail", "-c", line)._replace(command=f"`{line}`")
