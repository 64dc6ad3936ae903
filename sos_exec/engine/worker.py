"""The start of a worker."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import sys

from sos_exec.engine.board import WorkerBoard
from sos_exec.engine.channel import Channel
from sos_exec.engine.libc import adopt_orphans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def load_runner(*, calls: bool) -> Callable[[Channel, WorkerBoard], None]:
    """In the keeper, so that its workers need not each import it."""
    if calls:
        from sos_exec.engine.calls.runner import serve
    else:
        from sos_exec.engine.command_runner import serve
    return serve


def prepare_worker(calls: bool, socket: int, board: int, *output: int) -> Callable[[], None]:
    """Returns what to run after the fork."""
    serve = load_runner(calls=calls)

    def run() -> None:
        os.setpgid(0, 0)
        adopt_orphans()
        # A task that asks the terminal for a password then fails, instead of being stopped for ever.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), *output)):
            if fd != target:
                os.dup2(fd, target)
                os.close(fd)
        try:
            serve(Channel(socket), WorkerBoard(board))
        except (EOFError, ConnectionError):
            pass
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        if not calls:
            os._exit(0)
        sys.exit(0)  # the ordinary way out, which flushes the files that tasks have left open

    return run
