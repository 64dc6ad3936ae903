"""`Executor`: a standard `concurrent.futures.Executor` over any hosts."""

from __future__ import annotations

import concurrent.futures
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from sos_exec.api.client import Client
from sos_exec.api.future import Future
from sos_exec.api.mapping import Mapping
from sos_exec.api.pool import start_pool
from sos_exec.core.errors import InputError
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.calls import context
from sos_exec.engine.calls.shared_value import SharedValue
from sos_exec.engine.calls.snapshots import share

T = TypeVar("T")
_LAUNCHERS = ("auto", "ssh", "paramiko", "scheduler")


class Executor(concurrent.futures.Executor):
    """A pool of workers, ready once this returns. Raises HostError if a host cannot be started.

    `hosts` is what -j takes: 4, "node1:4 node2:4" or "@hostfile". Without it the pool is the surrounding
    allocation, or part of this machine. `initializer(*initargs)` runs once in each worker.
    The other options mean what they do on the command line.
    """

    def __init__(
        self,
        hosts: int | str | Sequence[int | str] | None = None,
        *,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        python: str | None = None,
        prolog: str | None = None,
        workdir: str | None = None,
        launcher: str = "auto",
        interface: str | None = None,
    ) -> None:
        if max_workers is not None and hosts is not None:
            raise InputError("give hosts or max_workers, not both")
        if launcher not in _LAUNCHERS:
            raise InputError(f"launcher must be one of {', '.join(_LAUNCHERS)}, not {launcher!r}")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        hosts = max_workers if hosts is None else hosts
        words = (
            [] if hosts is None else [str(hosts)] if isinstance(hosts, int | str) else list(map(str, hosts))
        )
        options = {"python": python, "prolog": prolog, "workdir": workdir, "interface": interface}
        if context.program and not (words or initializer or any(options.values()) or context.runner):
            from sos_exec.api.default import default_client

            self._client = Client(default_client().pool, owns_pool=False)  # the hosts of `sos-exec run`
        else:
            setup = (initializer, tuple(initargs)) if initializer else None
            self._client = Client(start_pool(words, setup, launcher=launcher, **options), owns_pool=True)
        self._resources, self._policy = Resources(), Policy()
        self._submissions = self._client.submissions(self._resources, self._policy)
        self._lifetime = _Lifetime()  # shared with the views that `options` makes
        weakref.finalize(self._lifetime, self._client.close, wait=False).atexit = False

    @property
    def slots(self) -> int:
        """Of all the hosts together."""
        return self._client.pool.size

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """The call sees its arguments, and what its function captures, as they are now."""
        future: Future[T] = Future()
        self._submissions.submit(future, fn, args, kwargs)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Iterator[T]:
        """Results in order. `chunksize` is accepted and not needed: batches size themselves.

        With `buffersize`, the input is read at most that far ahead of the results, so it may be endless.
        """
        if buffersize is not None:
            _count("buffersize", buffersize, 1)
        mapping = Mapping(self._client, self._resources, self._policy, fn, iterables, buffersize)
        results = mapping.results(timeout)
        if progress:
            from sos_exec.views.bar import with_bar

            return with_bar(results, mapping.total)
        return results

    def put(self, value: Any) -> SharedValue:
        """A handle that, in a call's arguments, arrives as the value, which is sent once to each host."""
        return share(value)

    def options(
        self,
        *,
        cores: int | None = None,
        mem: int | str | None = None,
        gpus: int | None = None,
        retries: int | None = None,
        timeout: float | str | None = None,
    ) -> Executor:
        """The same pool, with these settings for each call. `mem` is bytes or a size such as "4G"."""
        from sos_exec.core.units import parse_duration, parse_size

        resources, policy = self._resources, self._policy
        if cores is not None:
            resources = resources._replace(cores=_count("cores", cores, 1))
        if mem is not None:
            resources = resources._replace(
                memory=parse_size(mem) if isinstance(mem, str) else _count("mem", mem, 0)
            )
        if gpus is not None:
            resources = resources._replace(gpus=_count("gpus", gpus, 0))
        if retries is not None:
            policy = policy._replace(retries=_count("retries", retries, 0))
        if timeout is not None:
            policy = policy._replace(timeout=parse_duration(timeout) or None)
        self._client.pool.check_fit(resources)
        view = copy.copy(self)
        view._resources, view._policy = resources, policy
        view._submissions = self._client.submissions(resources, policy)
        return view

    def joblib(self) -> AbstractContextManager[Any]:
        """Within this, joblib and so scikit-learn's `n_jobs` use the pool."""
        from sos_exec.api.joblib_backend import using

        return using(self)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._client.close(wait=wait, cancel=cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind and not issubclass(kind, Exception | SystemExit | GeneratorExit):  # Ctrl-C, or the like
            self._client.abort()
        else:
            self.shutdown()


class _Lifetime:
    """When the last executor of a pool is dropped, the pool finishes its work and ends."""


def _count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)
