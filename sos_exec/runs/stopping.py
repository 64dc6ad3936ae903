"""Why a run stops early: a signal, a kill request, or the end of its walltime."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from sos_exec.runs.epochs import Epoch
from sos_exec.systems.allocation import Allocation

WALLTIME_STATUS = 75
_STATUSES = {
    "interrupt": 128 + signal.SIGINT,
    "kill": 128 + signal.SIGTERM,
    "pipe": 128 + signal.SIGPIPE,
    "walltime": WALLTIME_STATUS,
}
_DEFAULT_GRACE = 60.0
_EARLY_TERM = 60.0  # a scheduler's clock and its stated end time may be this far apart
_LOOK_EVERY = 0.2
_SYNC_EVERY = 2.0


class Stopped(BaseException):
    """Raised in the main thread while it runs no loop: it is reading input, or running the user's program."""


def stop_time(end: float, grace: float | None, now: float) -> float:
    """When to stop a run that must be gone by `end`. A short job gives up only a tenth of its time."""
    return end - (min(_DEFAULT_GRACE, max(0, end - now) / 10) if grace is None else grace)


def _nothing() -> None:
    pass


class Stopper:
    """While entered, turns signals and what its thread notices into one request to stop."""

    def __init__(self, epoch: Epoch, allocation: Allocation | None) -> None:
        self.reason: str | None = None
        self.status: int | None = None  # None where the tasks decide it
        self.deadline: float | None = None  # in seconds since the epoch
        self.wake: Callable[[], object] | None = _nothing  # None: raise in the main thread instead
        self.files: list[int] = []  # kept in step with the disk, in this order
        self.sync_error: OSError | None = None
        self._epoch = epoch
        self._warnings = set(allocation.warning_signals if allocation else ())
        self._end_time = (allocation and allocation.end_time) or float("inf")
        self._replaced: dict[int, Any] = {}
        self._pid = os.getpid()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sos-exec-stopper", daemon=True)
        self._raised = False

    def __enter__(self) -> Stopper:
        for number in {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *self._warnings}:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._replaced[number] = signal.signal(number, self._on_signal)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within this, and until `wake` is set, a request to stop raises Stopped or KeyboardInterrupt."""
        try:
            self.wake = None
            if self.reason:
                raise Stopped
            yield
        finally:
            self.wake = _nothing

    def request(self, reason: str, status: int | None = None) -> None:
        """From any thread. The first reason stands, unless a later one says more."""
        # Flux sends its walltime warning together with SIGHUP, in either order.
        if self.reason in (None, "fail-fast") or (self.reason, reason) == ("signal", "walltime"):
            self.reason, self.status = reason, _STATUSES.get(reason, status)
        if self.wake:
            self.wake()

    def _on_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # a child that the user's program forked
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif number == signal.SIGINT and not self.wake:
            raise KeyboardInterrupt  # the user's program may catch it and carry on
        elif number == signal.SIGINT:
            self.request("interrupt")
        else:
            out_of_time = number == signal.SIGTERM and time.time() >= self._end_time - _EARLY_TERM
            self.request("walltime" if out_of_time or number in self._warnings else "signal", 128 + number)
        if not self.wake and not self._raised:
            self._raised = True
            raise Stopped

    def _watch(self) -> None:
        synced = time.monotonic()
        while not self._over.wait(_LOOK_EVERY) and self.reason in (None, "fail-fast"):
            if self._epoch.has("kill"):
                self._interrupt("kill")
            elif self.deadline is not None and time.time() >= self.deadline:
                self._interrupt("walltime")
            elif time.monotonic() > synced + _SYNC_EVERY:
                self._sync()
                synced = time.monotonic()

    def _interrupt(self, reason: str) -> None:
        self.request(reason)
        if not self.wake:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _sync(self) -> None:
        """So that other hosts see the records, and a power cut loses few of them."""
        try:
            for fd in self.files:
                os.fdatasync(fd)
        except OSError as error:
            self.sync_error = error
            self._interrupt("error")
