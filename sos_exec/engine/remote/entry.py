"""Where an agent on another host begins."""

from __future__ import annotations

import gc
import os
import signal
import sys
import types

from sos_exec.engine.keeper import Keeper
from sos_exec.engine.remote.ticket import Ticket, read_ticket
from sos_exec.engine.remote.timing import Timing


def main() -> None:
    ticket = Ticket._make(read_ticket())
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
        _import_bare_zmq()  # only now: the keeper must stay free of ZeroMQ
        from sos_exec.engine.remote.visit import Visit

        gc.freeze()
        gc.enable()
        status = Visit(ticket, keeper).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(status)  # the master is waiting, and a tunnel's threads never end


def _import_bare_zmq() -> None:
    """Leave out pyzmq's convenience layer, which we do not use: it is a sixth of an agent's start."""
    empty = sys.modules["zmq.sugar"] = types.ModuleType("zmq.sugar")
    vars(empty)["__all__"] = []
    try:
        import zmq  # noqa: F401
    except (AttributeError, NameError, ImportError):  # a pyzmq that cannot do without it
        del sys.modules["zmq.sugar"]
