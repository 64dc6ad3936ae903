"""Tasks on their way through jobs: what waits, what has been sent, and how a job is made for them."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any

from sos_exec.runs.jobs.routing import Destination
from sos_exec.runs.jobs.sent import Ending, SentJob
from sos_exec.runs.jobs.sizing import walltime_for, with_room
from sos_exec.runs.jobs.task import Wish
from sos_exec.runs.options import Options
from sos_exec.runs.store import Run, new_run, save_run, storing
from sos_exec.systems.batch.spool import WITHDRAWN, Spool
from sos_exec.systems.batch.system import JobStatus

_SETTLING = 10.0
_LONGEST_PROLOG = 300.0


class Ticket:
    """One task, from `add` until its last attempt has ended."""

    __slots__ = ("attempt", "failures", "index", "losses", "source", "started", "wish")

    def __init__(self, source: Any, index: int, wish: Wish) -> None:
        self.source = source  # a CommandSource and a JobSource
        self.index = index
        self.wish = wish
        self.attempt = 1
        self.failures = self.losses = 0
        self.started = False


class Group:
    """Tasks that may share a job."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.waiting: deque[Ticket] = deque()
        self.refusals: list[str] = []  # since a job was last accepted


class Flight:
    """A job whose result has not been taken."""

    def __init__(self, sent: SentJob, adopted: bool = False) -> None:
        self.sent = sent
        self.tickets: dict[str, Ticket] = {}  # by name: the tasks that still wait for it
        self.since = time.monotonic()
        self.status: JobStatus | None = JobStatus("queued")  # None: the scheduler does not know it
        self.first_heard = self.last_heard = self.since  # of its present state
        self.discarded = (
            adopted and "cancelled" in sent.spool.names()
        )  # we have cancelled it, and its end is no fault of its tasks
        self.note: str | None = None
        # For a job of an earlier epoch:
        self.awaited: set[str] = set()  # its tasks that have not been added again yet
        self.stale: set[str] = set()  # those that have changed since
        self.seen_alive = not adopted

    def hear(self, status: JobStatus | None) -> None:
        self.last_heard = time.monotonic()
        if (status and status.state) != (self.status and self.status.state):
            self.first_heard = self.last_heard
        self.status = status
        self.seen_alive |= status is not None and status.state in ("queued", "stuck", "running")

    def ending(self) -> Ending | None:
        """Bad news counts once it has lasted."""
        sent, lasted = self.sent, self.last_heard - self.first_heard
        if self.status and self.status.state == "stuck" and lasted > self.first_heard - self.since:
            # The longer it has queued, the longer someone has to mend it.
            return Ending("failed", f"{sent} cannot start, and was cancelled: {self.status.reason}")
        # A scheduler may be slow to list a new job, and a file server to show a job's last words.
        has_signed_off = sent.traces.exit_code is not None or sent.traces.claim == WITHDRAWN
        # Nobody can be asked about a job whose id was lost, and it has no heartbeat until Python starts.
        is_mute = not sent.job_id and not (sent.history and sent.history.epoch)
        patience = _LONGEST_PROLOG if is_mute else min(sent.poll, _SETTLING)
        if self.status is None and not has_signed_off and lasted < patience:
            return None
        return sent.ending(self.status)


def prepare(run: Run, spool: Spool, group: Group, tickets: list[Ticket], attempts: dict[str, int]) -> Flight:
    """Write a job's directory. `attempts` are those that tasks have had so far."""
    site, job = group.destination
    options, source, wish = run.options, tickets[0].source, tickets[0].wish
    tasks = [ticket.source.job_task(ticket.index) for ticket in tickets]
    needs = source.series.resources
    job, at_once = with_room(
        job, needs._replace(nodes=wish.resources.nodes or needs.nodes), options, len(tasks)
    )
    walltime = walltime_for(
        math.ceil(len(tasks) / at_once), wish.walltime, source.series.policy.timeout, options
    )
    label = tasks[0].name if tasks[0].step else f"{wish.program}.{tasks[0].name}"
    job = job._replace(
        walltime=walltime or site.walltime,
        label=label if len(tasks) == 1 else f"{label}+{len(tasks) - 1}",
        comment=tasks[0].comment or f"sos-exec run {run.id}",
    )
    commands = {}
    for task in tasks:
        attempt = {"SOS_EXEC_ATTEMPT": str(attempts.get(task.name, 0) + 1)}
        command = task.command._replace(environment={**(task.command.environment or {}), **attempt})
        commands[task.name] = command._asdict()
    own_settings = wish.settings if "mpi" in wish.settings else {**site.launcher_settings, **wish.settings}
    order = {
        "resources": source.series.resources,
        "written": wish.resources,
        "timeout": min(filter(None, (source.series.policy.timeout, wish.walltime)), default=None),
        "shell": options.shell or "bash",
        "settings": own_settings,
        "commands": commands,
    }
    save_run(new_run("job", _inherited(options), parent=run)._replace(path=spool.path))
    with storing(spool.path):
        spool.write_json("order.json", order)
    flight = Flight(SentJob.create(run, spool, site, job, {task.name: task.fingerprint for task in tasks}))
    flight.tickets = {task.name: ticket for task, ticket in zip(tasks, tickets, strict=True)}
    return flight


def _inherited(options: Options) -> Options:
    return Options(
        config=options.config,
        grace=options.grace or 0,  # a step gets all the walltime that it asked for
        launcher=options.launcher,
        prolog=options.prolog,
        interface=options.interface,
    )
