"""Which tasks may run, given which have ended.

Tasks are numbered from 0. A task is ready once all its parents have succeeded, and skipped once any
ancestor has failed. A group stands for many tasks and succeeds by itself when they all have, so M tasks
that wait for N others cost M + N edges. Nothing recurses, and each edge is followed at most once.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

_SETTLED = -1


class Graph:
    """Build it with `require` and `group`, call `start` once, then report each end. It must be acyclic."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._missing = [0] * size  # parents yet to succeed
        self._children: dict[int, list[int]] = {}

    def require(self, child: int, parent: int) -> None:
        """`parent` is a task or a group."""
        self._missing[child] += 1
        self._children.setdefault(parent, []).append(child)

    def group(self, members: Iterable[int]) -> int:
        """A new node, for use as a parent, that stands for all these tasks."""
        node = len(self._missing)
        self._missing.append(0)
        for member in members:
            self.require(node, member)
        return node

    def descendants(self, tasks: Iterable[int]) -> set[int]:
        found: set[int] = set()
        stack = list(tasks)
        while stack:
            for child in self._children.get(stack.pop(), ()):
                if child not in found:
                    found.add(child)
                    stack.append(child)
        return {node for node in found if node < self.size}

    def start(self, done: Container[int] = ()) -> list[int]:
        """The tasks that are ready at once, in order. Those in `done` count as having succeeded."""
        missing = self._missing
        finished = [task for task in range(self.size) if task in done]
        finished += [group for group in range(self.size, len(missing)) if not missing[group]]
        for node in finished:
            missing[node] = _SETTLED
        self._release(finished)
        return [task for task in range(self.size) if not missing[task]]

    def succeed(self, task: int) -> list[int]:
        """The tasks that this makes ready. A repeated report changes nothing."""
        return self._release([task]) if self._settle(task) else []

    def fail(self, task: int) -> list[int]:
        """The tasks that this causes to be skipped, each named only once in the graph's life."""
        skipped = []
        stack = [task] if self._settle(task) else []
        while stack:
            for child in self._children.get(stack.pop(), ()):
                if self._settle(child):
                    stack.append(child)
                    if child < self.size:
                        skipped.append(child)
        return skipped

    def _settle(self, node: int) -> bool:
        if self._missing[node] == _SETTLED:
            return False
        self._missing[node] = _SETTLED
        return True

    def _release(self, succeeded: list[int]) -> list[int]:
        missing = self._missing
        ready = []
        while succeeded:
            for child in self._children.get(succeeded.pop(), ()):
                if missing[child] > 1:
                    missing[child] -= 1
                elif missing[child] == 1 and child < self.size:
                    missing[child] = 0
                    ready.append(child)
                elif self._settle(child):
                    succeeded.append(child)
        return ready
