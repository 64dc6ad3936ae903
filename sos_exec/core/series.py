"""Tasks as the scheduler sees them: ranges of numbers, so a million cost no more than one."""

from __future__ import annotations

import heapq
from typing import Any, NamedTuple

from sos_exec.core.resources import Policy, Resources

SUSPECT_LOSSES = 2  # from here on a task travels singly, so that its neighbours stop sharing its blame
FATAL_LOSSES = 4


class History(NamedTuple):
    """What has happened to a task so far."""

    attempt: int = 1
    failures: int = 0  # charged to its retries
    losses: int = 0  # hosts and workers that went down under it
    alone: bool = False  # a child crashed its worker, so its children must run elsewhere

    @property
    def singly(self) -> bool:
        return self.alone or self.losses >= SUSPECT_LOSSES


FRESH = History()


class Series:
    """A growing sequence of tasks with the same needs."""

    def __init__(self, resources: Resources, policy: Policy, *, calls: bool, owner: Any = None) -> None:
        self.resources = resources
        self.policy = policy
        self.calls = calls  # of Python functions; else commands
        self.owner = owner  # the scheduler never looks at it
        # Stopping such a call, or freeing what it holds, must not take other tasks with it.
        self.solitary = calls and bool(policy.timeout or resources.memory or resources.gpus)
        self.send_ahead = not self.solitary
        self.largest_batch = 1 << 17
        self.urgent = False  # others wait for these: they go first
        self.seconds: float | None = None  # how long its latest tasks took, each
        self.size = 0
        self.ready = 0
        self.unfinished = 0
        self.ended = 0
        self.cancelled_below = 0
        self._fresh = 0  # the first task never handed out
        self._again: list[tuple[int, int, History]] = []  # a heap of ranges that came back

    def grow(self, count: int) -> None:
        self.size += count
        self.ready += count
        self.unfinished += count

    def timed(self, count: int, seconds_each: float | None) -> None:
        self.ended += count
        if seconds_each is not None:
            self.seconds = max(seconds_each, 1e-8)

    def next_history(self) -> History:
        return self._again[0][2] if self._again else FRESH

    def take(self, most: int) -> tuple[int, int, History]:
        """The lowest ready range."""
        if self._again:
            start, end, history = heapq.heappop(self._again)
            stop = min(end, start + most)
            if stop < end:
                heapq.heappush(self._again, (stop, end, history))
        else:
            start, history = self._fresh, FRESH
            stop = self._fresh = min(self.size, start + most)
        self.ready -= stop - start
        return start, stop, history

    def put_back(self, start: int, stop: int, history: History) -> None:
        heapq.heappush(self._again, (start, stop, history))
        self.ready += stop - start

    def cancel(self) -> int:
        """Drop the ready tasks, and say how many. Those handed out will not be run again."""
        dropped, self.ready = self.ready, 0
        self.cancelled_below = self._fresh = self.size
        self._again.clear()
        return dropped

    def ready_ranges(self) -> list[range]:
        return [*(range(start, stop) for start, stop, _ in self._again), range(self._fresh, self.size)]
