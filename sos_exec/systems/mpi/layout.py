"""Which of a task's slots each of its `$(LAUNCHER)` tokens gets."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from sos_exec.core.resources import Placement, Resources, Share
from sos_exec.workflow.launch import Launch


class Layout(NamedTuple):
    """The ranks of one launch."""

    ranks: int
    nodes: int | None  # None if no placement is known and the step does not say
    cores: int  # for each rank
    gpus: int  # on each host
    shares: tuple[Share, ...] = ()  # in rank order; empty if no placement is known

    @property
    def host_ranks(self) -> str:
        return ",".join(f"{share.host}:{share.ranks}" for share in self.shares)

    @property
    def ranks_per_host(self) -> int | None:
        """None unless every host has as many."""
        if self.shares:
            counts = {share.ranks for share in self.shares}
            return counts.pop() if len(counts) == 1 else None
        return self.ranks // self.nodes if self.nodes and not self.ranks % self.nodes else None


def reservation(resources: Resources, launches: Iterable[Launch]) -> Resources:
    """What a task must hold for each of its tokens to fit: `[1n,4p]` needs four ranks on one host."""
    shaped = [(launch.nodes, launch.ranks) for launch in launches if launch.nodes and launch.ranks]
    if not shaped:
        return resources
    nodes = max(resources.nodes, *(nodes for nodes, _ in shaped))
    ranks = max(resources.ranks, *(_ranks_to_hold(nodes, *shape) for shape in shaped))
    return resources._replace(nodes=nodes, ranks=ranks)


def _ranks_to_hold(hosts: int, nodes: int, ranks: int) -> int:
    """The fewest ranks that, spread evenly over `hosts`, put `ranks` on the fullest `nodes` of them."""
    each, extra = divmod(ranks, nodes)
    return (each * hosts + extra) if extra else ((each - 1) * hosts + nodes)


def unplaced_layout(launch: Launch, resources: Resources) -> Layout:
    nodes = launch.nodes if launch.ranks else resources.nodes
    return Layout(launch.ranks or resources.ranks, nodes or None, resources.cores, resources.gpus)


class Slots:
    """Deals a placement out to tokens in the order written.

    A script may run its launches side by side, so each takes slots that the earlier ones
    left. When too few are left, the launches must be meant to follow one another.
    """

    def __init__(self, resources: Resources, placement: Placement) -> None:
        self._resources = resources
        self._placement = placement
        self._free = [share.ranks for share in placement]

    def take(self, launch: Launch) -> Layout:
        ranks, nodes, cores, _, _ = unplaced_layout(launch, self._resources)
        counts = _deal(ranks, nodes, self._free)
        if counts is None:
            self._free = [share.ranks for share in self._placement]
            counts = _deal(ranks, nodes, self._free) or _deal(ranks, None, self._free)
        if counts is None:  # more ranks than were reserved: they divide the cores among them
            cores = 1
            self._free = [share.cores for share in self._placement]
            crowding = math.ceil(ranks / sum(self._free))
            counts = _deal(ranks, None, [free * crowding for free in self._free]) or []
        self._free = [max(free - count, 0) for free, count in zip(self._free, counts, strict=True)]
        shares = tuple(
            share._replace(ranks=count, cores=count * cores)
            for share, count in zip(self._placement, counts, strict=True)
            if count
        )
        return Layout(ranks, len(shares), cores, len(shares[0].gpus), shares)


def _deal(ranks: int, nodes: int | None, free: list[int]) -> list[int] | None:
    """Ranks for each host: evenly over exactly `nodes` of them, else filling them in order."""
    counts = [0] * len(free)
    if nodes is None:
        for host, room in enumerate(free):
            counts[host] = min(room, ranks)
            ranks -= counts[host]
    else:
        roomiest = sorted(range(len(free)), key=lambda host: -free[host])[:nodes]
        for left, host in zip(range(nodes, 0, -1), reversed(roomiest), strict=False):
            counts[host] = min(free[host], ranks // left)
            ranks -= counts[host]
        if sum(map(bool, counts)) < nodes:
            return None
    return None if ranks else counts
