"""All the hosts of a run other than the master's own."""

from __future__ import annotations

import contextlib
import os
import resource
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from sos_exec.core.errors import HostError
from sos_exec.engine.blobs import DESCRIPTOR_BUDGET, Blob
from sos_exec.engine.facts import Facts
from sos_exec.engine.loop import Loop, Timer
from sos_exec.engine.remote.hub import Hub, MasterLink
from sos_exec.engine.remote.launch import Launch
from sos_exec.engine.remote.member import Member
from sos_exec.engine.remote.sharing import SharedDirectory
from sos_exec.engine.remote.timing import STOP_GRACE, Timing, fence_seconds
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host

if TYPE_CHECKING:
    from sos_exec.engine.channel import Message

_LOGINS_AT_ONCE = 64  # more would only slow each other down, and run into ssh's time limit
_SPARE_DESCRIPTORS = 64 + _LOGINS_AT_ONCE + DESCRIPTOR_BUDGET
_STRANGERS = 65536  # libzmq accepts any connection, and keeps a silent one for 30 s


class Listener(Protocol):
    def host_up(self, number: int, link: MasterLink, facts: Facts) -> None:
        """Again, with a new link, when a lost host has returned."""

    def received(self, number: int, message: Message, blobs: list[Blob]) -> None:
        """In order, exactly once, and never after `host_lost`."""

    def host_lost(self, number: int, why: str) -> None:
        """Its tasks have surely stopped."""

    def host_failed(self, number: int, error: HostError) -> None:
        """It could not be started the first time."""


class Fleet:
    hub: Hub

    def __init__(
        self,
        loop: Loop,
        hosts: dict[int, Host],
        settings: Settings,
        listener: Listener,
        probing: bool = False,
    ) -> None:
        self.loop, self.settings, self.listener, self.probing = loop, settings, listener, probing
        self.timing = Timing(fence_seconds(settings))
        self.members = {number: Member(self, number, host) for number, host in hosts.items()}
        self.launches: list[Launch] = []  # until they are reaped
        self.shared_directory: SharedDirectory | None = None
        self.closing = False
        self._queued: deque[Member] = deque()
        self._logging_in: set[Member] = set()
        self._ticker: Timer | None = None
        self._own_directory: str | None = None

    def start(self) -> None:
        express_pipes = _reserve_descriptors(len(self.members))
        if self.settings.needs_shared_directory:
            self.shared_directory = SharedDirectory(self.settings.directory)
        self.hub = Hub(self.loop, self.settings.interface, express_pipes, self.timing.fence)
        self._tick()
        for member in self.members.values():
            self.queue_login(member)

    def begin_close(self) -> None:
        """Tell the agents to stop, without waiting. Their tasks' last words are still delivered."""
        if not self.closing:
            self.closing = True
            for member in self.members.values():
                member.stop()

    def close(self) -> None:
        """Blocks until the agents that can be reached are gone. The others stop themselves."""
        if self._ticker is None:
            return
        try:
            self.begin_close()
            self._wait(STOP_GRACE + 4, lambda: all(member.stopped for member in self.members.values()))
            self._wait(2, self._launchers_gone)
        finally:
            self._ticker.cancel()
            self._ticker = None
            self.hub.close()
            for launch in self.launches:
                launch.kill()
            if self._own_directory:
                with contextlib.suppress(OSError):
                    os.rmdir(self._own_directory)

    @property
    def may_have_tasks(self) -> bool:
        """After `close`: some host never said that it had stopped them."""
        return any(member.may_have_tasks for member in self.members.values())

    @property
    def expects_a_return(self) -> bool:
        return any(member.may_return for member in self.members.values())

    def queue_login(self, member: Member) -> None:
        self._queued.append(member)
        self.loop.defer(self._start_login)

    def finish_login(self, member: Member) -> None:
        self._logging_in.discard(member)
        self.loop.defer(self._start_login)

    def private_directory(self) -> str:
        """For start-up scripts that cannot go by stdin. The hosts must share it."""
        if not self.settings.private_directory and not self._own_directory:
            import tempfile

            self._own_directory = tempfile.mkdtemp(prefix=".sos-exec-", dir=os.path.expanduser("~"))
        return self.settings.private_directory or self._own_directory or ""

    def _start_login(self) -> None:
        if self._queued and len(self._logging_in) < _LOGINS_AT_ONCE and not self.closing:
            member = self._queued.popleft()
            self._logging_in.add(member)
            member.start()

    def _tick(self) -> None:
        seconds = min(self.timing.fence / 20, 1)
        self._ticker = self.loop.call_later(seconds, self._tick)
        for launch in self.launches:
            if not launch.linked or self.closing:  # a linked one's end shows on its stderr, or as silence
                launch.poll()
        self.launches = [launch for launch in self.launches if launch.status is None]
        if not self.closing:
            for member in self.members.values():
                member.tick(seconds)

    def _launchers_gone(self) -> bool:
        while self.launches and self.launches[-1].status is not None:
            self.launches.pop()
        return not self.launches

    def _wait(self, seconds: float, finished: Callable[[], bool]) -> None:
        timer = self.loop.call_later(seconds, lambda: timer.cancel())
        self.loop.run_until(lambda: timer.callback is None or finished())
        timer.cancel()


def _reserve_descriptors(hosts: int) -> int:
    """Each host needs its link and its launcher's stderr. Returns how many may have an express pipe too."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < (needed := 2 * hosts + min(_SPARE_DESCRIPTORS, 32 + hosts)):
        raise HostError(
            f"{hosts} hosts need {needed} open files, but the limit is {hard}. "
            "Have the hard limit raised (ulimit -Hn), or use fewer hosts."
        )
    if soft < (wanted := 4 * hosts + _SPARE_DESCRIPTORS + _STRANGERS):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
    return hard - needed
