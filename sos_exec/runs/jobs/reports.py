"""Turning a job's records into the callbacks and journal records that the pool would have given."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sos_exec.core.resources import Share
from sos_exec.engine.commands import Outcome
from sos_exec.runs.jobs.flight import Flight, Ticket
from sos_exec.runs.jobs.sent import FINAL, Ending
from sos_exec.runs.lists.kept import Verifier
from sos_exec.runs.output import read_piece, tail
from sos_exec.runs.records import STDERR, STDOUT, Task

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver

_MOST_LOSSES = 3
_CAUSES = {
    "timeout": "timeout",
    "killed": "killed",
    "lost": "lost",
    "failed": "exit",
    "unknown": "lost",
    "refused": "exit",
}


class Reports:
    def __init__(self, driver: Driver, again: Callable[[Ticket], object]) -> None:
        """`again` is given each task that needs another job."""
        self._driver, self._journal, self._again = driver, driver.journal, again
        self.attempts = driver.history.unfinished_attempts() if driver.history else {}
        self.unfinished = 0

    def submitted(self, flight: Flight) -> None:
        for name, ticket in flight.tickets.items():
            if not ticket.started:
                self._record(flight, name, "submitted")
            ticket.source.on_submit(ticket.index, flight.sent.job_id)

    def adopted(self, flight: Flight, name: str) -> None:
        history, ticket = self._driver.history, flight.tickets[name]
        if history and history.task(name).state == "running" and name not in flight.stale:
            self.attempts[name] -= 1  # that attempt goes on, and is counted when it is seen
        self._record(flight, name, "submitted")
        ticket.source.on_submit(ticket.index, flight.sent.job_id)

    def still_queued(self, flight: Flight) -> None:
        """With a new reason."""
        for name, ticket in flight.tickets.items():
            if not ticket.started:
                self._record(flight, name, "submitted")

    def aborted(self, flight: Flight) -> None:
        flight.note = None
        for name in flight.tickets:
            self._record(flight, name, "aborted")

    def progress(self, flight: Flight) -> bool:
        """Pass on the starts and the ends that are in the job's journal. Returns whether any task ended."""
        history, before = flight.sent.history, len(flight.tickets)
        if history is None:
            return False
        verifier = Verifier(flight.sent.spool.path)
        for name, ticket in list(flight.tickets.items()):
            task = history.task(name)
            if task.attempts and name not in flight.stale:
                # A file server may show a record before the output that it speaks of.
                if task.state in FINAL and all(
                    map(verifier.intact, filter(None, (task.stdout, task.stderr)))
                ):
                    self._end(flight, name, task, task.cause or "exit")
                elif not ticket.started:
                    self._start(flight, name, task)
        return len(flight.tickets) < before

    def ended(self, flight: Flight, ending: Ending) -> None:
        """The job is over, and its remaining tasks have no result of their own."""
        own = [flight.sent.own_record(name) for name in flight.sent.tasks]
        # A trunk that was getting on is sent again, and each such round leaves fewer tasks.
        got_on, any_began = any(task.state in FINAL for task in own), any(task.attempts for task in own)
        # What had gone wrong before a resume is repeated by it.
        repeat = flight.discarded or not flight.seen_alive
        if flight.tickets and ending.cause in ("killed", "unknown", "lost") and not repeat:
            self._driver.warn(ending.words)
        for name, ticket in list(flight.tickets.items()):
            task = flight.sent.own_record(name)
            if repeat or (ending.cause == "timeout" and (got_on or (any_began and not task.attempts))):
                self._release(flight, name)
            elif ending.cause == "lost" and ticket.losses < _MOST_LOSSES:
                ticket.losses += 1
                self._release(flight, name)
            else:
                seconds = task.seconds or (flight.sent.job.walltime if ending.cause == "timeout" else None)
                self._end(
                    flight,
                    name,
                    task._replace(exit_code=None, seconds=seconds),
                    _CAUSES[ending.cause],
                    ending,
                )

    def _release(self, flight: Flight, name: str) -> None:
        """The task goes out again, and is not charged for this job."""
        ticket = flight.tickets[name]
        if ticket.started:
            self._report(flight, name, Outcome("", ticket.attempt, None, "lost", final=False), {})
        else:
            self._record(flight, name, "pending")
            self._again(flight.tickets.pop(name))

    def _record(self, flight: Flight, name: str, state: str) -> None:
        ticket, sent = flight.tickets[name], flight.sent
        own = ticket.source.job_task(ticket.index)
        details = {"fingerprint": own.fingerprint} if own.step else None  # for `resume` to see an edit
        task = Task(name, state, own.step, attempts=self.attempts.get(name, 0), details=details)
        self._journal.record(task._replace(note=flight.note, system=sent.system, job_id=sent.job_id))

    def _start(self, flight: Flight, name: str, task: Task) -> None:
        ticket = flight.tickets[name]
        self._count_attempt(flight, name)
        ticket.started = True
        cores = ticket.source.series.resources.cores
        self._journal.marks[name]["start"] = task.start
        if task.log:  # `logs` follows the task in the job's own files
            self._journal.marks[name]["log"] = flight.sent.spool.file(task.log)
        ticket.source.on_start(ticket.index, ticket.attempt, (Share(task.host or "", 1, cores),))

    def _count_attempt(self, flight: Flight, name: str) -> None:
        self.attempts[name] = self.attempts.get(name, 0) + 1
        sent = flight.sent
        self._journal.marks[name] = {
            "system": sent.system,
            "job_id": sent.job_id,
            "attempts": self.attempts[name],
        }

    def _end(self, flight: Flight, name: str, task: Task, cause: str, ending: Ending | None = None) -> None:
        ticket, history = flight.tickets[name], flight.sent.history
        source = ticket.source
        if not ticket.started:
            self._count_attempt(flight, name)
        pieces = {stream: history and history.output(task, stream) for stream in (STDOUT, STDERR)}
        marks: dict[str, Any] = {}
        errors = pieces[STDERR]
        last_words = tail(errors) if errors and task.state != "completed" else b""
        if source.job_task(ticket.index).command.log:
            self._journal.marks[name].update(stdout=pieces[STDOUT], stderr=errors)
        else:
            for stream, piece in pieces.items():
                for block in read_piece(piece) if piece else ():
                    source.on_output(ticket.index, stream, block)
        if ending:
            marks["note"] = " ".join(ending.words.splitlines())
            if ending.log:
                last_words += f"{ending.log}\n".encode()
                source.on_output(ticket.index, STDERR, f"{ending.log}\n".encode())
        succeeded = task.state == "completed" and not ending
        ticket.failures += not succeeded
        is_hopeless = ending is not None and ending.cause in ("killed", "refused")
        final = succeeded or is_hopeless or ticket.failures > source.series.policy.retries
        if final and ending and ending.cause == "unknown":
            marks["state"] = "unknown"
        measured = (task.start or 0.0, task.seconds or 0.0, task.cpu_seconds or 0.0, task.peak_memory or 0)
        outcome = Outcome(
            task.host or "", ticket.attempt, task.exit_code, cause, final, *measured, task.pid, last_words
        )
        self._report(flight, name, outcome, marks)

    def _report(self, flight: Flight, name: str, outcome: Outcome, marks: dict[str, Any]) -> None:
        ticket = flight.tickets.pop(name)
        lasting = {
            key: value for key, value in self._journal.marks[name].items() if key not in ("start", "log")
        }
        self._journal.marks[name] = {**lasting, **marks}
        self.unfinished -= outcome.final
        is_step = bool(ticket.source.job_task(ticket.index).step)
        ticket.source.on_end(ticket.index, outcome)
        if not is_step:  # a step's last record may follow its `post`
            del self._journal.marks[name]
        if not outcome.final:
            ticket.attempt += 1
            ticket.started = False
            self._again(ticket)
