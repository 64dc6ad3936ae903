"""The master's conversation with one system: one request at a time, and never blocking the loop."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from sos_exec.core.errors import SosExecError
from sos_exec.engine.loop import Loop, Timer
from sos_exec.runs.jobs.flight import Flight, Group
from sos_exec.runs.jobs.sent import SentJob
from sos_exec.systems.batch.process import LONGEST_CALL, SystemProcess
from sos_exec.systems.batch.system import JobStatus

_FIRST_PAUSE = 1.0
_URGENT_PAUSE = 5.0
_LONGEST_REQUEUE = 600.0  # for a silent scheduler to say that it will run again a job that has exited


class Postponement(NamedTuple):
    words: str
    since: float
    until: float


class Line:
    def __init__(
        self, name: str, settings: dict[str, Any], poll: float, loop: Loop, warn: Callable[[str], object]
    ) -> None:
        self.name = name
        self.groups: deque[Group] = deque()  # each that has tasks waiting, and some that had
        self.flights: dict[Flight, None] = {}  # an ordered set
        self.handing: Flight | None = None  # being submitted now
        self.silence: str | None = None  # the words with which it last failed to answer
        self.has_answered = False
        self.put_off: Postponement | None = None  # until a job is accepted again
        self.has_been_put_off = False
        self._settings, self.poll, self._loop, self._warn = settings, poll, loop, warn
        self._process: SystemProcess | None = None
        self._deadline: Timer | None = None
        self.to_kill: list[SentJob] = []  # until the scheduler has been told
        self._asked = time.monotonic()
        self._pause = min(_FIRST_PAUSE, poll)

    @property
    def busy(self) -> bool:
        return self._deadline is not None

    def request(self, done: Callable[[Any], object], request: str, *arguments: object) -> None:
        """`done` gets the result, or the SosExecError."""
        if self._process is None or self._process.broken:
            self.close()
            self._process = SystemProcess(self._settings)
        process = self._process

        def answered() -> None:
            self._stop_listening()
            try:
                result = process.receive()
            except SosExecError as error:
                result = error
            done(result)

        process.send(request, *arguments)
        self._loop.set_reader(process.fileno(), answered)
        self._deadline = self._loop.call_later(LONGEST_CALL, answered)

    def kill(self, flight: Flight) -> None:
        if flight.sent.job_id:
            self.to_kill.append(flight.sent)

    def attend(self, then: Callable[[], object]) -> None:
        """If it is free, pass on cancellations, or else ask after all the jobs when that is due."""
        if self.busy:
            return
        if ids := [sent.job_id for sent in self.to_kill]:

            def told(_: object) -> None:  # a failure is no matter: their own records stop them too
                del self.to_kill[: len(ids)]
                then()

            self.request(told, "kill", ids)
            return
        if time.monotonic() < self._asked + self._pause:
            return
        if asked := {flight.sent.job_id: flight for flight in self.flights if flight.sent.job_id}:

            def heard(answer: dict[str, JobStatus] | SosExecError) -> None:
                self._hear(asked, answer)
                then()

            self.request(heard, "status", list(asked))

    def hurry(self) -> None:
        """A job has stopped short, and only the scheduler can say whether it is over."""
        if not self.silence:
            self._pause = min(self._pause, _URGENT_PAUSE)

    def postpone(self, words: str, afresh: bool) -> float:
        """Submit nothing for a while. Returns how long that has gone on."""
        now = time.monotonic()
        since = self.put_off.since if self.put_off and not afresh else now
        self.put_off = Postponement(" ".join(words.split()), since, now + self.poll)
        self.has_been_put_off = True
        return now - since

    def close(self) -> None:
        self._stop_listening()
        if self._process:
            self._process.close(finish=self.handing is not None)
            self._process = None

    def _hear(self, asked: dict[str, Flight], answer: dict[str, JobStatus] | SosExecError) -> None:
        self._asked, self._pause = time.monotonic(), min(2 * self._pause, self.poll)
        if isinstance(answer, SosExecError):
            if not self.silence:
                self._warn(
                    f"{self.name} does not answer; its jobs are still followed by their records: {answer}"
                )
            self.silence = str(answer)
            for flight in asked.values():  # it may never answer, as when a `status` command is wrong
                traces = flight.sent.traces
                if traces.exit_code is not None and time.time() > traces.exited + _LONGEST_REQUEUE:
                    flight.hear(JobStatus("ended"))
            return
        if self.silence:
            self._warn(f"{self.name} answers again")
        self.silence, self.has_answered = None, True
        for job_id, flight in asked.items():
            flight.hear(answer.get(job_id))

    def _stop_listening(self) -> None:
        if self._deadline and self._process:
            self._deadline.cancel()
            self._loop.set_reader(self._process.fileno(), None)
        self._deadline = None
