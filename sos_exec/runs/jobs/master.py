"""A stand-in for the engine's master, which sends tasks out as jobs and the rest to the pool.

Results come from each job's own journal. The scheduler is asked only whether a job that has left
no result is still there. A job is closed once its results are in the run's journal, so an open
job of an earlier epoch is adopted by whichever of its tasks are added again.
"""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any

from sos_exec.core.errors import SosExecError
from sos_exec.core.words import counted
from sos_exec.engine.commands import CommandSource
from sos_exec.runs.jobs.flight import Flight, Group, Ticket
from sos_exec.runs.jobs.line import Line
from sos_exec.runs.jobs.pooled import PoolShare
from sos_exec.runs.jobs.reports import Reports
from sos_exec.runs.jobs.routing import Router
from sos_exec.runs.jobs.sending import Sender
from sos_exec.runs.jobs.sent import FINAL, Ending, SentJob, open_jobs
from sos_exec.runs.jobs.task import JobSource, Wish
from sos_exec.runs.jobs.watch import cancel, describe_wait
from sos_exec.runs.lists.kept import drop_output
from sos_exec.runs.store import storing
from sos_exec.systems.batch.process import is_being_handed_over

if TYPE_CHECKING:
    from sos_exec.engine.loop import Loop
    from sos_exec.engine.master import Master
    from sos_exec.runs.driver import Driver

_CANCELS_JOBS = ("interrupt", "kill", "fail-fast")
_LOOKS_PER_SECOND = 200  # at the jobs' directories, which are on a file server that others need too
_LONGEST_BETWEEN_LOOKS = 5.0


class JobMaster:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pool: Master = driver.master
        self.loop: Loop = driver.loop
        self._router = Router(driver.options, in_allocation=driver.allocation is not None)
        self._reports = Reports(driver, self._place)
        self._lines: dict[str, Line] = {}
        self._sender = Sender(driver, self._reports, self._lines.values(), self._is_all_the_work)
        self._added: dict[CommandSource, int] = {}
        self._shares: dict[CommandSource, PoolShare] = {}
        self._routes: dict[tuple[object, ...], Group | None] = {}
        self._groups: dict[tuple[object, ...], Group] = {}
        self._groups_of: dict[CommandSource, list[Group]] = {}
        self._earlier: dict[str, Flight] = {}  # by task: open jobs of earlier epochs, not yet asked for
        self._dropped: set[CommandSource] = set()
        self._last_news = time.monotonic()
        self._stopped = self._pump_pending = False

    def __enter__(self) -> JobMaster:
        history = self._driver.history
        for sent in open_jobs(self._driver.run) if history else ():
            if history and sent.tasks:
                flight = Flight(sent, adopted=True)
                sent.look()
                self._line(sent.system, sent.settings, sent.poll).flights[flight] = None
                self._earlier.update(
                    (name, flight) for name in sent.tasks if history.task(name).state != "completed"
                )
        for name, flight in self._earlier.items():
            flight.awaited.add(name)
        self.loop.defer(self._begin)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped = True
        lines = self._lines.values()
        for line in lines:
            line.close()
        self._cancel([sent for line in lines for sent in line.to_kill])
        for _, flight in self._flights():
            if flight.sent.has_all_results and not (flight.tickets or flight.awaited):
                self._close(flight)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    @property
    def unfinished(self) -> int:
        return self._pool.unfinished + self._reports.unfinished

    def add(self, source: CommandSource, count: int) -> None:
        if not isinstance(source, JobSource):
            self._pool.add(source, count)
            return
        first = self._added.get(source, 0)
        self._added[source] = first + count
        self._dropped.discard(source)
        for index in range(first, first + count):
            ticket = Ticket(source, index, source.job_wish(index))
            self._reports.unfinished += 1
            if not (self._earlier and self._adopt(ticket)):
                self._place(ticket)

    def cancel(self, source: CommandSource) -> None:
        """Jobs that are out stay: it is `stop` that knows whether they should."""
        if source in self._shares or not isinstance(source, JobSource):
            self._pool.cancel(self._shares.get(source, source))
        self._dropped.add(source)
        for group in self._groups_of.get(source, ()):
            self._reports.unfinished -= len(group.waiting)
            group.waiting.clear()

    def waiting_reason(self, source: CommandSource) -> str:
        for group in self._groups_of.get(source, ()):
            if group.waiting:
                line = self._line_of(group)
                return self._sender.obstacle(line, group) or f"jobs are being submitted to {line.name}"
        if isinstance(source, JobSource) and source not in self._shares:
            return ""
        return self._pool.waiting_reason(self._shares.get(source, source))

    def stop(self, reason: str) -> None:
        self._stopped = True
        if reason not in _CANCELS_JOBS:
            if count := len(self._flights()):
                run = self._driver.run.id
                self._driver.warn(
                    f"{counted(count, 'job')} left to carry on: `sos-exec resume {run}` takes the results, "
                    f"and `sos-exec kill {run}` cancels"
                )
            return
        for line, flight in self._flights():
            self._review(line, flight)
        self._cancel([flight.sent for _, flight in self._flights()])
        for _, flight in self._flights():  # left open: `resume` must wait until they are gone
            self._reports.aborted(flight)

    def _cancel(self, jobs: list[SentJob]) -> None:
        try:
            cancel(jobs)
        except SosExecError as error:
            self._driver.warn(str(error))

    def _flights(self) -> list[tuple[Line, Flight]]:
        return [(line, flight) for line in self._lines.values() for flight in line.flights]

    def _line(self, name: str, settings: dict[str, Any], poll: float) -> Line:
        key = json.dumps([name, settings])
        if key not in self._lines:
            self._lines[key] = Line(name, settings, poll, self.loop, self._driver.warn)
        return self._lines[key]

    def _line_of(self, group: Group) -> Line:
        site = group.destination.site
        return self._line(site.name, site.settings, site.poll)

    def _place(self, ticket: Ticket) -> None:
        source = ticket.source
        if source in self._dropped:
            self._reports.unfinished -= 1
        elif group := self._group(source, ticket.wish):
            if not group.waiting:
                self._line_of(group).groups.append(group)
            group.waiting.append(ticket)
            self._pump_soon()
        else:
            self._reports.unfinished -= 1
            if self._driver.journal.marks:  # of a job that it had before a resume
                self._driver.journal.marks.pop(source.job_task(ticket.index).name, None)
            if source not in self._shares:
                self._shares[source] = PoolShare(source, self._driver.options.shell or "bash")
            self._shares[source].indexes.append(ticket.index)
            self._pool.add(self._shares[source], 1)

    def _group(self, source: CommandSource, wish: Wish) -> Group | None:
        # Tasks that ask alike share one mapping of settings, which lives as long as their plan.
        key = (source, *wish[:-1], id(wish.settings))
        if key not in self._routes:
            destination = self._router.destination(wish, source.series.policy.timeout)
            self._routes[key] = None
            if destination:
                site, job = destination
                alike = (source, site.name, job._replace(name=""), *wish[1:3], id(wish.settings))
                if alike not in self._groups:
                    self._groups[alike] = Group(destination)
                    self._groups_of.setdefault(source, []).append(self._groups[alike])
                self._routes[key] = self._groups[alike]
        return self._routes[key]

    def _adopt(self, ticket: Ticket) -> bool:
        task = ticket.source.job_task(ticket.index)
        flight = self._earlier.pop(task.name, None)
        if flight is None:
            return False
        flight.awaited.remove(task.name)
        own = flight.sent.own_record(task.name)
        is_stale = flight.sent.tasks[task.name] != task.fingerprint
        if is_stale and own.state in FINAL:
            return False
        if is_stale:
            self._discard(flight)
            flight.stale.add(task.name)  # it goes out again once this job is gone
        elif own.state == "failed":
            ticket.failures -= 1  # a resume repeats failures, so this one spends no retry
        flight.tickets[task.name] = ticket
        self._reports.adopted(flight, task.name)
        return True

    def _begin(self) -> None:
        """Cancel the jobs of tasks that have left the plan, or that rest on a step which now runs again."""
        if self._earlier:
            # A study has added all that is ready by now, and a list may be on its way.
            plan = self._driver.journal.steps.get("")
            for name in self._earlier.keys() - set(plan.task_names() if plan else ()):
                flight = self._earlier.pop(name)
                flight.awaited.remove(name)
                if flight.sent.own_record(name).state not in FINAL:
                    self._discard(flight)
        self._tick()

    def _tick(self) -> None:
        if self._stopped:
            return
        flights = self._flights()
        for line, flight in flights:
            self._review(line, flight)
        self._pump()
        quiet = time.monotonic() - self._last_news
        self.loop.call_later(
            max(len(flights) / _LOOKS_PER_SECOND, min(0.05 + quiet / 20, _LONGEST_BETWEEN_LOOKS)), self._tick
        )

    def _pump_soon(self) -> None:
        if not self._pump_pending:
            self._pump_pending = True
            self.loop.defer(self._pump)

    def _pump(self) -> None:
        self._pump_pending = False
        if not (self._stopped or self._driver.stop_reason):
            for line in list(self._lines.values()):
                line.attend(self._pump_soon)
                if not line.busy:
                    self._sender.send_next(line, self._pump_soon)

    def _review(self, line: Line, flight: Flight) -> None:
        if flight is line.handing:
            return
        sent = flight.sent
        if not sent.job_id:
            self._find_id(flight)
        sent.look()
        if self._reports.progress(flight):
            self._last_news = time.monotonic()
        if flight.awaited:
            return
        if sent.traces.exit_code is not None and sent.has_all_results:
            # Any task that is still left has a record, but not the output that goes with it.
            self._settle(line, flight, Ending("lost", f"the output that {sent} left is incomplete"))
        elif ending := flight.ending():
            if flight.status and flight.status.state in ("stuck", "queued"):
                line.kill(flight)
            self._settle(line, flight, ending)
        elif sent.traces.exit_code is not None:
            line.hurry()
        elif (note := describe_wait(sent, flight.status)) != flight.note:
            flight.note = note
            self._reports.still_queued(flight)
            if note and flight.status and flight.status.state == "stuck":
                self._driver.warn(note)

    def _find_id(self, flight: Flight) -> None:
        """Its submitter died, or got no answer."""
        spool = flight.sent.spool
        may_come = is_being_handed_over(spool) and "receipt" not in spool.names()
        flight.sent.job_id = spool.job_id()
        if flight.sent.job_id:
            self._reports.submitted(flight)
        elif not may_come:
            flight.discarded |= spool.withdraw()
            flight.hear(None)

    def _discard(self, flight: Flight) -> None:
        if not flight.discarded:
            flight.discarded = True
            flight.sent.stop()
            self._line(flight.sent.system, flight.sent.settings, flight.sent.poll).kill(flight)

    def _is_all_the_work(self, group: Group) -> bool:
        return len(self._groups) == 1 and not (self._shares or self._pool.unfinished or self._driver.history)

    def _settle(self, line: Line, flight: Flight, ending: Ending) -> None:
        del line.flights[flight]
        self._last_news = time.monotonic()
        self._reports.ended(flight, ending)
        self._close(flight)

    def _close(self, flight: Flight) -> None:
        self._driver.journal.flush()
        with storing(flight.sent.spool.path):
            flight.sent.spool.close()
            drop_output(flight.sent.spool.path)  # the run has its own copy
