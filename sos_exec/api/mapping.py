"""One `map`. Its items have no futures: they are scheduled, and come back, as ranges."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.api.call_source import CallSource
from sos_exec.api.future import LOCK, Mailbox
from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.blobs import Blob
from sos_exec.engine.calls import packing
from sos_exec.engine.calls.family import BATCH_BYTES
from sos_exec.engine.calls.snapshots import Packer, snapshot_function
from sos_exec.engine.source import Failure, Stored

if TYPE_CHECKING:
    from sos_exec.api.client import Client

_FIRST_CHUNK, _LARGEST_CHUNK = 16, 1 << 16  # work starts while the rest is being packed
_TINY_SECONDS = 1e-5


class Mapping(CallSource):
    def __init__(
        self,
        client: Client,
        resources: Resources,
        policy: Policy,
        function: Any,
        iterables: Sequence[Iterable[Any]],
        buffersize: int | None,
    ) -> None:
        super().__init__(client, resources, policy, "map")
        self._function = snapshot_function(function)
        self._spread = len(iterables) != 1
        self._arrivals = Mailbox()
        # The master's thread.
        self._items: list[Any] | range = []
        self._dropped = 0  # items no longer held, from the front
        self._plain = True
        self._cancelled = False
        self._needs: dict[int, list[Stored]] = {}
        # The caller's thread.
        self._packer = Packer()
        self._input: Iterator[Any] | None = None
        self._buffersize = buffersize
        self._fed = self._consumed = 0
        self._may_look_ahead = False  # reading on cannot change the items already read
        self._input_error: Exception | None = None
        if buffersize:  # several batches must fit in the buffer, or workers would wait for the consumer
            self.series.largest_batch = max(
                1, min(self.series.largest_batch, buffersize // (3 * self.pool.size))
            )
        if not self._spread and type(iterables[0]) is range and not buffersize:
            self._start(lambda: self._post(iterables[0], True, {}, 0))  # type: ignore[arg-type]
            return
        if not buffersize and all(type(each) in (list, tuple, range) for each in iterables):
            self._may_look_ahead = True
        self._input = zip(*iterables, strict=False) if self._spread else iter(iterables[0])
        self._start(self._feed)

    def _start(self, feed: Callable[[], None]) -> None:
        try:
            feed()
        except BaseException:
            self._give_up(kill=False)
            raise

    @property
    def busy(self) -> bool:
        return bool(self.series.unfinished or (self.series.size < self._fed and not self._cancelled))

    @property
    def total(self) -> int | None:
        return None if self._input else self._fed

    def results(self, timeout: float | None, *, ordered: bool = True) -> Iterator[Any]:
        return self._results(None if timeout is None else time.monotonic() + timeout, ordered)

    def payload(self, batch: Batch) -> tuple[Any, Sequence[Stored]]:
        items: Any = self._items[batch.start - self._dropped : batch.stop - self._dropped]
        if type(items) is range:
            items = (items.start, items.stop, items.step)
        needs = list(self._function.needs)
        if self._needs:
            needs += [
                stored for index in range(batch.start, batch.stop) for stored in self._needs.get(index, ())
            ]
        tiny = (self.series.seconds or 1) < _TINY_SECONDS
        return (
            self.label,
            batch.start,
            tiny,
            True,
            (self._function.wire, self._spread, self._plain),
            items,
        ), needs

    def take_results(self, batch: Batch, start: int, results: list[Any], blobs: Sequence[Blob]) -> None:
        self._arrivals.put((start, results, blobs))
        self._ended(start, len(results))

    def take_failure(self, batch: Batch, index: int, failure: Failure, final: bool) -> None:
        if final:
            self._arrivals.put((index, failure, ()))
            self._ended(index, 1)

    def cancel(self, *, kill: bool) -> None:
        self._cancelled = True
        super().cancel(kill=kill)
        self._release_if_idle()

    def abandon(self, error: BaseException | None) -> None:
        self._arrivals.put((None, error or concurrent.futures.CancelledError(), ()))

    def _ended(self, start: int, count: int) -> None:
        for index in range(start, start + count) if self._needs else ():
            self._needs.pop(index, None)
        self._release_if_idle()

    def _release_if_idle(self) -> None:
        with LOCK:
            if not self.busy:
                self.client.sources.discard(self)
                self._items, self._dropped, self._needs = [], self.series.size, {}
                if self._cancelled:
                    self.abandon(None)

    def _feed(self) -> None:
        chunk_size = _FIRST_CHUNK if not self._fed else _LARGEST_CHUNK
        while self._input:
            room = self._consumed + self._buffersize - self._fed if self._buffersize else chunk_size
            if room <= 0:
                return
            wanted, chunk_size = min(room, chunk_size), min(4 * chunk_size, _LARGEST_CHUNK)
            self._feed_chunk(self._input, wanted)

    def _feed_chunk(self, source: Iterator[Any], wanted: int) -> None:
        chunk: list[Any] = []
        needs: dict[int, list[Stored]] = {}
        packer, plain = self._packer, True
        packer.size = 0
        items: Iterable[Any] = itertools.islice(source, wanted)
        if self._may_look_ahead:
            items = ahead = list(items)
            if packing.are_numbers(ahead):
                chunk, items = ahead, ()
        try:
            # Each item is packed as it comes: a generator may yield one buffer again and again.
            for item in items:
                if type(item) in packing.NUMBERS or packing.is_plain(item):
                    chunk.append(item)
                    continue
                plain = False
                try:
                    chunk.append(packer.pack(item))
                except Exception as error:
                    chunk.append(packer.pack(_Unpicklable(error)))
                if packer.needs:
                    needs[self._fed + len(chunk) - 1], packer.needs = packer.needs, []
        except Exception as error:
            if not self._buffersize:
                raise
            self._input_error = error  # raised once the results before it have been yielded
        if len(chunk) < wanted:
            self._input = None
        if chunk:
            weight = packer.size + len(needs) * BATCH_BYTES // 32 + packing.rough_size(chunk)
            self._post(chunk, plain, needs, weight // len(chunk))

    def _post(self, items: list[Any] | range, plain: bool, needs: dict[int, list[Stored]], size: int) -> None:
        with LOCK:
            self.client.check_open()
            self._fed += len(items)
            self.client.sources.add(self)
        self.pool.post(functools.partial(self._admit, items, plain, needs, size))

    def _admit(
        self, items: list[Any] | range, plain: bool, needs: dict[int, list[Stored]], size: int
    ) -> None:
        if isinstance(self._items, list) and isinstance(items, list):
            spent = self._consumed - self._dropped
            if self._buffersize and spent > len(self._items) // 2:
                del self._items[:spent]
                self._dropped += spent
            self._items += items
        else:
            self._items = items
        self._plain &= plain
        self._needs.update(needs)
        self.series.largest_batch = max(1, min(self.series.largest_batch, BATCH_BYTES // (size + 1)))
        if not self._cancelled:
            self.pool.master.add(self, len(items))
        self._release_if_idle()

    def _results(self, deadline: float | None, ordered: bool) -> Iterator[Any]:
        early: dict[int | None, tuple[Any, Sequence[Blob]]] = {}
        interrupted = False
        try:
            while self._consumed < self._fed:
                while not (self._consumed in early if ordered else early.keys() - {None}):
                    if None in early:
                        raise early[None][0]
                    arrival = self._arrivals.take(deadline and deadline - time.monotonic())
                    if arrival is None:
                        raise concurrent.futures.TimeoutError
                    early[arrival[0]] = arrival[1:]
                results, blobs = early.pop(self._consumed if ordered else next(iter(early)))
                if isinstance(results, Failure):
                    from sos_exec.engine.calls.errors import rebuild

                    raise rebuild(*results)
                if list in map(type, results):
                    yield from map(packing.unpack, results, itertools.repeat(blobs))
                else:
                    yield from results
                self._consumed += len(results)
                del results, blobs
                self._feed()
            if self._input_error:
                raise self._input_error
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            if self._consumed < self._fed:
                self._give_up(kill=interrupted)

    def _give_up(self, *, kill: bool) -> None:
        self.pool.post(lambda: self.cancel(kill=kill))


class _Unpicklable:
    """Stands for an item that cannot travel, and fails its call with the reason."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return packing.throw, (self._error,)
