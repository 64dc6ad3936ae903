"""Calls submitted one by one. Those that arrive while the master is busy travel together."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.api.call_source import CallSource
from sos_exec.api.future import CANCELLED_AND_NOTIFIED, FINISHED, LOCK, PENDING, READERS, RUNNING, Future
from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.blobs import Blob
from sos_exec.engine.calls.family import BATCH_BYTES
from sos_exec.engine.calls.packing import is_plain, unpack
from sos_exec.engine.calls.snapshots import Packer, snapshot_function
from sos_exec.engine.source import Failure, Stored

if TYPE_CHECKING:
    from sos_exec.api.client import Client

_LARGEST_BATCH = 2048
_NOTHING = (([pickle.dumps(int)], True), ())  # runs in place of a cancelled call, so that ranges stay whole


class Submissions(CallSource):
    def __init__(self, client: Client, resources: Resources, policy: Policy) -> None:
        super().__init__(client, resources, policy, "call")
        self.series.largest_batch = _LARGEST_BATCH
        self._incoming: list[Future[Any]] = []
        self._futures: dict[int, Future[Any]] = {}
        self._heaviest = 0  # bytes, among the incoming

    @property
    def busy(self) -> bool:
        return bool(self.series.unfinished or self._incoming)

    def submit(
        self, future: Future[Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """On the caller's thread."""
        future._source = self
        try:
            snapshot = snapshot_function(function)
            size, needs = snapshot.size, snapshot.needs
            if not kwargs and is_plain(args):
                future._call = (snapshot.wire, args)
            else:
                packer = Packer()
                future._call = (snapshot.wire, packer.pack((args, kwargs)))
                size, needs = size + packer.size, (*needs, *packer.needs)
        except Exception as error:
            with LOCK:
                self.client.check_open()
                future._end(FINISHED, error)
            return
        if needs:
            future._needs, size = needs, size + BATCH_BYTES // 32
        try:
            with LOCK:
                self.client.check_open()
                first = not self._incoming
                if first:
                    self.client.sources.add(self)
                if size > self._heaviest:
                    self._heaviest = size
                self._incoming.append(future)
            if first:
                self.pool.post(self._admit)
        except BaseException:  # Ctrl-C: later calls count on the master having been told
            self.pool.post(self._admit)
            raise

    def withdraw(self, future: Future[Any], *, kill: bool) -> None:
        """On the caller's thread: take the call back from its worker, or stop it there."""
        master = self.pool.master

        def batch_of() -> Batch | None:
            return next((b for b in master.batches_of(self) if b.start <= future._index < b.stop), None)

        def decide(answer: Callable[[bool], None]) -> None:
            batch = batch_of()
            with LOCK:
                if batch is None and (kill or future._state is PENDING):
                    future._end(CANCELLED_AND_NOTIFIED)
                elif batch and kill and future._call:
                    future._killed, future._call = True, _NOTHING  # also if it is being sent out again
            if batch and kill:
                master.stop(batch, future._index, "killed")
            answer(True)

        def recall(answer: Callable[[bool], None]) -> None:
            if batch := batch_of():
                master.recall(batch.lane, lambda: decide(answer))
            else:
                decide(answer)

        self.pool.ask(recall, False)

    def payload(self, batch: Batch) -> tuple[Any, Sequence[Stored]]:
        calls: list[Any] = []
        needs: list[Stored] = []
        with LOCK:
            for index in range(batch.start, batch.stop):
                future = self._futures[index]
                future._index = index
                calls.append(future._call or _NOTHING)
                needs += future._needs
        return (self.label, batch.start, False, True, None, calls), needs

    def note_start(self, batch: Batch) -> None:
        future = self._futures[batch.start]
        with LOCK:
            if future._state is PENDING:
                future._state = RUNNING

    def take_results(self, batch: Batch, start: int, results: list[Any], blobs: Sequence[Blob]) -> None:
        futures = list(map(self._futures.pop, range(start, start + len(results))))
        errors: list[tuple[Future[Any], BaseException]] = []
        for at, future in enumerate(futures):  # outside the lock: unpickling runs the user's code
            if future._killed:
                errors.append((future, _exception(Failure("killed", batch.lane.host))))
            elif type(results[at]) is list:
                try:
                    results[at] = unpack(results[at], blobs)
                except BaseException as error:
                    errors.append((future, error))
        with LOCK:
            if READERS.holds:
                READERS.wait_out()
            for future, failure in errors:
                future._end(FINISHED, failure)
            for future, result in zip(futures, results, strict=True):
                if future._call:
                    future._result, future._call = result, None
                    future._state = FINISHED
                    if future._needs:
                        future._needs = ()
                    if future._heard:
                        future._tell()

    def take_failure(self, batch: Batch, index: int, failure: Failure, final: bool) -> None:
        if final:
            future, error = self._futures.pop(index), _exception(failure)
            with LOCK:
                future._end(FINISHED, error)

    def cancel(self, *, kill: bool) -> None:
        self._admit()
        master = self.pool.master
        super().cancel(kill=kill)

        def cancel_those_at_home() -> None:
            away = {index for batch in master.batches_of(self) for index in range(batch.start, batch.stop)}
            with LOCK:
                for index in [index for index in self._futures if index not in away]:
                    self._futures.pop(index)._end(CANCELLED_AND_NOTIFIED)

        cancel_those_at_home()
        for batch in master.batches_of(self):
            master.recall(batch.lane, cancel_those_at_home)

    def abandon(self, error: BaseException | None) -> None:
        with LOCK:
            for future in (*self._futures.values(), *self._incoming):
                if error or future._state is RUNNING:
                    future._end(FINISHED, error or _exception(Failure("killed", "its host")))
                else:
                    future._end(CANCELLED_AND_NOTIFIED)
            self._futures.clear()
            self._incoming.clear()

    def _admit(self) -> None:
        with LOCK:
            incoming, self._incoming = self._incoming, []
            heaviest, self._heaviest = self._heaviest, 0
        series = self.series
        limit = series.largest_batch if series.ready else _LARGEST_BATCH
        series.largest_batch = max(1, min(limit, BATCH_BYTES // (heaviest + 1)))
        self._futures.update(enumerate(incoming, series.size))
        self.pool.master.add(self, len(incoming))


def _exception(failure: Failure) -> BaseException:
    from sos_exec.engine.calls.errors import rebuild

    return rebuild(*failure)
