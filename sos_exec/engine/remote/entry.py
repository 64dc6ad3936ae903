"""Where an agent on another host begins.

What it imports keeps clear of `typing`, `enum`, `re`, `contextlib` and `collections`: together they take
longer than Python's start.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import gc
import os
import sys

from sos_exec.engine.keeper import Keeper
from sos_exec.engine.remote.ticket import Ticket, read_ticket
from sos_exec.engine.remote.timing import Timing


def main() -> None:
    ticket = Ticket(**read_ticket())
    if ticket.scheduled:
        from sos_exec.systems.allocation import step_variables

        for name in step_variables():
            del os.environ[name]
    for number in ticket.warning_signals:  # the master decides what they mean
        signal.signal(number, lambda *_: None)
    keeper = Keeper.fork_above(Timing(ticket.fence).grace)
    status = 1
    try:
        gc.disable()
        from sos_exec.engine.remote.visit import Visit  # only now: the keeper must stay free of ZeroMQ

        gc.freeze()
        gc.enable()
        status = Visit(ticket, keeper).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(status)  # the master is waiting, and a tunnel's threads never end
