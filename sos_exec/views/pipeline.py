"""Where a pipe leads, since lines can be redrawn only on a terminal that nothing else writes to."""

from __future__ import annotations

import contextlib
import os
import stat


def is_piped_to_terminal(fd: int) -> bool:
    """True for `| tee out`, `| less` and a reader that is not known; false for `| gzip > out`."""
    mode = os.fstat(fd).st_mode
    if not stat.S_ISFIFO(mode):
        return stat.S_ISSOCK(mode)
    outputs: dict[str, set[str]] = {}  # of our session's processes, by their standard input
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.getsid(int(pid)) == os.getsid(0):
                source, target = (os.readlink(f"/proc/{pid}/fd/{number}") for number in (0, 1))
                outputs.setdefault(source, set()).add(target)
    terminals = {os.readlink("/proc/self/fd/2"), "/dev/tty"}

    def leads_there(place: str) -> bool:
        if not place.startswith(("pipe:", "socket:")):
            return place in terminals
        return place not in outputs or any(map(leads_there, outputs.pop(place)))

    pipe = os.readlink(f"/proc/self/fd/{fd}")
    return not pipe.startswith("pipe:") or leads_there(pipe)
