"""One user of a pool, and the orderly end of its work."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from sos_exec.api.future import LOCK, READERS
from sos_exec.api.pool import Pool
from sos_exec.api.submissions import Submissions
from sos_exec.core.resources import Policy, Resources

if TYPE_CHECKING:
    from sos_exec.api.call_source import CallSource


class Client:
    def __init__(self, pool: Pool, *, owns_pool: bool) -> None:
        self.pool = pool
        self.sources: set[CallSource] = set()  # that may have unfinished calls; guarded by LOCK
        self.waits_at_exit = True
        self._owns_pool = owns_pool
        self._submissions: dict[tuple[Resources, Policy], Submissions] = {}
        self._closed = False
        self._finished = threading.Event()
        pool.at_end.add(self._finish)
        _clients.add(self)

    def submissions(self, resources: Resources, policy: Policy) -> Submissions:
        with LOCK:
            if (resources, policy) not in self._submissions:
                self._submissions[resources, policy] = Submissions(self, resources, policy)
            return self._submissions[resources, policy]

    def check_open(self) -> None:
        """With LOCK held, as new work is taken on."""
        if self._closed:
            raise self.pool.error or RuntimeError("cannot schedule new futures after shutdown")
        self.pool.follow_imports()

    def close(self, *, wait: bool, cancel: bool = False) -> None:
        """Take no new work, and end once the rest is done."""
        if self.pool.pid != os.getpid():
            return
        READERS.release()
        self._closed = True
        self.pool.post(lambda: self._wind_down(cancel))
        if wait:
            try:
                self._finished.wait()
            except BaseException:
                self.abort()
                raise
            if self._owns_pool:
                self.pool.stop(wait=True)

    def abort(self) -> None:
        """Stop running calls too."""
        READERS.release()
        self._closed = True
        if self._owns_pool:
            self.pool.stop(wait=True)
        else:
            self.pool.ask(self._kill_all, False)
            self.close(wait=False, cancel=True)

    def _kill_all(self, answer: Callable[[bool], None]) -> None:
        for source in self._current_sources():
            source.cancel(kill=True)
        answer(True)

    def _current_sources(self) -> list[CallSource]:
        with LOCK:
            return list(self.sources)

    def _wind_down(self, cancel: bool) -> None:
        for source in self._current_sources() if cancel else ():
            source.cancel(kill=False)
        if any(source.busy for source in self._current_sources()):
            self.pool.master.after_next_change(lambda: self._wind_down(False))
        elif self._owns_pool:
            self.pool.stop(wait=False)
        else:
            self._finish()

    def _finish(self) -> None:
        self._closed = True
        for source in self._current_sources():
            source.abandon(self.pool.error)
        self.pool.at_end.discard(self._finish)
        _clients.discard(self)
        self._finished.set()


_clients: set[Client] = set()


@atexit.register
def _close_all() -> None:
    """As the standard executors do, finish what was submitted; but not after an uncaught exception."""
    close_clients(failed=hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def close_clients(*, failed: bool) -> None:
    # Those that wait come first: they may be sharing another's pool.
    for client in sorted(_clients, key=lambda client: not client.waits_at_exit):
        if client.waits_at_exit and not failed:
            client.close(wait=True)
        else:
            client.abort()


def _disown_all() -> None:
    """A forked child has the pool's objects but not its thread, so a call would wait for ever."""
    for client in _clients:
        client._closed = True
        client.pool.error = RuntimeError("this pool belongs to the parent process: make another after a fork")
    _clients.clear()
    LOCK._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_disown_all)
