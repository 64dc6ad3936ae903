"""`--detach`: carrying on in a session of our own, once the run is seen to be under way."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable

from sos_exec.engine.remote import relocate
from sos_exec.runs.store import Run, private, storing


def detach(run: Run) -> Callable[[], None]:
    """Returns in a child, whose stdout and stderr go to the run's log. Call the result once it is under way.

    The parent then prints the id and exits. If the child ends first, the parent tells why and how.
    """
    with storing(run.path):
        log = private(run.log, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    earlier = os.fstat(log).st_size
    listen, tell = os.pipe()
    child = os.fork()
    if not child:
        os.setsid()
        os.close(listen)
        relocate.receipts = None  # its output goes to the log
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        return lambda: _tell(tell)
    os.close(tell)
    signal.signal(signal.SIGINT, lambda *_: os.kill(child, signal.SIGINT))
    status = 0
    if not os.read(listen, 1):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.stderr.buffer.write(os.pread(log, os.fstat(log).st_size - earlier, earlier))
    if not status:
        print(run.id)
    sys.exit(status if status >= 0 else 128 - status)


def _tell(fd: int) -> None:
    with contextlib.suppress(BrokenPipeError):  # the user has logged out already
        os.write(fd, b"!")
    os.close(fd)
