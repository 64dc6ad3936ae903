"""SCOOP's `futures`, the same in the main program and inside a task.

Workers import this too, so what only the main program needs is imported when it does.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import time
from collections import namedtuple

from sos_exec.api.scoop_future import TaskFuture, run_due_callbacks
from sos_exec.engine.calls import context
from sos_exec.engine.calls.child_future import Mailbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any, TypeVar

    from sos_exec.engine.calls.runner import CallRunner

    T = TypeVar("T")

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "as_completed",
    "map",
    "mapReduce",
    "mapScan",
    "map_as_completed",
    "shutdown",
    "submit",
    "wait",
]

FIRST_COMPLETED = "FIRST_COMPLETED"
FIRST_EXCEPTION = "FIRST_EXCEPTION"
ALL_COMPLETED = "ALL_COMPLETED"

_GROUP = 64  # calls that share one push to the nursery

DoneAndNotDone = namedtuple("DoneAndNotDone", ["done", "not_done"])


def submit(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Returns a future. A task that waits for one gives up its slot meanwhile."""
    if context.runner:
        future = TaskFuture()
        future.pack(context.runner, func, args, kwargs)
        if not future.ended:
            context.runner.switcher.submit([future])
        return future
    from sos_exec.api import origin

    return origin.submit(func, args, kwargs)


def map(
    func: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, **_: Any
) -> Iterator[T]:
    """Submits every call at once, and yields the results in order."""
    if context.runner:
        return _in_order(_submit_each(context.runner, func, iterables), _deadline(timeout))
    from sos_exec.api import origin

    return origin.start_map(func, iterables).results(timeout)


def map_as_completed(
    func: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, **_: Any
) -> Iterator[T]:
    """Yields the results as they come."""
    if context.runner:
        submitted = _submit_each(context.runner, func, iterables)
        return (future.result() for future in as_completed(submitted, timeout))
    from sos_exec.api import origin

    return origin.start_map(func, iterables).results(timeout, ordered=False)


def mapReduce(
    mapFunc: Callable[..., T], reductionFunc: Callable[[T, T], T], *iterables: Iterable[Any], **_: Any
) -> Any:
    """Reduces on the workers, keeping the order: the function must be associative, but need not commute."""
    items = list(zip(*iterables, strict=False))
    if not items:
        raise ValueError("mapReduce of no items has no value")
    return submit(_reduce_halves, mapFunc, reductionFunc, items).result()


def mapScan(
    mapFunc: Callable[..., T], reductionFunc: Callable[[T, T], T], *iterables: Iterable[Any], **_: Any
) -> list[T]:
    """The running reduction of the results."""
    return list(itertools.accumulate(map(mapFunc, *iterables), reductionFunc))


def wait(fs: Iterable[Any], timeout: float | None = -1, return_when: str = ALL_COMPLETED) -> DoneAndNotDone:
    """A negative timeout is none. Raises a task's exception, unless asked to return at the first."""
    if return_when not in (FIRST_COMPLETED, FIRST_EXCEPTION, ALL_COMPLETED):
        raise ValueError(f"return_when cannot be {return_when!r}")
    futures = set(fs)
    deadline = _deadline(None if timeout is not None and timeout < 0 else timeout)
    for future in _endings(futures, deadline):
        error = None if future.cancelled() else future.exception()
        if error is not None and return_when != FIRST_EXCEPTION and timeout != 0:
            raise error
        if return_when == FIRST_COMPLETED or (error is not None and return_when == FIRST_EXCEPTION):
            break
    done = {future for future in futures if future.ended}
    run_due_callbacks()
    return DoneAndNotDone(done, futures - done)


def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    """Yields futures as they end. Raises a task's exception instead of yielding its future."""
    futures = dict.fromkeys(fs)
    left = len(futures)
    for future in _endings(futures, _deadline(timeout)):
        if not future.cancelled():
            future.result()
        left -= 1
        yield future
    if left:
        import concurrent.futures

        raise concurrent.futures.TimeoutError(f"{left} (of {len(futures)}) futures unfinished")


def shutdown(wait: bool = True) -> None:
    """As in SCOOP, this leaves the pool usable: it ends with the program."""


def _submit_each(runner: CallRunner, function: Any, iterables: Iterable[Iterable[Any]]) -> list[TaskFuture]:
    """Small arguments that are at hand go in groups. An iterator may be waiting for its last item to run."""
    futures, packed_function = [], None
    group: list[TaskFuture] = []
    most = _GROUP if all(type(each) in (list, tuple, range) for each in iterables) else 1
    for args in zip(*iterables, strict=False):
        futures.append(future := TaskFuture())
        packed_function = future.pack(runner, function, args, {}, packed_function)
        if not future.ended:
            group.append(future)
            if len(group) == most or future.call[1] is not args:
                runner.switcher.submit(group)
                group = []
    if group:
        runner.switcher.submit(group)
    return futures


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def _endings(futures: Iterable[Any], deadline: float | None) -> Iterator[Any]:
    """Each future as it ends, until the deadline."""
    mailbox: Any
    if context.runner:
        mailbox = Mailbox(context.runner)
    else:
        from sos_exec.api import origin

        mailbox = origin.Mailbox()
    watched = set()
    try:
        for future in futures:
            watched.add(future)
            future.watch(mailbox)
        while watched and (future := mailbox.take(_left(deadline))):
            watched.remove(future)
            run_due_callbacks()
            yield future
    finally:
        for future in watched:
            future.unwatch(mailbox)


def _in_order(futures: list[Any], deadline: float | None) -> Iterator[Any]:
    futures.reverse()
    while futures:
        yield futures.pop().result(_left(deadline))


def _reduce_halves(function: Any, reduction: Any, items: list[tuple[Any, ...]]) -> Any:
    """Sets aside half, a quarter, an eighth... for idle slots to take, and does the first item itself."""
    later = []
    while len(items) > 1:
        middle = len(items) // 2
        later.append(submit(_reduce_halves, function, reduction, items[middle:]))
        items = items[:middle]
    first = function(*items[0])
    return functools.reduce(reduction, builtins.map(TaskFuture.result, reversed(later)), first)
