"""The master's part in nested calls and constants."""

from __future__ import annotations

import marshal
import pickle
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

from sos_exec.core.lanes import Batch, Lane
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.blobs import Blob
from sos_exec.engine.calls.packing import throw
from sos_exec.engine.master import Master
from sos_exec.engine.source import Failure, Source, Stored

BATCH_BYTES = 1 << 20
Records = list[tuple[bytes, list[bytes]]]  # functions, each with its calls


class Children(Source):
    """The calls taken from one worker. Their results go back to it, and if it dies they are dropped."""

    def __init__(self, master: Master, parent: Lane) -> None:
        super().__init__(Resources(), Policy(), calls=True)
        self.series.urgent = True
        self.parent = parent
        self._master = master
        self._calls: dict[int, tuple[int, Any]] = {}

    def extend(self, records: Records) -> None:
        taken = []
        for marshalled, calls in records:
            function = marshal.loads(marshalled)  # one object, so a batch's message holds it once
            taken += [(child, (function, arguments)) for child, arguments in map(marshal.loads, calls)]
        largest = max(len(call) for _, calls in records for call in calls)
        share = sum(len(function) for function, _ in records) // len(taken)
        self._calls.update(enumerate(taken, self.series.size))
        self.series.largest_batch = max(1, BATCH_BYTES // (largest + share))
        self._master.add(self, len(taken))

    def disown(self, children: set[int]) -> None:
        """Their parent has failed, so those that have not started fail in place of running."""
        cancel = (([pickle.dumps(throw)], True), [pickle.dumps(((CancelledError(),), {}))])
        self._calls = {at: (id, cancel if id in children else call) for at, (id, call) in self._calls.items()}
        for batch in self._master.batches_of(self):
            self._master.recall(batch.lane)

    def payload(self, batch: Batch) -> tuple[Any, Sequence[Stored]]:
        calls = [self._calls[index][1] for index in range(batch.start, batch.stop)]
        return (f"nested{self.parent.id}", batch.start, False, False, None, calls), ()

    def take_results(self, batch: Batch, start: int, results: list[Any], blobs: Sequence[Blob]) -> None:
        self._settle(start, None, results, blobs)

    def take_failure(self, batch: Batch, index: int, failure: Failure, final: bool) -> None:
        if final:
            self._settle(index, tuple(failure), [None], ())

    def _settle(self, start: int, failure: Any, results: list[Any], blobs: Sequence[Blob]) -> None:
        children = [self._calls.pop(index)[0] for index in range(start, start + len(results))]
        message = ("settle", children, failure, results)
        self._master.hosts.send(self.parent.host, ("deliver", self.parent.id, message), blobs)


class Families:
    """Adds to a master the messages that only workers of calls send."""

    def __init__(self, master: Master) -> None:
        self.constants: dict[str, tuple[Any, Sequence[Blob]]] = {}
        self._master = master
        self._scheduler = master.scheduler
        self._children: dict[int, Children] = {}
        master.handlers.update(
            parked=lambda _, id: self._scheduler.parked(self._scheduler.batches[id]),
            resumed=lambda _, id: self._scheduler.resumed(self._scheduler.batches[id]),
            offer=self._on_offer,
            stolen=self._on_stolen,
            constant=self._on_constant,
            disown=self._on_disown,
        )
        master.after_deaths = self._drop_orphans

    def publish(self, name: str, packed: Any, blobs: Sequence[Blob]) -> bool:
        if name in self.constants:
            return False
        self.constants[name] = (packed, blobs)
        self._master.hosts.tell_every_worker(("constant", name, packed), blobs)
        return True

    def _on_offer(self, blobs: Sequence[Blob], id: int) -> None:
        if lane := self._scheduler.lanes.by_id.get(id):
            self._scheduler.offered(lane)

    def _on_stolen(self, blobs: Sequence[Blob], id: int, records: Records, more: bool) -> None:
        self._scheduler.answered(id)
        lane = self._scheduler.lanes.by_id.get(id)
        if lane and records:
            if id not in self._children:
                self._children[id] = Children(self._master, lane)
            self._children[id].extend(records)
        if lane and more:
            self._scheduler.offered(lane)

    def _on_disown(self, blobs: Sequence[Blob], id: int, children: list[int]) -> None:
        if id in self._children:
            self._children[id].disown(set(children))

    def _on_constant(self, blobs: Sequence[Blob], id: int, name: str, packed: Any) -> None:
        if lane := self._scheduler.lanes.by_id.get(id):
            self._master.hosts.send(
                lane.host, ("deliver", id, ("verdict", self.publish(name, packed, blobs)))
            )

    def _drop_orphans(self) -> None:
        for id in [id for id in self._children if id not in self._scheduler.lanes.by_id]:
            self._master.cancel(self._children.pop(id), kill=True)
