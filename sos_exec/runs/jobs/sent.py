"""The jobs of a run, as recorded in RUN/jobs/1, 2, ..., and how to tell what became of one."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from sos_exec.core.units import format_duration
from sos_exec.engine.remote.environment import MODULE_LOADER
from sos_exec.runs.history import History
from sos_exec.runs.records import Task
from sos_exec.runs.store import Run, load_run, storing
from sos_exec.systems.batch.catalog import Site
from sos_exec.systems.batch.script import environment_file, job_script
from sos_exec.systems.batch.spool import STARTED, WITHDRAWN, Spool, Traces
from sos_exec.systems.batch.system import Job, JobStatus
from sos_exec.systems.config import home_directory

FINAL = ("completed", "failed")
_LONGEST_PROLOGUE = 120.0  # a scheduler's clock starts before the script does


class Ending(NamedTuple):
    """Why a job is over, for the tasks that it left unfinished."""

    cause: str  # "timeout", "killed", "lost" with its host, "failed", "unknown" or "refused"
    words: str
    log: str = ""  # the end of the job's, where that may explain it


class SentJob:
    def __init__(self, run: Run, spool: Spool, description: dict[str, Any]) -> None:
        self.run = run
        self.spool = spool
        self.system: str = description["system"]
        self.settings: dict[str, Any] = description["settings"]  # as they were: the configuration may change
        self.poll: float = description["poll"]
        self.job = Job(**{key: description["job"][key] for key in Job._fields if key in description["job"]})
        # A fingerprint of each task's command, by name. Empty where the job executes the whole run.
        self.tasks: dict[str, str] = description["tasks"]
        self.job_id = spool.job_id()
        self.traces = Traces()
        self._history: History | None = None

    def __str__(self) -> str:
        return f"job {self.job_id} on {self.system}" if self.job_id else f"a job for {self.system}"

    @classmethod
    def create(cls, run: Run, spool: Spool, site: Site, job: Job, tasks: dict[str, str]) -> SentJob:
        description = {
            "system": site.name,
            "settings": site.settings,
            "poll": site.poll,
            "job": job._asdict(),
            "tasks": tasks,
        }
        with storing(spool.path):
            spool.write("job.sh", script_for(run, spool, site, job, whole_run=not tasks))
            spool.write(
                "environment", environment_file({**run.environment, "SOS_EXEC_HOME": home_directory()})
            )
            spool.write_json("job.json", description)
        return cls(run, spool, description)

    def look(self) -> None:
        """Read the job's own records again. Its journal comes last, so it is whole if `exit` was there."""
        self.traces = self.spool.traces()
        if self._history:
            self._history.refresh()
        elif self.traces.claim == STARTED:
            self._history = History(load_run(self.spool.path) if self.tasks else self.run)

    @property
    def history(self) -> History | None:
        """None until it has started."""
        return self._history

    @property
    def alive(self) -> bool:
        return self._history is not None and self._history.alive

    @property
    def has_all_results(self) -> bool:
        history = self._history
        if history and not self.tasks:
            return history.events.get("end", {}).get("state") in FINAL
        return history is not None and all(history.task(name).state in FINAL for name in self.tasks)

    def own_record(self, name: str) -> Task:
        return self._history.task(name) if self._history else Task(name)

    def stop(self) -> None:
        """Through its own records, which works with no scheduler at all."""
        with storing(self.spool.path):
            self.spool.write("cancelled", "")
            self.spool.withdraw()
        self.job_id = self.spool.job_id()  # in this order, or a submission under way could slip through
        self.look()
        if self._history and self._history.epoch and self.alive:
            self._history.epoch.request_kill()

    def ending(self, status: JobStatus | None) -> Ending | None:
        """None while it is not over. `status` is None if the scheduler, when asked, did not know the job."""
        if self.traces.claim == WITHDRAWN:
            return Ending("killed", f"{self} was cancelled before it started")
        if self.alive:
            return None  # whatever the scheduler says: a host that it gave up may still be working
        if "cancelled" in self.spool.names():
            return Ending("killed", f"{self} was cancelled")
        if status and status.state in ("queued", "stuck", "running"):
            return None  # even with an exit record: the scheduler may run it again
        said = f": {status.reason}" if status and status.reason else ""
        if (status and status.state == "timeout") or self._ran_out_of_time():
            limit = f" of {format_duration(self.job.walltime)}" if self.job.walltime else ""
            return Ending("timeout", f"{self} reached its walltime{limit}")
        if status and status.state == "lost":
            return Ending("lost", f"{self} was lost{said}")
        if (status and status.state == "cancelled") or self._was_stopped():
            return Ending("killed", f"{self} was stopped from outside{said}")
        if self.traces.exit_code is not None:
            return Ending(
                "failed", f"{self} exited with status {self.traces.exit_code}", self.spool.log_tail()
            )
        when = "while it ran" if self.traces.claim else "before it started"
        log = self.spool.log_tail()
        if not (log or self.traces.claim):
            log = f"If the scheduler did give it a host, check that this is shared there: {self.spool.path}"
        if status:
            return Ending("failed", f"{self} ended {when}{said}", log)
        return Ending("unknown", f"{self} vanished {when}: the scheduler does not know it", log)

    def _was_stopped(self) -> bool:
        end = self._history.events.get("end", {}) if self._history else {}
        return end.get("reason") in ("interrupt", "kill", "signal", "walltime")

    def _ran_out_of_time(self) -> bool:
        """For schedulers that do not say why a job ended."""
        walltime, epoch = self.job.walltime, self._history and self._history.epoch
        if not (walltime and self.traces.claim):
            return False
        last_sign = self.traces.exited or (epoch.last_beat() if epoch else 0.0)
        slack = min(max(5.0, walltime / 50), _LONGEST_PROLOGUE, walltime / 2)
        return last_sign - self.traces.claimed >= walltime - slack


def script_for(run: Run, spool: Spool, site: Site, job: Job, *, whole_run: bool) -> str:
    python = site.settings.get("python") or run.options.python or sys.executable
    if not whole_run:
        command = [python, "-m", "sos_exec.runs.jobs.inside", spool.path]
    else:
        command = [python, "-m", "sos_exec", "execute", run.id]
        if site.settings["type"] == "local" and job.ranks * job.cores > 1:
            command += ["-j", str(job.ranks * job.cores)]  # there is no allocation to say so
    return job_script(site, job, spool, command, MODULE_LOADER.removeprefix("() "))


def spool_of(run: Run, number: int) -> Spool:
    return Spool(os.path.join(run.path, "jobs", str(number)))


def job_numbers(run: Run) -> list[int]:
    names = Spool(os.path.join(run.path, "jobs")).names()
    return sorted(int(name) for name in names if name.isdecimal())


def new_spool(run: Run, number: int) -> Spool:
    spool = spool_of(run, number)
    with storing(spool.path):
        os.makedirs(os.path.dirname(spool.path), 0o700, exist_ok=True)
        os.mkdir(spool.path, 0o700)
    return spool


def open_jobs(run: Run) -> list[SentJob]:
    """Those whose result has not been taken, oldest first."""
    spools = (spool_of(run, number) for number in job_numbers(run))
    described = ((spool, spool.read_json("job.json")) for spool in spools if "closed" not in spool.names())
    return [SentJob(run, spool, description) for spool, description in described if description]
