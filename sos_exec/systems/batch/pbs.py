"""OpenPBS, PBS Pro and Torque, through qsub, qstat and qdel."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from sos_exec.core.errors import SosExecError
from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import call

_DOWN = r"cannot connect to server|Connection refused|Communication failure|End of File"
_BUSY = r"would exceed .*limit|Maximum number of jobs"
_GONE = r"Unknown Job Id|Job has finished|nonexistent job id|invalid state for job|job history"
_WALLTIME = {"Exit_status": "-29", "exit_status": "-11"}  # OpenPBS's key and code, then Torque's


class Pbs(System):
    """Either dialect: qstat tells which is wanted."""

    def header_recipe(self) -> str | None:
        return self.recipe or _dialect()

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        # Without -f, OpenPBS's qsub leaves a copy of itself running. To Torque it means something else.
        foreground = ["-f"] if self.header_recipe() == "openpbs" else []
        return call("qsub", *foreground, script).job_id(r"^\d+(?:\.\S+)?$", down=_DOWN, busy=_BUSY)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        # The text form, since Torque has no JSON and -x means something else there.
        reply = call("qstat", "-f", *ids).checked(_GONE)
        listing = reply.stdout
        if finished := re.findall(r"(\S+) Job has finished", reply.stderr):
            listing += "\n" + call("qstat", "-x", "-f", *finished).checked(_GONE).stdout
        # qstat may spell the server's name otherwise than qsub did.
        wanted = {job_id.partition(".")[0]: job_id for job_id in ids}
        found = {}
        for block in re.split(r"^Job Id: *", listing.replace("\n\t", ""), flags=re.MULTILINE)[1:]:
            if job_id := wanted.get(block.split()[0].partition(".")[0]):
                found[job_id] = _status(dict(re.findall(r"^ +(\S+) = (.*)$", block, re.MULTILINE)))
        return found

    def kill(self, ids: Sequence[str]) -> None:
        for job_id in ids:  # an unknown id among several has been seen to crash the server
            call("qdel", job_id).checked(_GONE)


class OpenPbs(Pbs):
    recipe = "openpbs"


class Torque(Pbs):
    recipe = "torque"


@functools.cache
def _dialect() -> str:
    try:
        version = call("qstat", "--version").words
    except SosExecError:
        return "openpbs"  # --dry works where there is no scheduler
    return "torque" if re.search(r"^version:", version, re.IGNORECASE | re.MULTILINE) else "openpbs"


def _status(attributes: dict[str, str]) -> JobStatus:
    state, comment = attributes.get("job_state"), attributes.get("comment", "")
    if state in ("F", "C", "X"):
        code = attributes.get("Exit_status") or attributes.get("exit_status")
        if code in (None, "271"):  # deleted while queued, or while running
            return JobStatus("cancelled", comment)
        out_of_time = any(attributes.get(key) == late for key, late in _WALLTIME.items())
        return JobStatus("timeout" if out_of_time else "ended", comment)
    if state in ("R", "E", "B", "S", "U"):
        return JobStatus("running")
    if "Can Never Run" in comment or "too many failed attempts" in comment:
        return JobStatus("stuck", comment)
    return JobStatus("queued", comment or ("held" if state == "H" else ""))
