"""What `submit` and `map` have in common."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.source import Source

if TYPE_CHECKING:
    from sos_exec.api.client import Client

_labels = itertools.count(1)


class CallSource(Source):
    def __init__(self, client: Client, resources: Resources, policy: Policy, kind: str) -> None:
        super().__init__(resources, policy, calls=True)
        self.client = client
        self.pool = client.pool
        self.label = f"{kind}{next(_labels)}"

    @property
    def busy(self) -> bool:
        """Whether it has unfinished calls, counting those that the master has yet to hear of."""
        raise NotImplementedError

    def cancel(self, *, kill: bool) -> None:
        """Drop the calls that have not started; with `kill`, stop the others."""
        self.pool.master.cancel(self, kill)

    def abandon(self, error: BaseException | None) -> None:
        """Nothing more will run. Without an error, what is left was cancelled or stopped on request."""
        raise NotImplementedError
