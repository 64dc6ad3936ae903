"""The master's hosts: starting their agents, following who is up, and saying what cannot fit on them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sos_exec.core.errors import HostError, InputError
from sos_exec.core.placement import Cluster
from sos_exec.core.resources import Capacity, Resources
from sos_exec.engine.agent import Agent
from sos_exec.engine.blobs import Blob
from sos_exec.engine.facts import Facts, gather_facts
from sos_exec.engine.keeper import Keeper
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import Allocation, starts_here

if TYPE_CHECKING:
    from typing import Protocol

    from sos_exec.engine.channel import Message, Send
    from sos_exec.engine.master import Master
    from sos_exec.engine.remote.fleet import Fleet

    class Link(Protocol):
        def send(self, message: Message, blobs: Sequence[Blob] = ()) -> None: ...


class Observer:
    """Hears what a user may want to be told."""

    def host_up(self, name: str, capacity: Capacity) -> None:
        pass

    def host_lost(self, name: str, why: str) -> None:
        pass

    def notice(self, text: str) -> None:
        pass

    def left_unreachable_host(self) -> None:
        """The pool has closed, but a host that is cut off may run its tasks until its fence is over."""


class PoolHosts:
    def __init__(self, master: Master, hosts: Sequence[Host], settings: Settings) -> None:
        self.links: dict[str, Send] = {}  # of the hosts that are up
        self.own_host = Host("localhost")
        self.keeper_pid: int | None = None
        self.all_started = False
        self._master, self._settings = master, settings
        self._cluster = master.scheduler.cluster
        self._hosts: dict[int, Host] = {}
        self._own_number: int | None = None
        for number, host in enumerate(hosts):
            if self._own_number is None and starts_here(host, settings.allocation, settings.launcher):
                self._own_number, self.own_host = number, host
            if host.slots != 0:
                self._hosts[number] = host
        names = [host.name for host in self._hosts.values()]
        repeated = len(set(names)) < len(names)  # one machine under two users
        self._names = {
            number: f"{host.user}@{host.name}" if repeated and host.user else host.name
            for number, host in self._hosts.items()
        }
        self._known = Cluster()  # every host that has ever been up, with nothing running
        self._lost: dict[str, str] = {}
        self._standing: list[tuple[Message, Sequence[Blob]]] = []
        self._agent: Agent | None = None
        self._fleet: Fleet | None = None

    def start(self) -> None:
        if not self._hosts:
            raise InputError("every host has 0 slots, so nothing could run. Give one at least 1, as in -j 4.")
        others = {number: host for number, host in self._hosts.items() if number != self._own_number}
        if len(others) < len(self._hosts):
            self._start_own_agent()
        if others:
            from sos_exec.engine.remote.fleet import Fleet

            self._fleet = Fleet(self._master.loop, others, self._settings, self)
            self._fleet.start()

    def expect_commands(self) -> None:
        if self._agent:
            self._agent.expect_commands()

    def close(self) -> None:
        self.links.clear()
        with contextlib.ExitStack() as stack:
            if self._fleet:
                self._fleet.begin_close()
                stack.callback(self._close_fleet, self._fleet)
            if self._agent:
                self._agent.close()

    def send(self, name: str, message: Message, blobs: Sequence[Blob] = ()) -> None:
        if link := self.links.get(name):
            link(message, blobs)

    def send_if_linked(self, name: str, link: Send, message: Message) -> None:
        """Only to that very agent, and not to one that has replaced it."""
        if self.links.get(name) is link:
            link(message, ())

    def tell_every_worker(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        """Those that start later hear it too, before any task."""
        self._standing.append((("standing", message), blobs))
        for link in self.links.values():
            link(*self._standing[-1])

    def host_up(self, number: int, link: Link, facts: Facts) -> None:
        self._up(number, link.send, facts)
        link.send(("ping", time.monotonic()))

    def received(self, number: int, message: Message, blobs: Sequence[Blob]) -> None:
        if message[0] == "pong":
            # One early measurement, taken while hosts are starting, so it is capped.
            self._cluster.spaces[self._names[number]].latency = min(time.monotonic() - message[1], 0.1)
        elif message[0] != "ready":
            self._master.received(message, blobs)

    def host_lost(self, number: int, why: str) -> None:
        name = self._names[number]
        if self.links.pop(name, None):
            self._lost[name] = why
            self._master.observer.host_lost(name, why)
            self._master.host_lost(name)
            self._master.wake()
            if len(self._lost) == 1:
                self._check_for_dead_end(False)

    def host_failed(self, number: int, error: HostError) -> None:
        raise error

    def misfit(self, need: Resources) -> str | None:
        if need == Resources():
            return None
        from sos_exec.engine.wording import describe_hosts, describe_need

        if not self._known.could_fit(need):
            capacities = [space.capacity for space in self._known.spaces.values()]
            return (
                f"a task asks for {describe_need(need)}, which never fits on {describe_hosts(capacities)}.\n"
                "Ask for less, or give the run more with -j."
            )
        return None

    def awaited(self, need: Resources) -> str:
        from sos_exec.engine.wording import describe_need

        if self._cluster.could_fit(need):
            return "a free slot" if need == Resources() else f"{describe_need(need)} to be free"
        return f"{', '.join(self._lost)} to come back" if self._lost else "hosts to start"

    def _close_fleet(self, fleet: Fleet) -> None:
        try:
            fleet.close()
        finally:
            if fleet.may_have_tasks:
                self._master.observer.left_unreachable_host()

    def _start_own_agent(self) -> None:
        host, settings = self.own_host, self._settings
        directory = os.path.expanduser(settings.workdir_of(host) or settings.directory)
        if not os.path.isdir(directory):
            raise HostError(
                f"{host.name}: the directory {directory} is missing\nCreate it, or use --workdir."
            )
        environment = settings.environment
        if "MODULESHOME" in environment or "LMOD_CMD" in environment:
            from sos_exec.engine.remote.environment import module_function

            environment = {**environment, **module_function(environment)}
        keeper = Keeper.spawn(environment, host.python or settings.python, host.prolog or settings.prolog)
        self.keeper_pid = keeper.pid
        self._agent = Agent(
            self._master.loop,
            keeper,
            send=self._from_own_agent,
            name=host.name,
            directory=directory,
            environment={},
        )

    def _from_own_agent(self, message: Message, blobs: Sequence[Blob]) -> None:
        if message[0] != "ready":
            self._master.received(message, blobs)
        elif self._agent and self._own_number is not None:
            self._up(self._own_number, self._agent.receive, gather_facts(self._settings.environment))

    def _up(self, number: int, send: Send, facts: Facts) -> None:
        name, capacity = (
            self._names[number],
            capacity_of(self._hosts[number], facts, self._settings.allocation),
        )
        self.links[name] = send
        self._lost.pop(name, None)
        for message, blobs in self._standing:
            send(message, blobs)
        self._cluster.add(name, capacity, number)
        self._master.scheduler.hosts_changed()
        self._master.observer.host_up(name, capacity)
        if name not in self._known.spaces:
            self._known.add(name, capacity)
            if len(self._known.spaces) == len(self._hosts):
                self.all_started = True
                self._master.hosts_complete()
        self._master.wake()

    def _check_for_dead_end(self, stuck_before: bool) -> None:
        """End the run if, for a while, nothing has been able to run on the hosts that are left."""
        from sos_exec.engine.remote.timing import fence_seconds

        scheduler = self._master.scheduler
        stuck = bool(self.all_started and scheduler.shapes and not scheduler.lanes.holding)
        stuck = stuck and not any(map(self._cluster.could_fit, scheduler.shapes))
        stuck = stuck and not (self._fleet and self._fleet.expects_a_return)
        if self._lost and stuck and stuck_before:
            what = "the hosts that are left are too small" if self.links else "every host is lost"
            raise HostError("\n  ".join([what, *(f"{name}: {why}" for name, why in self._lost.items())]))
        if self._lost:
            self._master.loop.call_later(
                fence_seconds(self._settings) / 4, lambda: self._check_for_dead_end(stuck)
            )


def capacity_of(host: Host, facts: Facts, allocation: Allocation | None = None) -> Capacity:
    """What the user or the allocation says of a host beats what the host says of itself."""
    gpus = facts.gpus
    member = allocation and allocation.find(host.name)
    granted = allocation.gpu_ids.get(member.name) if allocation and member else None
    # Where the scheduler has confined the agent, the GPUs that it sees are numbered afresh.
    if granted and not 0 < len(gpus) <= len(granted):
        gpus = granted
    if host.gpus is not None:
        gpus = gpus[: host.gpus] or tuple(map(str, range(host.gpus)))
    return Capacity(
        slots=facts.cores if host.slots is None else host.slots,
        memory=facts.memory if host.memory is None else host.memory,
        gpus=gpus,
    )
