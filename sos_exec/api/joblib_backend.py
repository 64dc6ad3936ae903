"""joblib's calls on a pool."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend


def using(executor: Any) -> AbstractContextManager[Any]:
    configuration: AbstractContextManager[Any] = joblib.parallel_config(backend=Backend(executor), n_jobs=-1)
    return configuration


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """joblib keeps only a few calls in flight, so it must do the batching itself."""

    supports_retrieve_callback = True

    def __init__(self, executor: Any) -> None:
        super().__init__()
        self._executor = executor
        self._futures: set[Any] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 has no meaning")
        if n_jobs is None or n_jobs < 0:  # with 1, joblib would run the calls in the caller's process
            return max(int(self._executor.slots) + 1 + (n_jobs or -1), 2)
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None] | None = None) -> Any:
        future = self._executor.submit(func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, out: Any) -> Any:
        return out.result()

    def get_nested_backend(self) -> tuple[Any, None]:
        """A call has one slot."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._futures):
            future.kill()

    def terminate(self) -> None:
        self.reset_batch_stats()
