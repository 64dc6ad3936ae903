"""The tasks of a source that stay in the pool, as a source of their own."""

from __future__ import annotations

from array import array

from sos_exec.core.resources import Placement
from sos_exec.engine.commands import Command, CommandSource, Outcome


class PoolShare(CommandSource):
    def __init__(self, source: CommandSource, shell: str) -> None:
        super().__init__(
            source.series.resources, source.series.policy, shell=shell, send_ahead=source.series.send_ahead
        )
        self._source = source
        self.indexes = array("q")  # the source's, by ours

    def command(self, index: int, attempt: int, placement: Placement) -> Command | None:
        return self._source.command(self.indexes[index], attempt, placement)

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        self._source.on_start(self.indexes[index], attempt, placement)

    def on_output(self, index: int, stream: int, data: bytes) -> None:
        self._source.on_output(self.indexes[index], stream, data)

    def on_end(self, index: int, outcome: Outcome) -> None:
        self._source.on_end(self.indexes[index], outcome)
