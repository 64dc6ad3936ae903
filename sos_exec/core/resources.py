"""What a task asks for, what a host offers, and what the task is given."""

from __future__ import annotations

from typing import NamedTuple


class Resources(NamedTuple):
    """The needs of one task. Equal needs share a queue."""

    cores: int = 1  # for each rank
    memory: int = 0  # bytes on each of its hosts; 0 reserves none and sets no limit
    gpus: int = 0  # on each of its hosts
    ranks: int = 1
    nodes: int = 0  # exactly this many hosts, ranks spread evenly; 0 takes as few as have room
    exclusive: bool = False  # holds every slot of its hosts

    @property
    def is_one_rank(self) -> bool:
        """So any one host with room will do."""
        return self.ranks == 1 and self.nodes <= 1


class Policy(NamedTuple):
    """How the attempts of a task are treated."""

    retries: int = 0
    timeout: float | None = None  # seconds for one attempt


class Capacity(NamedTuple):
    """What one host offers to the run."""

    slots: int
    memory: int
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them on that host


class Share(NamedTuple):
    """The part of one host that a task holds."""

    host: str
    ranks: int
    cores: int  # for all its ranks together
    memory: int = 0
    gpus: tuple[str, ...] = ()


Placement = tuple[Share, ...]  # the task's process runs on the first host
