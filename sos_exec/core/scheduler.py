"""The scheduler: events go in as method calls, and `dispatch` says what to do.

The rules
- A task is in one place: ready in its series, in a batch on a lane, parked on a lane, or ended.
- Series queue by resource shape, and shapes take turns. If the shape whose turn it is does not fit, hosts are
  earmarked for it, and the others may use only what is left. So wide tasks are not starved.
- Short tasks go out in batches, and a second batch is sent ahead, so that no worker waits for the master.
  Sizes follow measured times. A wrong guess is cheap, because what has not started can be taken back.
- A free slot with nothing ready takes work back from a loaded lane, or takes the children of a running task.
- When the very last task ends and was short, its lane rests with its slot, in case its series has another.
- A failure is charged to the task's retries. A lost host or worker is not, but only so many are forgiven.
"""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict, deque
from typing import NamedTuple

from sos_exec.core.lanes import Batch, Lane, Lanes
from sos_exec.core.placement import Cluster, Space
from sos_exec.core.resources import Resources
from sos_exec.core.series import FATAL_LOSSES, History, Series

BATCH_SECONDS = 0.02  # several of Python's 5 ms thread switches, which a busy main script imposes on us
LONGEST_BATCH_SECONDS = 0.2  # while much work is left: the master then takes next to nothing from the workers
SMALL_SECONDS = 0.001  # less work than this is not worth a message to move or split
SHORT_SECONDS = 0.05  # after a longer task, waiting for the master costs nothing noticeable
TURN_SECONDS = 1.0
BACKFILL_SHAPES = 32  # bounds the cost of a decision, however many shapes wait
GROWTH = 16  # a batch is at most this many times the tasks timed so far
ONE_SLOT = Resources()


class Recall(NamedTuple):
    """Take back half of what this lane has not started."""

    lane: Lane


class Steal(NamedTuple):
    """Take over some of the calls that this lane's tasks have submitted."""

    lane: Lane


class Retire(NamedTuple):
    lane: Lane


Instruction = Batch | Recall | Steal | Retire  # a batch is to be sent to its lane


class Ending(NamedTuple):
    """An attempt that ended without success."""

    batch: Batch
    task: int
    final: bool


class Shape:
    """The series that wait for the same resources."""

    __slots__ = ("need", "series", "tried_at")

    def __init__(self, need: Resources) -> None:
        self.need = need
        self.series: deque[Series] = deque()
        self.tried_at = 0  # the cluster's clock when it last found no room


class Scheduler:
    def __init__(self) -> None:
        self.cluster = Cluster()
        self.lanes = Lanes(self.cluster)
        self.batches: dict[int, Batch] = {}
        self.shapes: OrderedDict[Resources, Shape] = OrderedDict()  # the first has the turn
        self.unfinished = self.ended = 0
        self.resting: tuple[Lane, weakref.ref[Series]] | None = None  # its owner may hold gigabytes
        self._batch_ids = itertools.count(1)
        self._hungry: dict[Resources, OrderedDict[int, Lane]] = {}  # could take a batch ahead
        self._loaded: dict[Resources, OrderedDict[int, Lane]] = {}  # have work worth taking back
        self._offering: OrderedDict[int, Lane] = OrderedDict()  # have children to give away
        self._asked: set[int] = set()  # lanes that owe an answer to a Recall or a Steal
        self._leader: Shape | None = None
        self._turn_began = 0.0
        self._earmark_again = 0.0
        self._earmark_failed_at = 0  # by the cluster's clock

    def add(self, series: Series, count: int) -> None:
        if count and not series.ready:
            self._enqueue(series, first=series.urgent)
        series.grow(count)
        self.unfinished += count

    def cancel(self, series: Series) -> None:
        if series.ready:
            shape = self.shapes[series.resources]
            shape.series.remove(series)
            if not shape.series:
                del self.shapes[shape.need]
        self._end(series, series.cancel())

    def hosts_changed(self) -> None:
        for shape in self.shapes.values():
            shape.tried_at = 0
        self._leader = None

    def succeeded(self, batch: Batch, count: int, seconds_each: float | None) -> None:
        batch.series.timed(count, seconds_each)
        self._end(batch.series, count)
        batch.start += count
        if not self.unfinished and (seconds_each or 1) < SHORT_SECONDS and _is_ordinary(batch.lane):
            self.resting = batch.lane, weakref.ref(batch.series)
        self._review(batch, progressed=True)

    def failed(self, batch: Batch, cause: str, seconds: float) -> Ending:
        """The batch's first task has ended badly."""
        batch.series.timed(1, seconds)
        ending = self._charge(batch, cause)
        self._review(batch, progressed=True)
        return ending

    def returned(self, batch: Batch, count: int) -> None:
        """The batch's last tasks will not start."""
        batch.stop -= count
        self._requeue(batch.series, batch.stop, batch.stop + count, batch.history)
        self._review(batch, progressed=False)

    def answered(self, lane: int) -> None:
        self._asked.discard(lane)

    def offered(self, lane: Lane) -> None:
        self._offering[lane.id] = lane

    def parked(self, batch: Batch) -> None:
        batch.lane.batches.remove(batch)
        batch.lane.parked[batch.id] = batch
        self._review(batch, progressed=False)

    def resumed(self, batch: Batch) -> None:
        batch.lane.batches.insert(0, batch.lane.parked.pop(batch.id))
        self._review(batch, progressed=False)

    def worker_died(self, lane: Lane, culprit: Batch | None, cause: str) -> list[Ending]:
        endings = [self._charge(culprit, cause)] if culprit else []
        for batch in lane.batches:
            self._requeue(batch.series, batch.start, batch.stop, batch.history)
        for batch in lane.parked.values():
            again = batch.history._replace(attempt=batch.history.attempt + 1)
            self._requeue(batch.series, batch.start, batch.stop, again)
        self._close(lane)
        return endings

    def host_lost(self, name: str) -> tuple[list[Ending], list[Lane]]:
        """Returns the attempts known to be lost, and the lanes elsewhere whose tasks also used this host."""
        endings, stranded = [], []
        gone = self.cluster.spaces[name]
        self.cluster.remove(name)
        for lane in list(self.lanes.by_id.values()):
            if lane.host == name:
                endings += [
                    self._charge(batch, "lost") for batch in (*lane.batches[:1], *lane.parked.values())
                ]
                for batch in lane.batches:  # any of these may have started unheard
                    history = batch.history
                    losses = min(history.losses + 1, FATAL_LOSSES - 1)
                    again = history._replace(attempt=history.attempt + 1, losses=losses)
                    self._requeue(batch.series, batch.start, batch.stop, again)
                self._close(lane)
            elif (lane.batches or lane.parked) and gone in lane.spaces:
                stranded.append(lane)
        self.hosts_changed()
        return endings, stranded

    def dispatch(self, now: float) -> list[Instruction]:
        instructions: list[Instruction] = []
        if self.shapes and self.resting:
            self._end_rest(self.resting[0], self.resting[1](), instructions)
        if self.shapes:
            self._take_turns(now)
            self._fill_free_slots(now, instructions)
        if self.shapes:
            self._send_ahead(instructions)
        elif self._leader:
            self._leader = None
            self.cluster.clear_earmarks()
        if (self._loaded or self._offering) and self.cluster.free_cores:
            self._rebalance(instructions)
        while self.lanes.retired:
            lane = self.lanes.retired.pop()
            self._offering.pop(lane.id, None)
            self._asked.discard(lane.id)
            instructions.append(Retire(lane))
        return instructions

    def _end_rest(self, lane: Lane, series: Series | None, instructions: list[Instruction]) -> None:
        """Placing afresh is a fifth of the master's part in a round trip, and may choose a cold host."""
        self.resting = None
        if series and series.ready == self.unfinished:
            instructions.append(self._assign(self.shapes[series.resources], lane))
        else:
            self.lanes.settle(lane)

    def _take_turns(self, now: float) -> None:
        leader = self._leader
        if leader and now > self._turn_began + TURN_SECONDS and self.shapes.get(leader.need) is leader:
            served = leader.need in self.lanes.holding and not self.cluster.earmarked
            if served or not self.cluster.could_fit(leader.need):
                self.shapes.move_to_end(leader.need)
                self._leader = None

    def _fill_free_slots(self, now: float, instructions: list[Instruction]) -> None:
        cluster = self.cluster
        passed = 0
        while passed < min(len(self.shapes), BACKFILL_SHAPES):
            shape = next(itertools.islice(self.shapes.values(), passed, None))
            if not passed and shape is not self._leader:
                self._leader, self._turn_began, shape.tried_at = shape, now, 0
                self._earmark_failed_at = 0
                cluster.clear_earmarks()
            if not cluster.free_cores:
                return
            need = shape.need
            room = Space.spare_room if passed else Space.room
            while shape.series and (choice := cluster.find(need, room, shape.tried_at)):
                series = shape.series[0]
                solitary = series.solitary or series.next_history().alone
                instructions.append(self._assign(shape, self.lanes.occupy(series, solitary, choice)))
                if not passed and cluster.earmarked:
                    cluster.clear_earmarks()
            if shape.series:
                shape.tried_at = cluster.clock
                if not passed and len(self.shapes) > 1:
                    self._save_up(need, now)
                passed += 1

    def _save_up(self, need: Resources, now: float) -> None:
        """Earmark hosts, and more each time the wait has doubled: the first may be stuck with a long task."""
        running = need in self.lanes.holding
        if running and now > self._turn_began + TURN_SECONDS:
            self.cluster.clear_earmarks()
        elif not self.cluster.earmarked or now > self._earmark_again:
            # While its own tasks hold the memory or GPUs it lacks, idle cores would bring it no sooner.
            room = Space.room_once_cores_free if running else Space.room_when_empty
            self.cluster.earmark(need, room, self._earmark_failed_at if running else 0)
            self._earmark_failed_at = 0 if self.cluster.earmarked else self.cluster.clock
            self._earmark_again = now + max(TURN_SECONDS, now - self._turn_began)

    def _send_ahead(self, instructions: list[Instruction]) -> None:
        """Only for the shape whose turn it is: the lanes of the others must drain to make room for it."""
        shape = next(iter(self.shapes.values()))
        while shape.series and (hungry := self._hungry.get(shape.need)):
            lane, series = next(iter(hungry.values())), shape.series[0]
            if lane.kind[0] != series.calls or not self._is_short(series, lane):
                return
            instructions.append(self._assign(shape, lane))

    def _rebalance(self, instructions: list[Instruction]) -> None:
        cluster, asked = self.cluster, self._asked
        for need, loaded in list(self._loaded.items()):
            if need not in self.shapes and cluster.find(need, Space.spare_room):
                while loaded and len(asked) * need.cores < cluster.free_cores:
                    lane = next(iter(loaded.values()))
                    _mark(self._loaded, lane, False)
                    asked.add(lane.id)
                    instructions.append(Recall(lane))
        while self._offering and len(asked) < cluster.free_cores and ONE_SLOT not in self.shapes:
            lane = self._offering.popitem(last=False)[1]
            asked.add(lane.id)
            instructions.append(Steal(lane))

    def _is_short(self, series: Series, lane: Lane) -> bool:
        return (
            series.send_ahead
            and series.seconds is not None
            and series.seconds < SHORT_SECONDS + 20 * lane.spaces[0].latency
            and len(lane.spaces) == 1
            and not series.next_history().singly
        )

    def _assign(self, shape: Shape, lane: Lane) -> Batch:
        series = shape.series[0]
        most = 1
        if series.ready > 1 and series.seconds and self._is_short(series, lane):
            fair_share = -(-series.ready * shape.need.cores // self.cluster.slots)
            seconds = min(max(BATCH_SECONDS, fair_share * series.seconds / 2), LONGEST_BATCH_SECONDS)
            by_time = (seconds + 2 * lane.spaces[0].latency) / series.seconds
            wanted = min(by_time, max(fair_share, SMALL_SECONDS / series.seconds))
            most = max(1, min(int(wanted), series.largest_batch, GROWTH * series.ended))
        batch = Batch(next(self._batch_ids), lane, series, *series.take(most))
        self.batches[batch.id] = batch
        lane.batches.append(batch)
        if not series.ready:
            shape.series.popleft()
            if not shape.series:
                del self.shapes[shape.need]
        self._classify(lane, progressed=True)
        return batch

    def _review(self, batch: Batch, *, progressed: bool) -> None:
        lane = batch.lane
        if batch.start == batch.stop:
            del self.batches[batch.id]
            if not lane.parked.pop(batch.id, None):
                lane.batches.remove(batch)
        if not self.resting:
            self.lanes.settle(lane)
        self._classify(lane, progressed=progressed)

    def _classify(self, lane: Lane, *, progressed: bool) -> None:
        batches = lane.batches
        hungry = loaded = False
        if batches:
            head = batches[0]
            # A lane that has just given work back is stuck or slow: it gets no more until it moves.
            hungry = progressed and len(batches) == 1 and not lane.solitary and not head.history.singly
            hungry = hungry and self._is_short(head.series, lane)
            if len(batches) > 1 or head.stop - head.start > 1:
                ahead = sum([(b.stop - b.start) * (b.series.seconds or 0) for b in batches])
                loaded = ahead - (head.series.seconds or 0) > SMALL_SECONDS + 2 * lane.spaces[0].latency
        _mark(self._hungry, lane, hungry)
        _mark(self._loaded, lane, loaded and lane.id not in self._asked)

    def _charge(self, batch: Batch, cause: str) -> Ending:
        series, task = batch.series, batch.start
        batch.start += 1
        history = batch.history._replace(attempt=batch.history.attempt + 1)
        if cause == "lost":
            history = history._replace(losses=history.losses + 1)
        elif cause == "child":
            history = history._replace(alone=True)
        else:
            history = history._replace(failures=history.failures + 1)
        final = (
            cause == "killed"
            or task < series.cancelled_below
            or history.failures > series.policy.retries
            or history.losses >= FATAL_LOSSES
        )
        if final:
            self._end(series, 1)
        else:
            self._requeue(series, task, task + 1, history)
        return Ending(batch, task, final)

    def _requeue(self, series: Series, start: int, stop: int, history: History) -> None:
        kept = min(max(start, series.cancelled_below), stop)
        self._end(series, kept - start)
        if kept < stop:
            if not series.ready:
                self._enqueue(series, first=True)
            series.put_back(kept, stop, history)

    def _enqueue(self, series: Series, *, first: bool) -> None:
        shape = self.shapes.get(series.resources)
        if shape is None:
            shape = self.shapes[series.resources] = Shape(series.resources)
        if first:
            shape.series.appendleft(series)
        else:
            shape.series.append(series)

    def _end(self, series: Series, count: int) -> None:
        series.unfinished -= count
        self.unfinished -= count
        self.ended += count

    def _close(self, lane: Lane) -> None:
        for batch in (*lane.batches, *lane.parked.values()):
            del self.batches[batch.id]
        if self.resting and self.resting[0] is lane:
            self.resting = None
        self.lanes.close(lane)
        self._classify(lane, progressed=False)
        self._offering.pop(lane.id, None)
        self._asked.discard(lane.id)


def _is_ordinary(lane: Lane) -> bool:
    return not lane.solitary and len(lane.spaces) == 1


def _mark(table: dict[Resources, OrderedDict[int, Lane]], lane: Lane, member: bool) -> None:
    lanes = table.get(lane.need)
    if member:
        if lanes is None:
            lanes = table[lane.need] = OrderedDict()
        lanes[lane.id] = lane
    elif lanes and lanes.pop(lane.id, None) and not lanes:
        del table[lane.need]
