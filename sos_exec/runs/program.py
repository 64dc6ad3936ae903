"""A Python program as a recorded run: one task, whose calls are only counted."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from collections.abc import Callable

from sos_exec.core.resources import Capacity
from sos_exec.core.scheduler import Scheduler
from sos_exec.engine.commands import Outcome
from sos_exec.engine.remote.relocate import output_has_arrived
from sos_exec.runs.recording import Launch, Recording
from sos_exec.runs.records import SINGLE_TASK, Piece
from sos_exec.runs.stopping import Stopped

_NAME = "1"
_COUNT_EVERY = 2.0  # seconds: a day of a busy program adds a few megabytes to its journal


class ProgramRecording(Recording):
    """`run_program` is the function of that name in the api, which lies above this layer."""

    def __init__(self, launch: Launch, run_program: Callable[..., int], source: str) -> None:
        super().__init__(launch)
        self._run_program = run_program
        self._source = source
        self._journal_lock = threading.Lock()  # its master reports from a thread of its own
        self._scheduler: Scheduler | None = None
        self._calls = (0, 0, 0)
        self._next_count = 0.0

    def perform(self) -> int:
        self.read_history()
        self.begin()
        done = self.history is not None and self.history.task(_NAME).state == "completed"
        self.journal.plan(SINGLE_TASK, earlier=done)
        if done:
            return 0
        host, pid, start = os.uname().nodename, os.getpid(), time.time()
        # A detached program writes to the run's log, both streams together.
        output = Piece(self.run.log, os.path.getsize(self.run.log)) if self.launch.detached else None
        self.journal.started(_NAME, "", 1, host, stdout=output)
        if self.launch.detached:
            self.launch.detached()
        status = self._run_program(
            self.run.file,
            self.run.arguments,
            self.launch.choice.hosts,
            self.settings,
            self,
            source=self._source if self._source != self.run.file else None,
            options=(self.options.resources, self.options.policy),
            watch=self._watch,
        )
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
        if os.getpid() != pid:  # the program has forked, and this child has no part in the record
            os._exit(status)
        if not (self.stop_reason or output_has_arrived()):  # a success is not run again, so it would be lost
            self.stop("pipe")
            raise Stopped
        self.stopper.wake = lambda: None
        self._count_calls()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        cause = "killed" if self.stop_reason else "exit"
        cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        with self._journal_lock:
            self.journal.ended(
                _NAME,
                "",
                Outcome(host, 1, status, cause, True, start, time.time() - start, cpu, peak),
                output,
            )
        return status

    def host_up(self, name: str, capacity: Capacity) -> None:
        with self._journal_lock:
            super().host_up(name, capacity)

    def host_lost(self, name: str, why: str) -> None:
        with self._journal_lock:
            super().host_lost(name, why)

    def _watch(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def _draw(self) -> None:
        """The terminal is the program's, so its progress goes to the journal, for `status`."""
        if time.monotonic() >= self._next_count:
            self._next_count = time.monotonic() + _COUNT_EVERY
            self._count_calls()

    def _count_calls(self) -> None:
        if scheduler := self._scheduler:
            with self._journal_lock:
                running = sum(bool(lane.batches) for lane in scheduler.lanes.by_id.copy().values())
                calls = (scheduler.ended, running, max(0, scheduler.unfinished - running))
                if calls != self._calls:
                    self._calls = calls
                    self.journal.event("calls", ended=calls[0], running=running, waiting=calls[2])
