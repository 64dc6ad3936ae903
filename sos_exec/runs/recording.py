"""What every epoch has, whatever it runs: its claim, its journal, its ways to stop, and its last words."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from sos_exec.core.errors import InputError, SosExecError, StorageError
from sos_exec.core.resources import Capacity
from sos_exec.engine.master import Observer
from sos_exec.engine.remote.timing import fence_seconds
from sos_exec.engine.settings import Settings
from sos_exec.runs.claim import Claim
from sos_exec.runs.history import History
from sos_exec.runs.journal import Journal
from sos_exec.runs.options import Options
from sos_exec.runs.printer import Printer
from sos_exec.runs.records import STDERR
from sos_exec.runs.stopping import Stopped, Stopper, stop_time
from sos_exec.runs.store import Run, abandon_run, storage_error, storing
from sos_exec.runs.work import Display
from sos_exec.systems.allocation import HostChoice, task_environment
from sos_exec.systems.config import home_directory


class Launch(NamedTuple):
    """One start or resume of a run."""

    run: Run  # saved, and with the options of this start
    choice: HostChoice
    display: Display
    new: bool = False  # just made by `run`: there is no history, and bad input leaves no record
    detached: Callable[[], object] | None = None  # to call once the run is under way; nobody reads stdout


class Ending(NamedTuple):
    status: int
    stopped: bool  # from outside, so that nothing else should start either


def pool_settings(options: Options, choice: HostChoice, directory: str) -> Settings:
    allocation = choice.allocation
    if allocation and options.launcher in ("ssh", "paramiko"):  # so that mpirun in a step takes SSH too
        allocation = allocation._replace(launcher=None)
    return Settings(
        directory=directory,
        environment=task_environment(os.environ, choice.allocation),
        workdir=options.workdir,
        launcher=options.launcher,
        python=options.python,
        prolog=options.prolog,
        interface=options.interface,
        allocation=allocation,
    )


def message(text: str) -> bytes:
    return f"sos-exec: {text}\n".encode(errors="backslashreplace")


class Recording(Observer):
    """Subclasses supply `perform`, which calls `begin` once its input has proved sound."""

    journal: Journal

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.run = launch.run
        self.options = launch.run.options
        self.history: History | None = None
        self._begun = False
        self._started = time.time()
        _enter_directory(self.run)
        self.settings = pool_settings(self.options, launch.choice, self.run.directory)._replace(
            private_directory=self.run.path
        )
        self.allocation = self.settings.allocation
        self.environment = self.settings.environment

    def perform(self) -> int:
        """Do the work, leave no task running, and return the exit status of work that was not stopped."""
        raise NotImplementedError

    def after_success(self) -> None:
        """All is done and printed."""

    def record(self) -> Ending:
        self.claim = Claim(
            self.run, fence_seconds(self.settings), lambda text: os.write(STDERR, message(text))
        )
        with contextlib.ExitStack() as self.files:
            self.files.callback(self.claim.release)
            with Stopper(self.claim.epoch, self.allocation) as self.stopper:
                self.printer = Printer(
                    self.run.output_directory, self.launch.display, self._draw, self.stopper.request
                )
                status, error = self._attempt()
                shown = self.printer.close(lambda: self.stopper.reason not in (None, "fail-fast"))
                error = error or self.printer.error
                if self.stopper.sync_error:
                    error = storage_error(self.run.path, self.stopper.sync_error)
                status = error.exit_status if error else self.stopper.status or status
                if self._begun:
                    error = self._end(status, error)
        self.history = None  # the closing summary may read the run again, and both need not fit in memory
        refused = isinstance(error, InputError) and not self._anything_ran()
        if self.launch.new and (refused or not self._begun):  # or it would pass for stored work that waits
            abandon_run(self.run)
        elif self._begun and shown and not isinstance(error, StorageError):
            with contextlib.suppress(OSError):  # the terminal may be gone
                self.launch.display.finish(self.run, self.journal.tally, status)
        if error:
            raise error
        return Ending(status, self.stopper.status is not None)

    def read_history(self) -> None:
        if not self.launch.new:
            self.history = History(self.run)
            self.history.alive = False  # that would be this very epoch, and the history is of the others
            for warning in self.history.warnings:
                self.warn(warning)

    def begin(self, uses_pool: bool = True) -> None:
        epoch, choice = self.claim.epoch, self.launch.choice
        self.journal = Journal(epoch.file("journal"), epoch.number)
        if self.history:
            self.journal.earlier_attempts = self._earlier_attempts
        self.files.callback(self.journal.close)
        self.stopper.files.append(self.journal.fd)
        for path in (os.path.join(self.run.path, "run.json"), self.run.copy):
            self.keep_synced(path)
        self.journal.event("begin", host=os.uname().nodename, pid=os.getpid(), source=choice.source)
        self._begun = True
        ends = [self.allocation.end_time] if self.allocation and self.allocation.end_time else []
        if uses_pool and self.options.walltime:
            ends.append(self._started + self.options.walltime)
        if ends:
            self.stopper.deadline = stop_time(min(ends), self.options.grace, self._started)
            if self.stopper.deadline <= self._started:
                self.warn("the walltime ends within --grace from now, which leaves no time to work")
        if uses_pool and choice.source == "default":
            self.notice(f"using {choice.hosts[0].slots} slots on this host; -j chooses others")
        for text in self.allocation.notices if self.allocation else ():
            self.notice(text)

    def keep_open(self, fd: int) -> None:
        """A file that the journal refers to: it reaches the disk before the journal, and closes with it."""
        self.stopper.files = [fd, *self.stopper.files]
        self.files.callback(_close, fd, self.run.path)

    def keep_synced(self, path: str) -> None:
        """The same for a file that is written by its name, if it is there."""
        with storing(path), contextlib.suppress(FileNotFoundError):
            self.keep_open(os.open(path, os.O_RDONLY))

    def time_left(self) -> float | None:
        """Seconds until the run stops for walltime."""
        return None if self.stopper.deadline is None else self.stopper.deadline - time.time()

    def stop(self, reason: str) -> None:
        """`Work.stop` lists the reasons."""
        self.stopper.request(reason)

    @property
    def stop_reason(self) -> str | None:
        return self.stopper.reason

    def warn(self, text: str) -> None:
        self.printer.show(STDERR, message(text))

    def notice(self, text: str) -> None:
        if not self.launch.display.quiet:
            self.warn(text)

    def host_up(self, name: str, capacity: Capacity) -> None:
        self.journal.tally.slots[name] = capacity.slots
        self.journal.event(
            "host", name=name, slots=capacity.slots, memory=capacity.memory, gpus=capacity.gpus
        )
        if self.launch.display.verbose:
            self.warn(f"{name} is up with {capacity.slots} slots")

    def left_unreachable_host(self) -> None:
        self.claim.tasks_may_remain = True

    def host_lost(self, name: str, why: str) -> None:
        self.journal.tally.slots.pop(name, None)
        self.journal.event("lost", name=name, why=why)
        self.warn(f"lost {name}: {why}")

    def _attempt(self) -> tuple[int, SosExecError | None]:
        try:
            with self.stopper.interrupting():
                return self.perform(), None
        except KeyboardInterrupt:
            self.stop("interrupt")
        except Stopped:
            pass
        except SosExecError as error:
            return error.exit_status, error
        return 1, None

    def _end(self, status: int, error: SosExecError | None) -> SosExecError | None:
        reason = "error" if error else self.stop_reason
        state = (
            "completed" if not status else "failed" if reason in (None, "fail-fast", "error") else "aborted"
        )
        try:
            self.journal.loop = None
            self.journal.flush()
            if not status:
                self.after_success()
            counts = self.journal.tally.counts()
            note = error and str(error)[:1000]
            self.journal.event("end", state=state, status=status, reason=reason, error=note, counts=counts)
        except StorageError as late:
            return error or late
        return error

    def _earlier_attempts(self, name: str) -> int:
        return self.history.attempts_so_far(name) if self.history else 0

    def _anything_ran(self) -> bool:
        return self._begun and bool(self.journal.tally.ended or self.journal.tally.active)

    def _draw(self) -> None:
        if self._begun:
            self.launch.display.draw(self.run, self.journal.tally)


def _close(fd: int, place: str) -> None:
    with storing(place):  # NFS may report a full disk only now
        os.close(fd)


def _enter_directory(run: Run) -> None:
    try:
        if os.getcwd() == run.directory:
            return
    except FileNotFoundError:
        pass
    if "SOS_EXEC_HOME" in os.environ:
        os.environ["SOS_EXEC_HOME"] = home_directory()  # it may be relative
    try:
        os.chdir(run.directory)
    except OSError as error:
        raise InputError(
            f"run {run.id} works in {run.directory}, which this host cannot enter: {error.strerror}. "
            "Restore that directory, or use a host that has it."
        ) from error
    os.environ["PWD"] = run.directory
