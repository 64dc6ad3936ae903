"""Finding and ending the processes below a subreaper."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterable

import psutil


def family_tree() -> dict[int, list[psutil.Process]]:
    """The children of every process, from one pass over the process table."""
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
    return children


def descendants(
    pid: int, spare: Collection[int] = (), tree: dict[int, list[psutil.Process]] | None = None
) -> list[psutil.Process]:
    """Leaves out the processes in `spare` and all below them."""
    tree = family_tree() if tree is None else tree
    found = [child for child in tree.get(pid, ()) if child.pid not in spare]
    for process in found:
        found += [child for child in tree.get(process.pid, ()) if child.pid not in spare]
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def over_their_limits(limits: dict[int, tuple[int, bool]]) -> list[int]:
    """Takes, by pid, the bytes its descendants may use and whether the process itself counts as one."""
    tree = family_tree()
    everyone = {process.pid: process for children in tree.values() for process in children}
    return [
        pid
        for pid, (limit, itself) in limits.items()
        if pid in everyone and use_more_than(descendants(pid, (), tree) + [everyone[pid]] * itself, limit)
    ]


def use_more_than(processes: Collection[psutil.Process], limit: int) -> bool:
    """Resident sizes are quick but count shared pages many times, so proportional sizes decide."""

    def total(proportional: bool) -> int:
        size = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                size += process.memory_full_info().pss if proportional else process.memory_info().rss
        return size

    return total(False) > limit and total(True) > limit


class Termination:
    """TERM once for each process, then KILL when the grace is over. Call `press` until it returns False."""

    INTERVAL = 0.02
    _UNKILLABLE_AFTER = 3.0  # stuck in the kernel: waiting longer would only hang the run

    def __init__(self, grace: float) -> None:
        self._deadline = time.monotonic() + grace
        self._warned: set[int] = set()

    def press(self, processes: Iterable[psutil.Process]) -> bool:
        overdue = time.monotonic() - self._deadline
        living = [process for process in processes if is_alive(process)]
        # What a task starts after its TERM is its way of cleaning up, and is left to finish.
        targets = living if overdue >= 0 or not self._warned.intersection(p.pid for p in living) else []
        for process in targets:
            with contextlib.suppress(psutil.Error):
                self._warned.add(process.pid)
                if overdue >= 0:
                    process.kill()
                else:
                    process.terminate()
                    process.resume()  # a stopped process would not see it
        return bool(living) and overdue < self._UNKILLABLE_AFTER


class Families:
    """Some subreapers and all below them, remembered so that they can be ended even if their parents go."""

    def __init__(self, subreapers: Collection[int], grace: float) -> None:
        tree = family_tree()
        self._heads = [each for children in tree.values() for each in children if each.pid in subreapers]
        self._members = [each for head in self._heads for each in descendants(head.pid, (), tree)]
        self._termination = Termination(grace)

    def end(self) -> None:
        """The subreapers go last, paused, so that none escapes."""
        for head in self._heads:
            with contextlib.suppress(psutil.Error):
                head.suspend()
        while self._termination.press(self._find_members()):
            time.sleep(Termination.INTERVAL)
        for head in self._heads:
            with contextlib.suppress(psutil.Error):
                head.kill()

    def _find_members(self) -> list[psutil.Process]:
        tree, members = family_tree(), list(filter(is_alive, self._members))
        known = {each.pid for each in members}
        roots = [*filter(is_alive, self._heads), *members]
        self._members = members + [each for root in roots for each in descendants(root.pid, known, tree)]
        return self._members
