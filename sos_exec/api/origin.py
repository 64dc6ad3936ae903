"""`futures` and `shared` in the main program, which SCOOP calls the origin."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sos_exec.api import pool
from sos_exec.api.default import default_client
from sos_exec.api.future import Future, Mailbox
from sos_exec.api.mapping import Mapping
from sos_exec.api.scoop_future import ScoopBehaviour
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.calls.packing import unpack

__all__ = ["Mailbox", "get_constant", "set_constant", "start_map", "submit"]

_ids = itertools.count(1)
_values: dict[str, Any] = {}
_CONSTANT_POLL = 0.002
options = (Resources(), Policy())  # of each call; `sos-exec run` sets them


class OriginFuture(ScoopBehaviour, Future[Any]):
    id = 0


def submit(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OriginFuture:
    future: OriginFuture = OriginFuture()
    future.id = next(_ids)
    default_client().submissions(*options).submit(future, function, args, kwargs)
    return future


def start_map(function: Any, iterables: Sequence[Iterable[Any]]) -> Mapping:
    return Mapping(default_client(), *options, function, iterables, None)


def set_constant(name: str, value: Any) -> bool:
    from sos_exec.engine.calls.pickler import pack_in_worker

    if name in pool.constants:
        return False
    constant = pack_in_worker(value, to_caller=False, inline=False)

    def publish(each: pool.Pool, answer: Callable[[bool], None]) -> None:
        answer(each.families.publish(name, *constant))

    if not all(each.ask(functools.partial(publish, each), True) for each in list(pool.live_pools)):
        return False
    pool.constants[name] = constant
    return True


def get_constant(name: str, timeout: float) -> Any:
    deadline = time.monotonic() + timeout
    while name not in _values:
        tables = [pool.constants, *(each.families.constants for each in list(pool.live_pools))]
        if constant := next((table[name] for table in tables if name in table), None):
            _values[name] = unpack(*constant)
        elif time.monotonic() >= deadline:
            return None
        else:
            time.sleep(_CONSTANT_POLL)
    return _values[name]
