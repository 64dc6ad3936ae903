"""Where the master gets the content of tasks, and where it leaves their results."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Policy, Resources
from sos_exec.core.series import Series
from sos_exec.engine.blobs import Blob

_value_ids = itertools.count(1)


class Stored:
    """A blob that goes to each host once, when a batch first needs it, and is freed there when this goes."""

    __slots__ = ("__weakref__", "blob", "id", "releases")

    def __init__(self, blob: Blob) -> None:
        self.id = next(_value_ids)
        self.blob = blob
        self.releases: dict[object, Callable[[], None]] = {}  # for each agent that has it

    def __del__(self) -> None:
        for release in self.releases.values():
            release()


class Failure(NamedTuple):
    """Why an attempt did not succeed."""

    cause: str  # error (its own), crash, child, timeout, memory, killed or lost
    host: str
    detail: Any = None  # the worker's account, or the exit status of a worker that died


class Source:
    """The owner of one series. All methods are called on the loop's thread."""

    on_master = False

    def __init__(self, resources: Resources, policy: Policy, *, calls: bool) -> None:
        self.series = Series(resources, policy, calls=calls, owner=self)

    def payload(self, batch: Batch) -> tuple[Any, Sequence[Stored]]:
        """What the worker needs to run these tasks."""
        raise NotImplementedError

    def note_start(self, batch: Batch) -> None:
        """The batch's first task is the one its worker runs now."""

    def take_output(self, batch: Batch, stream: int, data: bytes) -> None:
        """The batch's first task, a command, has produced output."""

    def take_results(self, batch: Batch, start: int, results: list[Any], blobs: Sequence[Blob]) -> None:
        raise NotImplementedError

    def take_failure(self, batch: Batch, index: int, failure: Failure, final: bool) -> None:
        raise NotImplementedError

    def refused(self, error: InputError) -> None:
        """The hosts, now all known, can never fit these tasks."""
        raise error
