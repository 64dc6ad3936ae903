"""Submitting waiting tasks as jobs, within the limits, and dealing with the answers."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from sos_exec.core.errors import InputError, SosExecError
from sos_exec.core.units import format_duration
from sos_exec.core.words import counted
from sos_exec.runs.jobs.flight import Flight, Group, prepare
from sos_exec.runs.jobs.line import Line
from sos_exec.runs.jobs.reports import Reports
from sos_exec.runs.jobs.sent import Ending, job_numbers, new_spool
from sos_exec.runs.store import storing
from sos_exec.systems.batch.system import Busy, Unreachable

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver

_LONGEST_OUTAGE = 1800.0
_SAME_REFUSALS = 3  # after which the rest of a group is not offered


class Sender:
    def __init__(
        self,
        driver: Driver,
        reports: Reports,
        lines: Collection[Line],
        is_all_the_work: Callable[[Group], bool],
    ) -> None:
        self._driver, self._reports, self._lines = driver, reports, lines
        self._is_all_the_work = is_all_the_work
        self._numbers = itertools.count(max(job_numbers(driver.run), default=0) + 1)

    def send_next(self, line: Line, then: Callable[[], object]) -> None:
        while line.groups and not line.groups[0].waiting:
            line.groups.popleft()
        if not line.groups or self.obstacle(line, group := line.groups[0]):
            return
        run, site = self._driver.run, group.destination.site
        tickets = [
            group.waiting.popleft() for _ in range(min(run.options.trunk_size or 1, len(group.waiting)))
        ]
        spool = new_spool(run, next(self._numbers))
        line.handing = flight = prepare(run, spool, group, tickets, self._reports.attempts)
        line.flights[flight] = None

        def answered(answer: str | SosExecError) -> None:
            line.handing = None
            if isinstance(answer, str):
                self._accepted(line, group, flight, answer)
            elif spool.withdraw():  # else it has started after all, and its records will tell the rest
                self._not_accepted(line, group, flight, answer)
            then()

        line.request(answered, "submit", spool, flight.sent.job, site.options(flight.sent.job, spool.script))

    def obstacle(self, line: Line, group: Group) -> str | None:
        """Why the group's next job cannot be submitted now."""
        throttle, limit = self._driver.options.throttle, group.destination.site.max_jobs
        if throttle and sum(len(other.flights) for other in self._lines) >= throttle:
            return f"--throttle allows {counted(throttle, 'job')} at once"
        if sum(len(other.flights) for other in self._lines if other.name == line.name) >= limit:
            return f"max_jobs allows {counted(limit, 'job')} at once on {line.name}"
        if line.put_off and time.monotonic() < line.put_off.until:
            return f"{line.name} is not taking jobs: {line.put_off.words}"
        return None

    def _accepted(self, line: Line, group: Group, flight: Flight, job_id: str) -> None:
        line.put_off, line.has_answered = None, True
        group.refusals.clear()
        flight.sent.job_id = job_id
        self._reports.submitted(flight)

    def _not_accepted(self, line: Line, group: Group, flight: Flight, error: SosExecError) -> None:
        del line.flights[flight]
        with storing(flight.sent.spool.path):
            flight.sent.spool.close()
        words = f"{group.destination} did not take the job"
        if isinstance(error, Busy | Unreachable):
            group.waiting.extendleft(reversed(flight.tickets.values()))
            self._put_off(line, error, words)
            return
        if not line.has_answered and self._is_all_the_work(group):
            raise InputError(f"{words}:\n{error}")
        group.refusals.append(str(error))
        refused = list(flight.tickets.values())
        if group.refusals[-_SAME_REFUSALS:] == [str(error)] * _SAME_REFUSALS:
            refused += group.waiting
            group.waiting.clear()
        flight.tickets = {ticket.source.job_task(ticket.index).name: ticket for ticket in refused}
        self._reports.ended(flight, Ending("refused", f"{words}: {error}"))

    def _put_off(self, line: Line, error: SosExecError, words: str) -> None:
        if isinstance(error, Unreachable) and not line.has_answered:
            raise Unreachable(f"{words}:\n{error}")
        if not line.has_been_put_off:
            self._driver.warn(f"{words}, so it will be offered again: {error}")
        # While some of our own jobs are out, being at the site's limit is no fault.
        waited = line.postpone(str(error), afresh=isinstance(error, Busy) and bool(line.flights))
        if waited > _LONGEST_OUTAGE:
            raise Unreachable(f"{words} in {format_duration(waited)} of trying:\n{error}")
