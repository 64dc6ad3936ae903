"""An agent's stay on another host: find the master, be admitted, serve, stop everything, say goodbye."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import sys

from sos_exec import __version__
from sos_exec.core.errors import HostError
from sos_exec.engine.agent import Agent
from sos_exec.engine.blobs import Blob
from sos_exec.engine.facts import gather_facts
from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.keeper import Keeper
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.dial import check_client_keys, dial
from sos_exec.engine.remote.environment import module_function
from sos_exec.engine.remote.libzmq import Context
from sos_exec.engine.remote.sharing import stamp
from sos_exec.engine.remote.ticket import TUNNEL, Ticket
from sos_exec.engine.remote.timing import Timing
from sos_exec.engine.remote.uplink import Uplink

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.engine.channel import Message

_ENDING_SIGNALS = {getattr(signal, name): name for name in ("SIGTERM", "SIGHUP", "SIGINT")}


class Visit:
    _link: Uplink

    def __init__(self, ticket: Ticket, keeper: Keeper) -> None:
        self._ticket, self._keeper = ticket, keeper
        self._loop = Loop()
        self._agent: Agent | None = None

    def run(self) -> int:
        loop, ticket, grace = self._loop, self._ticket, Timing(self._ticket.fence).grace
        context = Context()
        key_check = check_client_keys(loop, context, ticket.master_public)
        line = dial(loop, context, ticket)
        if line is None:
            print(f"cannot reach the master at {', '.join(ticket.addresses)}, port {ticket.port}", flush=True)
            return 1
        self._link = link = Uplink(loop, line, ticket, self._before_welcome)

        def on_signal(number: int, frame: object) -> None:
            loop.call_threadsafe(lambda: link.end(f"it was sent {_ENDING_SIGNALS[number]}", grace))

        for number in set(_ENDING_SIGNALS).difference(ticket.warning_signals):
            signal.signal(number, on_signal)
        for warning in ticket.warning_signals:  # Slurm's --signal reaches the agents, but not the master
            signal.signal(warning, lambda got, _: loop.call_threadsafe(lambda: link.note("warning", got)))
        link.send(("hello", vars(gather_facts(os.environ)), line.address, stamp(".")))
        try:
            loop.run_until(lambda: link.ending)
        except HostError as error:
            link.end(str(error), grace)
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            link.end(f"it failed with {error!r}", grace)
        assert link.ending is not None
        why, grace = link.ending
        link.expect_to_close(2 * grace + 15)
        if self._agent:
            self._agent.close(grace)
        link.close(why)
        with ignoring(OSError):  # the goodbye may not get through
            print(f"the agent stopped, as {why}", flush=True)
        key_check.close()
        context.close()
        if line.address == TUNNEL:
            line.await_tunnel()
        return 0

    def _before_welcome(self, message: Message, blobs: list[Blob]) -> None:
        link = self._link
        match message:
            case ("look", name):
                link.send(("seen", os.path.exists(name)))
            case ("welcome", _) if self._ticket.probing:
                link.send(("described", describe_python()))
            case ("echo", *_):
                link.send(message, blobs)
            case ("welcome", deferred):
                additions = {name: value for name, value in deferred.items() if name not in os.environ}
                additions |= module_function({**os.environ, **additions})
                self._agent = agent = Agent(
                    self._loop,
                    self._keeper,
                    send=link.send,
                    name=self._ticket.name,
                    directory=_directory(),
                    environment=additions,
                )
                link.stream.deliver = agent.receive
                link.on_credit = lambda available: agent.resume() if available else agent.pause()


def _directory() -> str:
    """As it was spelt, if that was through a link: bash's `cd` has just set PWD."""
    return os.environ.get("PWD") or os.getcwd()


def describe_python() -> tuple[str, str, dict[str, str]]:
    """Its version, its path, and the versions of the packages that an agent needs ("missing" if so)."""
    from importlib import metadata

    packages = {"sos-exec": __version__}
    for name in ("pyzmq", "cloudpickle", "greenlet", "psutil", "cryptography"):
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            packages[name] = "missing"
    return sys.version.split()[0], sys.executable, packages
