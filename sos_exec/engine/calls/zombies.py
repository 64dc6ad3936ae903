"""Reaping the background processes that a worker has adopted from its tasks."""

from __future__ import annotations

import gc
import os
import time

from sos_exec.engine.ignoring import ignoring

_INTERVAL = 1.0
_TOLERATED = 64  # a task may be about to wait for a child of its own, so this is done seldom


class Reaper:
    def __init__(self) -> None:
        self._due = time.monotonic() + _INTERVAL

    def now_and_then(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _INTERVAL
        try:
            if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return
        except ChildProcessError:
            return
        import psutil

        children = {child.pid for child in psutil.Process().children()}
        if len(children) > _TOLERATED:
            # subprocess and multiprocessing both call their handle Popen, and need its status.
            owned = {getattr(each, "pid", 0) for each in gc.get_objects() if type(each).__name__ == "Popen"}
            for pid in children - owned:
                with ignoring(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
