"""Lanes: the scheduler's picture of each worker, and of the batches sent to it."""

from __future__ import annotations

import itertools

from sos_exec.core.placement import Choice, Cluster, Space
from sos_exec.core.resources import Placement, Resources
from sos_exec.core.series import History, Series

# Thread counts and GPUs are fixed once a library has loaded, and one call's memory may outlast it.
Kind = tuple[bool, int, tuple[str, ...], int]


class Batch:
    """Consecutive tasks on one lane. They end from the front and are taken back from the rear."""

    __slots__ = ("history", "id", "lane", "origin", "series", "start", "stop")

    def __init__(self, id: int, lane: Lane, series: Series, start: int, stop: int, history: History) -> None:
        self.id = id
        self.lane = lane
        self.series = series
        self.origin = self.start = start
        self.stop = stop
        self.history = history


class Lane:
    """One worker. It holds its placement while it has batches, and runs them in order."""

    def __init__(self, id: int, host: str, kind: Kind) -> None:
        self.id = id
        self.host = host
        self.kind = kind
        self.need = Resources()
        self.spaces: list[Space] = []
        self.placement: Placement = ()
        self.batches: list[Batch] = []
        self.parked: dict[int, Batch] = {}  # single tasks that wait for their children
        self.solitary = False
        self.holds_cores = False
        self.holds_rest = False  # memory and GPUs
        self.used = False  # its worker has been asked for
        self.announced = (0, 0)  # the batch and task last reported as started

    def queued(self) -> int:
        return sum([batch.stop - batch.start for batch in self.batches])


class Lanes:
    """Opens lanes as they are needed, and keeps what they hold in step with what they have to do."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.by_id: dict[int, Lane] = {}
        self.retired: list[Lane] = []  # their workers are yet to be told
        self.holding: dict[Resources, int] = {}
        self._idle: dict[str, dict[int, Lane]] = {}
        self._ids = itertools.count(1)

    def occupy(self, series: Series, solitary: bool, choice: Choice) -> Lane:
        placement = self.cluster.take(series.resources, choice)
        first = placement[0]
        kind = (True, first.cores, first.gpus, first.memory) if series.calls else (False, 0, (), 0)
        idle = self._idle.setdefault(first.host, {})
        for lane in reversed(idle.values()):  # the latest used is the warmest
            if lane.kind == kind and not (solitary and lane.parked):
                del idle[lane.id]
                break
        else:
            lane = Lane(next(self._ids), first.host, kind)
            self.by_id[lane.id] = lane
            self._retire_for(lane, choice[0][0].capacity.slots)
        lane.need, lane.placement, lane.solitary = series.resources, placement, solitary
        lane.spaces = [space for space, _ in choice]
        lane.holds_cores = lane.holds_rest = True
        self._count(lane, 1)
        return lane

    def settle(self, lane: Lane) -> None:
        """Call after a lane's batches have changed."""
        if lane.batches:
            if not lane.holds_cores:  # a waiting task has woken: it cannot be made to queue again
                self.cluster.retake_cores(lane.spaces, lane.placement)
                self._idle[lane.host].pop(lane.id, None)
                lane.holds_cores = True
                self._count(lane, 1)
            return
        vacant = not (lane.solitary and lane.parked)
        self.cluster.release(
            lane.spaces, lane.placement, cores=lane.holds_cores, rest=vacant and lane.holds_rest
        )
        if lane.holds_cores:
            self._count(lane, -1)
        lane.holds_cores = False
        if vacant:
            lane.holds_rest = False
            self._idle[lane.host][lane.id] = lane

    def close(self, lane: Lane) -> None:
        lane.batches.clear()
        lane.parked.clear()
        self.settle(lane)
        del self._idle[lane.host][lane.id], self.by_id[lane.id]

    def _count(self, lane: Lane, change: int) -> None:
        count = self.holding.pop(lane.need, 0) + change
        if count:
            self.holding[lane.need] = count

    def _retire_for(self, new: Lane, slots: int) -> None:
        """Idle workers keep their memory, on GPUs too, so only so many stay."""
        idle = self._idle[new.host]
        for lane in [lane for lane in idle.values() if not lane.parked]:
            if len(idle) > slots or not set(lane.kind[2]).isdisjoint(new.kind[2]):
                del idle[lane.id], self.by_id[lane.id]
                self.retired.append(lane)
