"""Every time limit between hosts, each a fixed part of the fence (20 s by default).

An agent counts from the last moment at which it knows that its words still reached the master's host:

    1.00  it sends SIGTERM to its tasks
    1.25  it sends SIGKILL
    1.30  if it is itself stuck or stopped, the kernel kills it, and its keeper does both by 1.55

The master counts from the agent's last word, at most 0.25 before that moment, and gives the tasks away at 2.

The agent knows that moment from TCP, which drops a connection whose beats go unacknowledged. Where TCP is
misled, as by a proxy, ZeroMQ's rarer pings put it at most 0.375 after the last word, which still leaves room.
"""

from __future__ import annotations

import os

from sos_exec.core.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.engine.settings import Settings

STOP_GRACE = 5.0  # from SIGTERM to SIGKILL
_SHORTEST_FENCE, _LONGEST_FENCE = 1.0, 3600.0  # ZeroMQ's heartbeats count tenths of a second in 16 bits


def fence_seconds(settings: Settings) -> float:
    text = os.environ.get("SOS_EXEC_FENCE")
    if not text:
        return settings.fence
    from sos_exec.core.units import parse_duration

    try:
        fence = parse_duration(text)
    except InputError as error:
        raise InputError(f"SOS_EXEC_FENCE: {error}") from None
    if not _SHORTEST_FENCE <= fence <= _LONGEST_FENCE:
        raise InputError(f"SOS_EXEC_FENCE is {text}: give a time from 1s to 1h")
    return fence


class Timing:
    def __init__(self, fence: float) -> None:
        self.fence = fence

    @property
    def heartbeat(self) -> float:
        return self.fence / 8

    @property
    def pause(self) -> float:
        """How long after its last word an agent that was held up may count itself as heard."""
        return self.fence / 4

    @property
    def grace(self) -> float:
        return min(self.fence / 4, STOP_GRACE)

    @property
    def last_resort(self) -> float:
        return self.fence * 1.3

    @property
    def reassign(self) -> float:
        return self.fence * 2

    @property
    def start_limit(self) -> float:
        """For a login, a prolog and Python's start together: shared file systems can be very slow."""
        return self.fence * 6

    def ping(self, tunnelled: bool) -> float:
        """Beats come together, but each of ZeroMQ's pings wakes the master. A tunnel has only these."""
        return self.heartbeat * (1 if tunnelled else 3)

    def heartbeat_timeout(self, tunnelled: bool) -> float:
        """A direct connection is given up early and made again. A tunnel has only the one."""
        return self.fence * (5 / 8 if tunnelled else 1 / 4)
