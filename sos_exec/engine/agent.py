"""The agent: owns one host's workers, and runs no user code.

On the master's own host it shares the master's loop, so that tasks there pay for no extra hop.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import resource
import select
import time

from sos_exec import __version__
from sos_exec.core.errors import HostError
from sos_exec.engine.blobs import DESCRIPTOR_BUDGET, Blob
from sos_exec.engine.channel import LoopChannel
from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.keeper import Keeper
from sos_exec.engine.loop import Loop
from sos_exec.engine.rank_memory import RankWatch
from sos_exec.engine.worker_handle import Sent, WorkerHandle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from sos_exec.engine.channel import Message, Send

_START_LIMIT = 300.0  # prologs that load modules from a busy file system can take minutes
_MEMORY_CHECK = 0.05
_DESCRIPTORS_PER_WORKER = 8  # four, and four more while it starts


class Agent:
    def __init__(
        self,
        loop: Loop,
        keeper: Keeper,
        *,
        send: Send,
        name: str,
        directory: str,
        environment: Mapping[str, str | None],
    ) -> None:
        self._loop, self._keeper, self._send, self._name = loop, keeper, send, name
        self._workers: dict[int, WorkerHandle] = {}
        self._stored: dict[int, Sequence[Blob]] = {}
        self._standing: list[tuple[Message, Sequence[Blob]]] = [
            (("host", name, directory, dict(environment)), ())
        ]
        self._ready = self._closing = self._paused = self._watching_memory = False
        self._ranks = RankWatch(loop, send)
        self._channel = LoopChannel(keeper.fd, loop, self._from_keeper, self._keeper_ended)
        self._start_timer = loop.call_later(_START_LIMIT, self._start_overdue)

    def receive(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        if not self._closing:
            getattr(self, "_on_" + message[0])(blobs, *message[1:])

    def expect_commands(self) -> None:
        """The keeper then imports their worker while the master is still loading them."""
        self._channel.send(("expect commands",))

    def pause(self) -> None:
        """Stop reading from the workers, which then wait: the master cannot take more for now."""
        self._listen(False)

    def resume(self) -> None:
        self._listen(True)

    def close(self, grace: float = 5.0) -> None:
        """Blocks until every task is gone."""
        if self._closing:
            return
        self._closing = True
        self._ranks.close()
        self._start_timer.cancel()
        workers = list(self._workers.values())
        busy = any(worker.busy for worker in workers)
        families = None
        if busy:  # in case the keeper is killed before it has stopped them
            from sos_exec.engine.processes import Families

            families = Families([worker.pid for worker in workers if worker.pid], grace)
        self._channel.send(("close", grace, busy))  # only now: a worker's death would hide its children
        for worker in workers:
            worker.channel.close()
        if not self._ready:
            self._signal_keeper(signal.SIGTERM)  # ends a prolog; a keeper that has begun ignores it
        deadline = time.monotonic() + 2 * grace + 10  # the keeper's own limits come sooner
        while self._channel.open and time.monotonic() < deadline:
            poll = select.poll()
            printers = [worker.printed for worker in workers if worker.printed]
            for fd in (self._channel.fd, *(fd for printed in printers for fd in printed.pipes)):
                poll.register(fd, select.POLLIN)
            poll.poll(1000)
            for printed in printers:
                printed.drain()
            self._channel.read_some()
        if self._channel.open:
            self._signal_keeper(signal.SIGKILL)
            self._channel.close()
        self._keeper.wait()
        if families:
            families.end()
        for worker in workers:
            worker.discard()
        self._workers.clear()
        self._stored.clear()
        self._standing.clear()

    def _on_run(
        self,
        blobs: Sequence[Blob],
        lane: int,
        new: bool,
        calls: bool,
        terms: tuple[Any, ...],
        needs: Sequence[int],
        work: tuple[Any, ...],
    ) -> None:
        worker = self._start_worker(lane, calls) if new else self._workers.get(lane)
        if worker is None:  # it has died, and the master will put this batch back when it hears
            return
        for value in needs:
            if value not in worker.stored:
                worker.stored.add(value)
                worker.channel.send(("store", value), self._stored[value])
        worker.run(sent := Sent(*terms), work)
        if sent.memory and not self._watching_memory:
            self._watching_memory = True
            self._loop.call_later(_MEMORY_CHECK, self._check_memory)

    def _on_recall(self, blobs: Sequence[Blob], lane: int, half: bool) -> None:
        if worker := self._workers.get(lane):
            worker.give_back(half=half)

    def _on_stop(self, blobs: Sequence[Blob], lane: int, batch: int, offset: int | None, cause: str) -> None:
        if worker := self._workers.get(lane):
            worker.stop(batch, offset, cause)

    def _on_watch(self, blobs: Sequence[Blob], batch: int, mark: str | None, limit: int) -> None:
        self._ranks.watch(batch, mark, limit)

    def _on_steal(self, blobs: Sequence[Blob], lane: int) -> None:
        if worker := self._workers.get(lane):
            worker.steal()

    def _on_retire(self, blobs: Sequence[Blob], lane: int) -> None:
        if worker := self._workers.get(lane):
            worker.channel.close()

    def _on_deliver(self, blobs: Sequence[Blob], lane: int, message: Message) -> None:
        if worker := self._workers.get(lane):
            worker.channel.send(message, blobs)

    def _on_standing(self, blobs: Sequence[Blob], message: Message) -> None:
        """For every worker, present and future."""
        self._standing.append((message, blobs))
        for worker in self._workers.values():
            worker.channel.send(message, blobs)

    def _on_store(self, blobs: Sequence[Blob], value: int) -> None:
        self._stored[value] = blobs

    def _on_forget(self, blobs: Sequence[Blob], value: int) -> None:
        del self._stored[value]
        for worker in self._workers.values():
            if value in worker.stored:
                worker.stored.remove(value)
                worker.channel.send(("forget", value))

    def _on_ping(self, blobs: Sequence[Blob], sent_at: float) -> None:
        self._send(("pong", sent_at), ())

    def _start_worker(self, lane: int, calls: bool) -> WorkerHandle:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < hard and (len(self._workers) + 1) * _DESCRIPTORS_PER_WORKER + DESCRIPTOR_BUDGET > soft // 2:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft * 2, hard), hard))
        try:
            worker = self._workers[lane] = WorkerHandle(
                lane, calls, self._loop, self._send, self._channel.send
            )
        except OSError as error:
            raise HostError(
                f"{self._name}: cannot start worker {len(self._workers) + 1}: {error.strerror}\n"
                "Use fewer slots there, or raise its limits (`ulimit -n`)."
            ) from None
        for message, blobs in self._standing:
            worker.channel.send(message, blobs)
        if self._paused:
            self._listen(False)
        return worker

    def _listen(self, wanted: bool) -> None:
        self._paused = not wanted
        for worker in self._workers.values():
            worker.listen(wanted)

    def _check_memory(self) -> None:
        from sos_exec.engine.processes import over_their_limits

        began = time.monotonic()
        running = [(worker, worker.running) for worker in self._workers.values() if worker.pid]
        limited = {worker.pid: (worker, sent) for worker, sent in running if sent and sent.memory}
        limits = {pid: (sent.memory, worker.calls) for pid, (worker, sent) in limited.items()}
        for pid in over_their_limits(limits):
            worker, sent = limited[pid]
            worker.stop(sent.id, None, "memory")
        self._watching_memory = any(worker.busy for worker in self._workers.values())
        if self._watching_memory:  # at most a twentieth of a core, however many processes the host has
            self._loop.call_later(max(_MEMORY_CHECK, 20 * (time.monotonic() - began)), self._check_memory)

    def _from_keeper(self, message: Message, blobs: Sequence[Blob]) -> None:
        if self._closing:
            return
        if message[0] == "forked":
            self._workers[message[1]].pid = message[2]
        elif message[0] == "exited":
            self._workers.pop(message[1]).exited(message[2])
        elif message[1] != __version__:
            raise HostError(
                f"{self._name}: its Python has sos-exec {message[1]}, not {__version__}\n"
                "Install the same version there, or name another interpreter with --python."
            )
        else:
            self._ready = True
            self._start_timer.cancel()
            self._send(("ready",), ())

    def _keeper_ended(self) -> None:
        if self._closing:
            return
        account = self._keeper.wait()
        if not self._ready:
            raise HostError(
                f"{self._name}: could not start workers: it exited{account}\n"
                "Mend the prolog if there is one, or name a Python that has sos-exec with --python."
            )
        from sos_exec.engine.processes import Families

        Families([worker.pid for worker in self._workers.values() if worker.pid], self._keeper.grace).end()
        raise HostError(f"{self._name}: the process that keeps its workers has ended{account}")

    def _start_overdue(self) -> None:
        raise HostError(f"{self._name}: the prolog has not finished after {_START_LIMIT:.0f} s")

    def _signal_keeper(self, number: int) -> None:
        with ignoring(ProcessLookupError):
            if self._keeper.pid:
                os.killpg(self._keeper.pid, number)
