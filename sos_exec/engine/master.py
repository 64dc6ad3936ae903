"""The master: carries the scheduler's instructions to the agents, and their news to the sources."""

from __future__ import annotations

import contextlib
import functools
import marshal
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.core.errors import InputError
from sos_exec.core.lanes import Batch, Lane
from sos_exec.core.resources import Capacity, Resources
from sos_exec.core.scheduler import Ending, Instruction, Recall, Scheduler, Steal
from sos_exec.engine.blobs import Blob
from sos_exec.engine.loop import Loop
from sos_exec.engine.pool_hosts import Observer, PoolHosts
from sos_exec.engine.rank_memory import MarkedBatches
from sos_exec.engine.settings import Settings
from sos_exec.engine.source import Failure, Source
from sos_exec.hosts.host import Host

if TYPE_CHECKING:
    from sos_exec.engine.channel import Message

__all__ = ["Master", "Observer"]

_PATIENCE = 0.03  # on top of twice the time a batch should take
_ERRAND_SLOTS = 4


class Master:
    """Entering starts the agents and returns at once; leaving stops everything everywhere.

    All of it runs on one thread, in `loop.run_until`, which raises HostError if the hosts fail.
    """

    def __init__(
        self,
        hosts: Sequence[Host],
        settings: Settings,
        observer: Observer | None = None,
        loop: Loop | None = None,
    ) -> None:
        self.loop = loop or Loop()
        self.scheduler = Scheduler()
        self.observer = observer or Observer()
        self.hosts = PoolHosts(self, hosts, settings)
        # By the first word of an agent's message; each takes the blobs and the other words.
        self.handlers: dict[str, Callable[..., None]] = {
            "done": self._on_done,
            "failed": self._on_failed,
            "output": self._on_output,
            "returned": self._on_returned,
            "died": self._on_died,
        }
        self.after_deaths: Callable[[], None] = lambda: None
        self._marked = MarkedBatches(self)
        self._owns_loop = loop is None
        self._settings = settings
        self._errands: Master | None = None
        self._checked: set[Resources] = set()
        self._moved: dict[int, Lane] = {}
        self._after_recall: dict[int, list[Callable[[], None]]] = {}
        self._after_change: list[Callable[[], None]] = []
        self._dispatch_due = self._closed = False

    def __enter__(self) -> Master:
        try:
            self.hosts.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with contextlib.ExitStack() as stack:
                if self._owns_loop:
                    stack.callback(self.loop.close)
                if self._errands:
                    stack.callback(self._errands.close)
                self.hosts.close()

    @property
    def unfinished(self) -> int:
        return self.scheduler.unfinished + (self._errands.unfinished if self._errands else 0)

    @property
    def all_started(self) -> bool:
        return self.hosts.all_started

    @property
    def capacities(self) -> dict[str, Capacity]:
        return {name: space.capacity for name, space in self.scheduler.cluster.spaces.items()}

    @property
    def keeper_pid(self) -> int | None:
        """While this process lives, tasks of the run may be running on this host."""
        return self.hosts.keeper_pid

    def add(self, source: Source, count: int) -> None:
        """The source's next `count` tasks may run."""
        master = self._master_of(source)
        if master is self and self.all_started and source.series.resources not in self._checked:
            self.check_fit(source.series.resources)
        master.scheduler.add(source.series, count)
        master.wake()

    def cancel(self, source: Source, kill: bool = False) -> None:
        """Drop the source's tasks that have not started, with no callback; with `kill`, stop the others."""
        master = self._master_of(source)
        master.scheduler.cancel(source.series)
        batches = master.batches_of(source)
        for lane in {batch.lane.id: batch.lane for batch in batches}.values():
            master.recall(lane)
        for batch in batches if kill else ():
            master.stop(batch, None, "killed")
        master.wake()

    def batches_of(self, source: Source) -> list[Batch]:
        series = source.series
        if series.unfinished == series.ready:
            return []
        return [batch for batch in self.scheduler.batches.values() if batch.series is series]

    def recall(self, lane: Lane, then: Callable[[], None] | None = None) -> None:
        """Take back all that the lane has not started. `then` is called before any is sent out again."""
        if then:
            self._after_recall.setdefault(lane.id, []).append(then)
        self.hosts.send(lane.host, ("recall", lane.id, False))

    def stop(self, batch: Batch, index: int | None, cause: str) -> None:
        offset = None if index is None else index - batch.origin
        self.hosts.send(batch.lane.host, ("stop", batch.lane.id, batch.id, offset, cause))

    def check_fit(self, resources: Resources) -> None:
        """Raise InputError if these hosts can never give a task so much. Needs `all_started`."""
        if resources not in self._checked:
            if problem := self.hosts.misfit(resources):
                raise InputError(problem)
            self._checked.add(resources)

    def waiting_reason(self, source: Source) -> str:
        return f"waiting for {self.hosts.awaited(source.series.resources)}"

    def received(self, message: Message, blobs: Sequence[Blob]) -> None:
        if not self._closed or message[0] == "printed":
            self.handlers[message[0]](blobs, *message[1:])
            self.wake()

    def after_next_change(self, callback: Callable[[], None]) -> None:
        self._after_change.append(callback)

    def hosts_complete(self) -> None:
        for need in list(self.scheduler.shapes):
            try:
                self.check_fit(need)
            except InputError as error:
                for series in list(self.scheduler.shapes[need].series):
                    series.owner.refused(error)

    def host_lost(self, name: str) -> None:
        endings, stranded = self.scheduler.host_lost(name)
        for lane in stranded:
            for batch in (*lane.batches, *lane.parked.values()):
                self.stop(batch, None, "lost")
        self._report(endings, Failure("lost", name))
        self.after_deaths()

    def wake(self) -> None:
        """Dispatch once the events at hand are dealt with."""
        if not self._dispatch_due:
            self._dispatch_due = True
            self.loop.defer(self._dispatch)

    def _master_of(self, source: Source) -> Master:
        if not source.on_master:
            return self
        if self._errands is None:
            here = self.hosts.own_host._replace(slots=_ERRAND_SLOTS)
            self._errands = Master([here], self._settings._replace(allocation=None), loop=self.loop)
            self._errands.hosts.start()
        return self._errands

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if self._closed:
            return
        if instructions := self.scheduler.dispatch(time.monotonic()):
            self._carry_out(instructions)
        while self._moved:
            self._announce(self._moved.pop(next(iter(self._moved))))
        if self._marked.hosts:
            self._marked.forget_ended()
        while self._after_change:
            self.loop.defer(self._after_change.pop())

    def _carry_out(self, instructions: list[Instruction]) -> None:
        batches = [instruction for instruction in instructions if isinstance(instruction, Batch)]
        # Contents first: a source that cancels meanwhile must not find a batch that was never sent.
        for batch, (payload, needs) in [(batch, batch.series.owner.payload(batch)) for batch in batches]:
            self._send_batch(batch, payload, needs)
        for instruction in instructions[len(batches) :]:
            lane = instruction.lane
            if isinstance(instruction, Recall):
                self.hosts.send(lane.host, ("recall", lane.id, True))
            else:
                self.hosts.send(lane.host, ("steal" if isinstance(instruction, Steal) else "retire", lane.id))

    def _send_batch(self, batch: Batch, payload: Any, needs: Sequence[Any]) -> None:
        lane, series = batch.lane, batch.series
        link = self.hosts.links[lane.host]
        for stored in needs:
            if link not in stored.releases:
                link(("store", stored.id), [stored.blob])
                forget = functools.partial(self.hosts.send_if_linked, lane.host, link, ("forget", stored.id))
                stored.releases[link] = functools.partial(self.loop.call_threadsafe, forget)
        count, placement = batch.stop - batch.start, lane.placement
        patience = _PATIENCE + 2 * (series.seconds or 0) * (count if series.calls else 1)
        terms = (batch.id, count, lane.solitary, series.policy.timeout, series.resources.memory, patience)
        first = placement[0]
        several = "".join(f"{s.host}:{s.cores}\n" for s in placement) if len(placement) > 1 else None
        has_ranks = not series.calls and (several or first.ranks > 1)
        mark = self._marked.mark(batch) if first.memory and has_ranks else None
        grant = (batch.history.attempt, first.cores, first.cores // first.ranks, first.gpus, several, mark)
        values = [stored.id for stored in needs]
        link(("run", lane.id, not lane.used, series.calls, terms, values, (grant, payload)), ())
        lane.used = True
        self._moved[lane.id] = lane

    def _announce(self, lane: Lane) -> None:
        if lane.batches and lane.announced != (head := (lane.batches[0].id, lane.batches[0].start)):
            lane.announced = head
            lane.batches[0].series.owner.note_start(lane.batches[0])

    def _on_done(
        self, blobs: Sequence[Blob], id: int, skip: int, seconds: float | None, results: Any
    ) -> None:
        batch = self.scheduler.batches[id]
        if batch.series.calls:
            results = marshal.loads(results)
            del results[:skip]
        start = batch.start
        self._announce(lane := batch.lane)
        self.scheduler.succeeded(batch, len(results), seconds)
        if lane.batches:
            self._moved[lane.id] = lane
        batch.series.owner.take_results(batch, start, results, blobs)

    def _on_failed(self, blobs: Sequence[Blob], id: int, cause: str, seconds: float, account: Any) -> None:
        batch = self.scheduler.batches[id]
        self._announce(batch.lane)
        self._moved[batch.lane.id] = batch.lane
        self._report([self.scheduler.failed(batch, cause, seconds)], Failure(cause, batch.lane.host, account))

    def _on_output(self, blobs: Sequence[Blob], id: int, stream: int, data: bytes) -> None:
        batch = self.scheduler.batches[id]
        self._announce(batch.lane)
        batch.series.owner.take_output(batch, stream, data)

    def _on_returned(self, blobs: Sequence[Blob], lane: int, counts: list[tuple[int, int]]) -> None:
        self.scheduler.answered(lane)
        for id, count in counts:
            self.scheduler.returned(self.scheduler.batches[id], count)
        for then in self._after_recall.pop(lane, ()):
            then()

    def _on_died(self, blobs: Sequence[Blob], id: int, culprit: int | None, cause: str, status: int) -> None:
        if lane := self.scheduler.lanes.by_id.get(id):  # else it was retired
            self._announce(lane)
            endings = self.scheduler.worker_died(lane, self.scheduler.batches.get(culprit or 0), cause)
            self._report(endings, Failure(cause, lane.host, status))
            self.after_deaths()

    def _report(self, endings: list[Ending], failure: Failure) -> None:
        for batch, index, final in endings:
            batch.series.owner.take_failure(batch, index, failure, final)
        for lane in [lane for lane in self._after_recall if lane not in self.scheduler.lanes.by_id]:
            for then in self._after_recall.pop(lane):
                then()
