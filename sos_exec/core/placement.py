"""Which slots, memory and GPUs are free, and where a request fits."""

from __future__ import annotations

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator

from sos_exec.core.resources import Capacity, Placement, Resources, Share


class Space:
    """One host's free resources."""

    __slots__ = ("capacity", "cores", "earmark", "gpus", "latency", "memory", "name", "position", "stamp")

    def __init__(self, name: str, capacity: Capacity, position: int) -> None:
        self.name = name
        self.position = position  # in the user's list
        self.capacity = capacity
        self.cores = capacity.slots  # below zero while a task that was waiting shares a slot
        self.memory = capacity.memory
        self.gpus = list(capacity.gpus)
        self.earmark = (0, 0, 0)  # cores, memory and GPUs being saved up for the oldest request
        self.latency = 0.0  # of a round trip from the master
        self.stamp = 0

    def room(self, need: Resources) -> int:
        return _ranks(need, self.capacity.slots, self.cores, self.memory, len(self.gpus))

    def spare_room(self, need: Resources) -> int:
        cores, memory, gpus = self.earmark
        return _ranks(
            need,
            self.capacity.slots,
            self.cores - cores,
            max(self.memory - memory, 0),
            max(len(self.gpus) - gpus, 0),
        )

    def room_once_cores_free(self, need: Resources) -> int:
        return _ranks(need, self.capacity.slots, self.capacity.slots, self.memory, len(self.gpus))

    def room_when_empty(self, need: Resources) -> int:
        slots, memory, gpus = self.capacity
        return _ranks(need, slots, slots, memory, len(gpus))

    def cores_for(self, need: Resources, ranks: int) -> int:
        return self.capacity.slots if need.exclusive else ranks * need.cores


Choice = list[tuple[Space, int]]  # hosts, and the ranks on each
Room = Callable[[Space, Resources], int]


def _ranks(need: Resources, slots: int, cores: int, memory: int, gpus: int) -> int:
    if cores <= 0 or memory < need.memory or gpus < need.gpus or (need.exclusive and cores < slots):
        return 0
    return cores // need.cores


def choose(need: Resources, spaces: Iterable[Space], room: Room) -> Choice | None:
    if need.is_one_rank:
        for space in spaces:
            if room(space, need):
                return [(space, 1)]
        return None
    roomiest = sorted(((space, room(space, need)) for space in spaces), key=lambda pair: -pair[1])
    if need.nodes:
        each, extra = divmod(max(need.ranks, need.nodes), need.nodes)
        counts = [each + 1] * extra + [each] * (need.nodes - extra)
        pairs = zip(roomiest, counts, strict=False)
        even = [(space, count) for (space, most), count in pairs if most >= count]
        return even if len(even) == need.nodes else None
    choice, left = [], need.ranks
    for space, most in roomiest:
        choice.append((space, min(most, left)))
        left -= most
        if left <= 0:
            return choice
    return None


class Cluster:
    """The hosts that are up."""

    def __init__(self) -> None:
        self.spaces: dict[str, Space] = {}
        self.slots = 0
        self.free_cores = 0
        self.clock = 0  # counts changes, so that a search can skip hosts it has already tried
        self.earmarked: list[Space] = []
        self._rota: deque[Space] = deque()
        self._open: OrderedDict[str, Space] = OrderedDict()  # with a free core; latest change last

    def add(self, name: str, capacity: Capacity, position: int = 0) -> None:
        space = self.spaces[name] = Space(name, capacity, position)
        self._rota.append(space)
        self.slots += capacity.slots
        self.free_cores += capacity.slots
        self._changed(space)

    def remove(self, name: str) -> None:
        self.clear_earmarks()
        space = self.spaces.pop(name)
        self._rota.remove(space)
        self._open.pop(name, None)
        self.slots -= space.capacity.slots
        self.free_cores -= max(space.cores, 0)

    def could_fit(self, need: Resources) -> bool:
        return choose(need, self.spaces.values(), Space.room_when_empty) is not None

    def find(self, need: Resources, room: Room, changed_since: int = 0) -> Choice | None:
        """Hosts with room now. The longest untouched come first, which spreads the work."""
        if self.free_cores < need.cores * need.ranks:
            return None
        choice = choose(need, self._changed_since(changed_since, need) or self._open.values(), room)
        if choice and len(choice) > 1:
            choice.sort(key=lambda pair: pair[0].position)
        return choice

    def take(self, need: Resources, choice: Choice) -> Placement:
        shares = []
        for space, ranks in choice:
            gpus = tuple(space.gpus[: need.gpus])
            del space.gpus[: need.gpus]
            space.memory -= need.memory
            cores = space.cores_for(need, ranks)
            self._add_cores(space, -cores)
            shares.append(Share(space.name, ranks, cores, need.memory, gpus))
        return tuple(shares)

    def retake_cores(self, spaces: list[Space], placement: Placement) -> None:
        for space, share in zip(spaces, placement, strict=True):
            self._add_cores(space, -share.cores)

    def release(self, spaces: list[Space], placement: Placement, *, cores: bool, rest: bool) -> None:
        for space, share in zip(spaces, placement, strict=True):
            if rest:
                space.memory += share.memory
                space.gpus[:0] = share.gpus  # first, so that the worker already using them is chosen again
            self._add_cores(space, share.cores if cores else 0)

    def earmark(self, need: Resources, room: Room, changed_since: int = 0) -> None:
        """Start saving up for `need` on hosts that are not doing so yet."""
        everywhere = itertools.chain(self._open.values(), self._in_rotation())
        turn = self._changed_since(changed_since, need) or everywhere
        unmarked: Iterable[Space] = (space for space in turn if not any(space.earmark))
        if not need.is_one_rank:
            unmarked = dict.fromkeys(unmarked)
        for space, ranks in choose(need, unmarked, room) or ():
            space.earmark = (space.cores_for(need, ranks), need.memory, need.gpus)
            self.earmarked.append(space)

    def clear_earmarks(self) -> None:
        while self.earmarked:
            space = self.earmarked.pop()
            space.earmark = (0, 0, 0)
            self._changed(space)

    def _in_rotation(self) -> Iterator[Space]:
        """Every host, from where the last such search stopped."""
        for _ in range(len(self._rota)):
            self._rota.rotate(-1)
            yield self._rota[-1]

    def _changed_since(self, clock: int, need: Resources) -> Iterator[Space] | None:
        """The only hosts worth trying after a search that failed at `clock`; None if all are."""
        if clock and need.is_one_rank:
            return itertools.takewhile(lambda space: space.stamp > clock, reversed(self._open.values()))
        return None

    def _add_cores(self, space: Space, cores: int) -> None:
        if self.spaces.get(space.name) is space:  # else it was lost while the task ran
            self.free_cores += max(space.cores + cores, 0) - max(space.cores, 0)
            space.cores += cores
            self._changed(space)

    def _changed(self, space: Space) -> None:
        space.stamp = self.clock = self.clock + 1
        self._open.pop(space.name, None)
        if space.cores > 0:
            self._open[space.name] = space
