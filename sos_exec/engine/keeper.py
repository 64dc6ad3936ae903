"""Starting a host's keeper."""

from __future__ import annotations

import os
import sys

from sos_exec.engine.blobs import memory_file
from sos_exec.engine.channel import socket_pair

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The working directory comes off the path: a user's random.py must not stand in for Python's.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[1:-1]]; "
    "from sos_exec.engine.keeper_process import main; main()"
)
_SOCKET_FD = 63  # out of the way of a prolog's redirections


class Keeper:
    """The agent's hold on its keeper: a socket, and for a child of ours its pid and what it has printed."""

    def __init__(self, fd: int, pid: int | None = None, log: int | None = None, command: str = "") -> None:
        self.fd = fd
        self.grace = 5.0  # from TERM to KILL
        self.pid, self._log, self._command = pid, log, command

    @classmethod
    def fork_above(cls, grace: float = 5.0) -> Keeper:
        """Call before any thread exists. This process stays behind as the keeper; its child returns."""
        from sos_exec.engine.keeper_process import KeeperProcess
        from sos_exec.engine.libc import adopt_orphans

        ours, theirs = socket_pair()
        adopt_orphans()
        if agent := os.fork():
            os.close(ours)
            KeeperProcess(theirs, agent, grace).serve()
        os.close(theirs)
        keeper = cls(ours)
        keeper.grace = grace
        return keeper

    @classmethod
    def spawn(cls, environment: dict[str, str], python: str | None, prolog: str | None) -> Keeper:
        """A freshly executed keeper, since the master's process may have threads and gigabytes."""
        argv = [
            python or sys.executable,
            "-c",
            _START,
            *([] if python else [_PACKAGE_PARENT]),
            str(_SOCKET_FD),
        ]
        command = argv[0]
        if prolog or python:
            from sos_exec.engine.prolog import with_prolog

            command = f"{prolog}; {command}" if prolog else command
            argv = with_prolog(prolog, argv)
        ours, theirs = socket_pair()
        log = memory_file("sos-exec-keeper")
        actions = [
            (os.POSIX_SPAWN_DUP2, log, 1),
            (os.POSIX_SPAWN_DUP2, log, 2),
            (os.POSIX_SPAWN_DUP2, theirs, _SOCKET_FD),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ]
        # A group of its own, so that Ctrl-C reaches only the master, which decides what it means.
        pid = os.posix_spawnp(argv[0], argv, environment, file_actions=actions, setpgroup=0, setsigmask=())
        os.close(theirs)
        return cls(ours, pid, log, command)

    def wait(self) -> str:
        """Once its socket has closed: reap it, and return what is known of its end."""
        pid, self.pid = self.pid, None
        if pid is None or self._log is None:
            return ""
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # the user's program reaps all children
            status = 0
        with open(self._log, errors="replace") as log:
            log.seek(0)
            printed = "\n          ".join(log.read().strip().splitlines()[-10:])
        return f" with status {status}\n  ran:    {self._command}\n  stderr: {printed or '(nothing)'}"
