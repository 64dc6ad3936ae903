"""Holds MPI ranks to their task's memory on every host.

A launcher's daemons start the ranks, so they are no worker's descendants. They do inherit the task's
environment, and each of its hosts' agents finds them by a mark there.
"""

from __future__ import annotations

import os
import time

from sos_exec.engine.ignoring import ignoring

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.core.lanes import Batch
    from sos_exec.engine.channel import Send
    from sos_exec.engine.loop import Loop
    from sos_exec.engine.master import Master

_LOOK_EVERY = 0.25


class MarkedBatches:
    """The master's side."""

    def __init__(self, master: Master) -> None:
        self._master = master
        self.hosts: dict[int, list[str]] = {}  # by batch
        master.handlers["overdrawn"] = self._on_overdrawn

    def mark(self, batch: Batch) -> str:
        mark = os.urandom(8).hex()
        self.hosts[batch.id] = [share.host for share in batch.lane.placement]
        for share in batch.lane.placement:
            self._master.hosts.send(share.host, ("watch", batch.id, mark, share.memory))
        return mark

    def forget_ended(self) -> None:
        for id in [id for id in self.hosts if id not in self._master.scheduler.batches]:
            for host in self.hosts.pop(id):
                self._master.hosts.send(host, ("watch", id, None, 0))

    def _on_overdrawn(self, blobs: object, id: int) -> None:
        if batch := self._master.scheduler.batches.get(id):
            self._master.stop(batch, None, "memory")


class RankWatch:
    """An agent's side."""

    def __init__(self, loop: Loop, send: Send) -> None:
        self._loop, self._send = loop, send
        self._limits: dict[int, tuple[str, int]] = {}  # by batch: its mark and its bytes
        self._due = False

    def watch(self, batch: int, mark: str | None, limit: int) -> None:
        """With no mark, stop watching."""
        if mark is None:
            self._limits.pop(batch, None)
            return
        self._limits[batch] = mark, limit
        if not self._due:
            self._due = True
            self._loop.call_later(_LOOK_EVERY, self._look)

    def close(self) -> None:
        self._limits.clear()

    def _look(self) -> None:
        import psutil

        from sos_exec.engine.processes import use_more_than

        began = time.monotonic()
        marked: dict[str, list[psutil.Process]] = {}
        for pid in psutil.pids() if self._limits else ():
            with ignoring(psutil.Error):
                process = psutil.Process(pid)
                marked.setdefault(process.environ().get("SOS_EXEC_RANKS_OF", ""), []).append(process)
        for batch, (mark, limit) in list(self._limits.items()):
            if use_more_than(marked.get(mark, ()), limit):
                self._send(("overdrawn", batch), ())
        self._due = bool(self._limits)
        if self._due:  # at most a twentieth of a core
            self._loop.call_later(max(_LOOK_EVERY, 20 * (time.monotonic() - began)), self._look)
