"""The life of one other host: queued, starting, up, and after a loss resting until it is tried again."""

from __future__ import annotations

import contextlib
import os
import random
import signal
from typing import TYPE_CHECKING

from sos_exec.engine.blobs import Blob
from sos_exec.engine.facts import Facts
from sos_exec.engine.remote import diagnosis
from sos_exec.engine.remote.hub import MasterLink
from sos_exec.engine.remote.launch import Launch
from sos_exec.engine.remote.launchers import choose_launcher, setup_for
from sos_exec.engine.remote.ticket import Ticket
from sos_exec.engine.remote.timing import STOP_GRACE
from sos_exec.hosts.host import Host

if TYPE_CHECKING:
    from sos_exec.engine.channel import Message
    from sos_exec.engine.remote.fleet import Fleet

_BUSY_SERVER_RETRIES = 8


class Member:
    def __init__(self, fleet: Fleet, number: int, host: Host) -> None:
        self._fleet, self.number, self.host = fleet, number, host
        self.launcher = choose_launcher(host, fleet.settings, fleet.timing)
        self._setup = setup_for(host, fleet.settings)
        self._must_share = fleet.settings.needs_shared_directory and not fleet.settings.workdir_of(host)
        self._link: MasterLink | None = None
        self._launch: Launch | None = None
        self._up = self._was_ever_up = self._left_running = False
        self._age = 0.0
        self._failures = 0
        self._marker: str | None = None
        self._facts: Facts | None = None

    def start(self) -> None:
        fleet, hub = self._fleet, self._fleet.hub
        self._age = 0.0
        self._link = link = MasterLink(hub, self._greet, self._on_goodbye, self._on_fault)
        allocation = fleet.settings.allocation
        ticket = Ticket(
            name=self.host.name,
            session=link.session,
            addresses=hub.addresses,
            port=hub.port,
            master_public=hub.keys.master_public,
            agent_secret=hub.keys.agent_secret,
            fence=fleet.timing.fence,
            may_tunnel=self.launcher.over_ssh,
            scheduled=not self.launcher.over_ssh,
            warning_signals=tuple(map(int, allocation.warning_signals)) if allocation else (),
            probing=fleet.probing,
        )
        try:
            self._launch = Launch(
                fleet.loop,
                self.launcher,
                self._setup,
                ticket,
                fleet.private_directory,
                hub.connect_locally,
                lambda: self._on_launch_change(link),
            )
        except OSError as error:
            self._fail(diagnosis.cannot_launch(self.host.name, self.launcher, error))
        else:
            fleet.launches.append(self._launch)

    def tick(self, seconds: float) -> None:
        """Time is counted in ticks, so that a master that was held up blames nobody for it."""
        link, launch, timing = self._link, self._launch, self._fleet.timing
        if link is None or launch is None:
            return
        link.stream.acknowledge(only_if_owed=True)  # until then, the agent holds on to what it has sent
        link.silence += seconds
        self._age += seconds
        if self._up and link.silence >= timing.reassign + seconds:
            self._lose(f"nothing has been heard from it for {timing.reassign:g} s")
        elif not self._up and self._age > timing.start_limit:
            launch.read_log()
            name, limit = self.host.name, timing.start_limit
            self._fail(diagnosis.overdue(name, self.launcher, self._setup, launch.printed, limit))

    def stop(self) -> None:
        """An agent that can hear us stops its own tasks: a signal to srun would give them no grace."""
        link, timing = self._link, self._fleet.timing
        self._remove_marker()
        if link and link.has_connected and link.silence < timing.fence * 0.75:
            if not self._up:
                link.stream.deliver = lambda message, blobs: None
            link.stop_agent()
        else:
            self._left_running = self._up
            self._abandon()

    @property
    def may_have_tasks(self) -> bool:
        return self._up or self._left_running

    @property
    def may_return(self) -> bool:
        """It was lost, but has not yet failed to start again."""
        return self._was_ever_up and not self._up and not self._failures

    @property
    def stopped(self) -> bool:
        return self._link is None

    def _greet(self, message: Message, blobs: list[Blob]) -> None:
        link, launch = self._link, self._launch
        assert link is not None and launch is not None
        match message:
            case ("hello", facts, route, stamp):
                self._facts, link.route = Facts(**facts), route
                launch.hang_up()
                shared = self._fleet.shared_directory
                if not self._must_share or shared is None or shared.matches(stamp):
                    return self._admit(link, launch)
                self._marker = shared.place_marker()
                if self._marker:
                    return link.send(("look", os.path.basename(self._marker)))
            case ("seen", True):
                self._remove_marker()
                return self._admit(link, launch)
        self._fail(diagnosis.not_shared(self.host.name, self.launcher, self._setup, launch.printed))

    def _admit(self, link: MasterLink, launch: Launch) -> None:
        assert self._facts is not None
        fleet, number, received = self._fleet, self.number, self._fleet.listener.received
        self._up = self._was_ever_up = launch.linked = True
        self._failures = 0
        link.stream.deliver = lambda message, blobs: received(number, message, blobs)
        link.send(("welcome", launch.deferred))
        fleet.finish_login(self)
        fleet.listener.host_up(number, link, self._facts)

    def _on_launch_change(self, link: MasterLink) -> None:
        launch, fleet = self._launch, self._fleet
        if link is not self._link or launch is None:
            return
        if fleet.closing:
            if launch.script_ended:
                self._release()
        elif not self._up:
            if launch.script_ended or launch.status is not None:
                name, status = self.host.name, launch.status
                self._fail(diagnosis.diagnose(name, self.launcher, self._setup, launch.printed, status))
        elif launch.script_ended:
            # The launcher's exit alone would prove nothing. Even now, an agent that has lost its keeper may
            # be stopping its tasks, unless ssh has seen the last process there close its stderr.
            why = "its agent ended\n" + diagnosis.evidence(self.launcher, self._setup, launch.printed)
            all_gone = self.launcher.over_ssh and launch.status in (0, 1)
            fleet.loop.call_later(0 if all_gone else 2 * STOP_GRACE, lambda: self._lose_if_current(link, why))

    def _lose_if_current(self, link: MasterLink, why: str) -> None:
        if link is self._link:
            self._lose(why)

    def _on_goodbye(self, why: str) -> None:
        if self._fleet.closing:
            self._release()
        elif self._up:
            self._lose(f"its agent stopped, as {why}", signal_launcher=False)

    def _on_fault(self, what: str) -> None:
        """Its tasks may still run, so it is shut out and left to fall silent."""
        assert self._link is not None
        self._link.stop_agent()
        self._link.close()

    def _lose(self, why: str, signal_launcher: bool = True) -> None:
        if signal_launcher:
            self._abandon()
        self._release()
        if not self._fleet.closing:
            self._retry(self._fleet.timing.heartbeat)
            self._fleet.listener.host_lost(self.number, why)

    def _fail(self, error: diagnosis.StartError) -> None:
        overloaded = self._launch and diagnosis.server_was_busy(self._launch.printed)
        self._abandon()
        self._failures += 1
        self._fleet.finish_login(self)
        if self._was_ever_up:
            self._retry(self._fleet.timing.fence * min(self._failures / 4, 3))
        elif overloaded and self._failures <= _BUSY_SERVER_RETRIES:
            self._retry(self._failures * random.Random().uniform(0.1, 0.6))
        else:
            self._fleet.listener.host_failed(self.number, error)

    def _retry(self, seconds: float) -> None:
        self._fleet.loop.call_later(seconds, lambda: self._fleet.queue_login(self))

    def _abandon(self) -> None:
        if self._link:
            self._link.stop_agent()
        if self._launch and not self._launch.script_ended:
            self._launch.send_signal(signal.SIGTERM)
        self._release()

    def _release(self) -> None:
        self._remove_marker()
        if self._link:
            self._link.close()
        if self._launch:
            self._launch.linked = False
        self._link = self._launch = None
        self._up = False

    def _remove_marker(self) -> None:
        if self._marker:
            with contextlib.suppress(OSError):
                os.unlink(self._marker)
            self._marker = None
