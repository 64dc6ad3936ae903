"""Grid Engine, through qsub, qstat and qdel. It forgets a job as soon as that ends."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from sos_exec.systems.batch.system import Job, JobStatus, System, Unreachable
from sos_exec.systems.batch.tools import call

_DOWN = r"commlib error|unable to send message to qmaster|unable to contact qmaster|failed receiving gdi"
_BUSY = r"jobs are allowed per"
_EXPLAINED = 20  # waiting jobs whose details are fetched: they cost the master more than a listing
# In brackets, it only says that the site collects none.
_REASON = re.compile(r"^(?:error reason.*?|scheduling info): +([^( ].*)$", re.MULTILINE)


def cell_variables(settings: Mapping[str, Any]) -> dict[str, str]:
    names = {"root": "SGE_ROOT", "cell": "SGE_CELL", "port": "SGE_QMASTER_PORT"}
    return {variable: settings[key] for key, variable in names.items() if key in settings}


class Sge(System):
    recipe = "sge"
    optional = ("root", "cell", "port")

    def environment(self) -> dict[str, str]:
        return cell_variables(self.settings)

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        return call("qsub", "-terse", script).job_id(r"^\d+$", down=_DOWN, busy=_BUSY)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        # The options are spelled out since ~/.sge_qstat may narrow them.
        reply = call("qstat", "-xml", "-s", "prs", "-u", "$user").checked()
        try:
            listing = ElementTree.fromstring(reply.stdout[reply.stdout.find("<?xml") :])
        except ElementTree.ParseError:
            raise Unreachable(reply.words) from None
        states = {job.findtext("JB_job_number"): job.findtext("state") for job in listing.iter("job_list")}
        known = {job_id: state for job_id in ids if (state := states.get(job_id))}
        waiting = [job_id for job_id, state in known.items() if "q" in state and "h" not in state]
        reasons = _reasons(sorted(waiting, key=lambda job_id: "E" not in known[job_id])[:_EXPLAINED])
        return {job_id: _status(state, reasons.get(job_id, "")) for job_id, state in known.items()}

    def kill(self, ids: Sequence[str]) -> None:
        call("qdel", *ids).checked("does not exist|has deleted|for deletion|already in deletion")


def _reasons(ids: list[str]) -> dict[str, str]:
    details = call("qstat", "-j", ",".join(ids)).stdout if ids else ""
    blocks = re.split(r"^job_number: *", details, flags=re.MULTILINE)[1:]
    found = {block.split()[0]: _REASON.search(block) for block in blocks}
    return {job_id: reason[1] for job_id, reason in found.items() if reason}


def _status(state: str, reason: str) -> JobStatus:
    if "E" in state:
        return JobStatus("stuck", f"{state}: {reason}" if reason else state)
    if "q" in state:
        return JobStatus("queued", "held" if "h" in state else reason)
    return JobStatus("running")
