"""IBM Spectrum LSF, through bsub, bjobs and bkill."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from sos_exec.systems.batch.system import Job, JobStatus, System
from sos_exec.systems.batch.tools import Reply, call, rows

_DOWN = r"Cannot connect to LSF|LSF is down|not responding|LIM is down|try later|Failed in an LS\w+ library"
_BUSY = r"Pending job threshold|Job slot limit"
_GONE = r"is not found|already finished|No matching job|is being terminated"
_COLUMNS = "jobid stat exit_reason pend_reason delimiter='|'"


class Lsf(System):
    recipe = "lsf"

    def environment(self) -> dict[str, str]:
        return {
            "LSB_DJOB_RTASK_GONE_ACTION": "IGNORE_TASKCRASH",  # or one lost agent ends the job
            "LSB_NTRIES": os.environ.get("LSB_NTRIES", "2"),  # or its commands wait for ever for the master
        }

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        # bsub reads #BSUB lines only from its input.
        return _call("bsub", stdin=script).job_id(r"Job <(\d+)>", down=_DOWN, busy=_BUSY)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        reply = _call("bjobs", "-noheader", "-o", _COLUMNS, *ids)
        if re.search(r"^usage:", reply.words, re.IGNORECASE | re.MULTILINE):  # OpenLava, and LSF before 9.1
            table = _call("bjobs", "-w", *ids).checked(_GONE).stdout
            listed = re.findall(r"^(\d+) +\S+ +([A-Z]+) ", table, re.MULTILINE)
            return {job_id: _status(state, "-", "-") for job_id, state in listed}
        return {job_id: _status(*rest) for job_id, *rest in rows(reply.checked(_GONE).stdout, 4)}

    def kill(self, ids: Sequence[str]) -> None:
        _call("bkill", *ids).checked(_GONE)


def _call(*argv: str, stdin: str = os.devnull) -> Reply:
    """A slow master is announced on stderr, and may still answer after that."""
    reply = call(*argv, stdin=stdin)
    answer = re.sub(r"(?m)^.*(?:Please wait|still trying).*\n?", "", reply.stderr)
    return reply._replace(stderr=answer) if answer.strip() else reply


def _status(state: str, exit_reason: str, pend_reason: str) -> JobStatus:
    if state in ("DONE", "EXIT"):
        reason = exit_reason.strip("-") or state
        if re.match("TERM_(FORCE_)?(OWNER|ADMIN)", reason):
            return JobStatus("cancelled", reason)
        return JobStatus("timeout" if "TERM_RUNLIMIT" in reason else "ended", reason)
    if state in ("PEND", "PROV", "WAIT", "PSUSP"):
        return JobStatus("queued", pend_reason.strip("-") or ("held" if state == "PSUSP" else ""))
    return JobStatus("running")
