"""Driving one epoch of work that is made of commands: a list, a single command or a study."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from sos_exec.engine.master import Master
from sos_exec.runs.control import has_jobs
from sos_exec.runs.history import History
from sos_exec.runs.recording import Ending, Launch, Recording
from sos_exec.runs.records import Task
from sos_exec.runs.store import Run
from sos_exec.runs.work import Work
from sos_exec.systems.allocation import starts_here

if TYPE_CHECKING:
    from sos_exec.runs.jobs.master import JobMaster

Loader = Callable[[Run, "History | None"], Work]
_TICK = 1.0
_TAIL_LINES = 5


def drive(launch: Launch, load: Loader) -> Ending:
    """Claim the run, load its work and take it to an end."""
    return Driver(launch, load).record()


class Driver(Recording):
    """What a `Work` may use: `run`, `options`, `history`, `journal`, `master`, `loop`, and the methods."""

    def __init__(self, launch: Launch, load: Loader) -> None:
        super().__init__(launch)
        self.settings = self.settings._replace(needs_shared_directory=True)
        self._load = load
        self._jobs: JobMaster | None = None
        self._detached = launch.detached

    def perform(self) -> int:
        hosts = self.launch.choice.hosts
        local = all(starts_here(host, self.allocation, self.options.launcher) for host in hosts)
        with contextlib.ExitStack() as closing, contextlib.ExitStack() as self._pool:
            if local:  # its keeper starts while the work loads; other hosts wait until the input is sound
                self._start_pool()
                self.master.hosts.expect_commands()
                if self.master.keeper_pid:
                    self.claim.note_keeper(self.master.keeper_pid)
            self.read_history()
            self._work = work = self._load(self.run, self.history)
            self.begin(work.uses_pool and not self.options.queued)
            if not local:
                self._start_pool()
            self.journal.loop = self.loop
            self.stopper.wake = lambda: self.loop.call_threadsafe(lambda: None)
            if self.options.fail_fast or self.launch.display.verbose:
                self.journal.on_end = self._on_end
            # Whatever runs the rest, the results of an earlier epoch's jobs have to be taken.
            if self.options.queued or (self.history and has_jobs(self.run) and not self.run.stored):
                self.use_jobs()
            closing.callback(work.close)
            try:
                work.start(self)
                self._run_loop()
            except Exception:
                self._stop_work("error")
                raise
            if self.stop_reason:
                self._stop_work(self.stop_reason)
            self.journal.flush()
        status = work.exit_status()
        return int(bool(self.journal.tally.counts().keys() - {"completed"})) if status is None else status

    def after_success(self) -> None:
        self._work.after_success()

    def use_jobs(self) -> None:
        """From now on `master` sends what it can to execution systems, and the rest to the pool."""
        if self._jobs is None:
            from sos_exec.runs.jobs.master import JobMaster

            self._jobs = self._pool.enter_context(JobMaster(self))
            self.master = cast(Master, self._jobs)

    def show_failure(self, task: Task, stderr_tail: bytes = b"", label: str = "") -> None:
        """One line on a task's final failure, then the end of its stderr."""
        lines = stderr_tail.decode(errors="replace").splitlines()[-_TAIL_LINES:]
        self.warn("\n  | ".join([self.launch.display.failure(task, label), *lines]))

    def _start_pool(self) -> None:
        self.master = self._pool.enter_context(Master(self.launch.choice.hosts, self.settings, self))
        self.loop = self.master.loop
        self._engine = self.master

    def _run_loop(self) -> None:
        finished, stopper = self._work.finished, self.stopper
        self.loop.call_later(_TICK / 4, self._tick)
        if self._detached:  # a host that cannot start is still reported to whoever typed the command
            self.loop.run_until(lambda: stopper.reason or finished() or self._engine.all_started)
            self.journal.flush()
            self._detached()
        self.loop.run_until(lambda: stopper.reason or finished())

    def _tick(self) -> None:
        self._work.tick()
        self.loop.call_later(_TICK, self._tick)

    def _on_end(self, task: Task) -> None:
        if task.state in ("failed", "unknown"):
            if self.options.fail_fast:
                self.stop("fail-fast")
        elif self.launch.display.verbose:
            self.warn(self.launch.display.failure(task, ""))

    def _stop_work(self, reason: str) -> None:
        try:
            self._work.stop(reason)
        finally:
            if self._jobs:
                self._jobs.stop(reason)
