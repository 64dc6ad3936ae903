"""The parts of messages that master, agent and worker all read. docs/architecture.md lists the messages."""

from __future__ import annotations

from typing import NamedTuple


class Terms(NamedTuple):
    """What the agent must know to look after a batch."""

    calls: bool
    solitary: bool
    timeout: float | None
    memory: int
    patience: float  # with no word for this long, the rest of the worker's queue is given back
