"""One run of a launcher, watched from the master's loop."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
from collections.abc import Callable

from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.launchers import Launcher
from sos_exec.engine.remote.script import ENDED, Setup, write_script
from sos_exec.engine.remote.ticket import TUNNEL_MARK, Ticket

_KEPT_BYTES = 8192
_EXIT_POLL = 0.002  # its stderr closes just before it can be reaped


class Launch:
    """`on_change` is called when the far script has ended, and when the launcher has exited.

    Once the agent is linked this costs one descriptor, for stderr.
    """

    def __init__(
        self,
        loop: Loop,
        launcher: Launcher,
        setup: Setup,
        ticket: Ticket,
        private_directory: Callable[[], str],
        connect_to_master: Callable[[], socket.socket],
        on_change: Callable[[], None],
    ) -> None:
        self._loop, self._launcher = loop, launcher
        self._connect_to_master, self._on_change = connect_to_master, on_change
        self.printed = b""
        self.linked = False  # its agent is at work
        self.status: int | None = None
        self._pid = self._stderr = -1
        self._stdio: socket.socket | None = None
        self._stdout_tail = b""
        self._relays: list[int] = []
        self._file = self._log = None
        if launcher.needs_file:
            self._file = os.path.join(private_directory(), f"start-{os.urandom(8).hex()}")
            self._log = self._file + ".log"
        text, self.deferred = write_script(
            setup, "entry", vars(ticket), over_ssh=launcher.over_ssh, log=self._log
        )
        self._unwritten = b"" if self._file else text
        try:
            if self._file:
                with open(self._file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(text)
            self._spawn()
        except OSError:
            self.close()
            raise

    @property
    def script_ended(self) -> bool:
        return ENDED.search(self.printed) is not None

    def hang_up(self) -> None:
        """Close its stdin and stdout: a linked agent does not mind, and a starting script gives up."""
        if self._stdio is not None:
            self._loop.set_reader(self._stdio.fileno(), None)
            self._loop.set_writer(self._stdio.fileno(), None)
            self._stdio.close()
            self._stdio = None

    def send_signal(self, number: int) -> None:
        self.hang_up()
        if self.status is None and self._launcher.may_be_signalled:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.poll(wait=self._launcher.may_be_signalled)
        self.close()

    def poll(self, wait: bool = False) -> None:
        """Its stderr cannot be relied on to close: a shared SSH connection may keep it."""
        if self.status is None and (status := _reap(self._pid, wait)) is not None:
            self.status = status
            self.close()
            self._on_change()

    def close(self) -> None:
        self.hang_up()
        while self._stderr >= 0 and self._read_stderr():
            pass
        self._close_stderr()
        self.read_log()
        for path in filter(None, (self._file, self._log)):
            with contextlib.suppress(OSError):
                os.unlink(path)
        while self._relays:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._relays[-1], signal.SIGKILL)
            _reap(self._relays.pop(), wait=True)

    def read_log(self) -> None:
        """Fetch what a launcher that hides stderr would not show."""
        if self._log:
            with contextlib.suppress(OSError), open(self._log, "rb") as log:
                log.seek(max(os.fstat(log.fileno()).st_size - _KEPT_BYTES, 0))
                self.printed += log.read()

    def _spawn(self) -> None:
        self._stdio, theirs = socket.socketpair()
        with theirs:
            self._stderr, stderr = os.pipe()
            os.set_blocking(self._stderr, False)
            stdout = theirs.fileno() if self._launcher.over_ssh else stderr
            try:
                argv = ["bash", self._file or "-s"]
                self._pid = self._launcher.spawn(argv, theirs.fileno(), stdout, stderr)
            finally:
                os.close(stderr)
        self._stdio.setblocking(False)
        self._loop.set_reader(self._stderr, self._on_stderr)
        self._loop.set_reader(self._stdio.fileno(), self._read_stdout)
        self._write_script()

    def _write_script(self) -> None:
        assert self._stdio is not None
        try:
            self._unwritten = self._unwritten[self._stdio.send(self._unwritten, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except ConnectionError:  # its stderr will say why
            return self.hang_up()
        self._loop.set_writer(self._stdio.fileno(), self._write_script if self._unwritten else None)

    def _read_stdout(self) -> None:
        assert self._stdio is not None
        try:
            data = self._stdio.recv(65536)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._stdout_tail = (self._stdout_tail + data)[-len(TUNNEL_MARK) :]
        if self._stdout_tail == TUNNEL_MARK:
            self._splice(self._stdio)
        elif data:
            return self._keep(data)  # a shell that turns us away may say why here
        self.hang_up()

    def _splice(self, stdio: socket.socket) -> None:
        """Join the launcher to our port by two `cat`s: heartbeats must pass while the GIL is held."""
        stdio.setblocking(True)
        try:
            with self._connect_to_master() as port:
                for source, sink in ((stdio, port), (port, stdio)):
                    streams = [
                        (os.POSIX_SPAWN_DUP2, source.fileno(), 0),
                        (os.POSIX_SPAWN_DUP2, sink.fileno(), 1),
                        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                    ]
                    # When the master dies, its side's `cat` takes the other with it, which ssh then notices.
                    follow = f"kill {self._relays[0]}" if self._relays else None
                    argv = ["sh", "-c", f"cat; {follow}"] if follow else ["cat"]
                    pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=streams, setpgroup=0)
                    self._relays.append(pid)
        except OSError as error:
            self._keep(f"cannot open a tunnel: {error}\n".encode())

    def _on_stderr(self) -> None:
        self._read_stderr()
        if self._stderr < 0 or self.script_ended:
            self._await_exit(_EXIT_POLL)
            self._on_change()

    def _await_exit(self, pause: float) -> None:
        self.poll()
        if self.status is None and pause < 1:
            self._loop.call_later(pause, lambda: self._await_exit(pause * 1.5))

    def _read_stderr(self) -> bool:
        try:
            data = os.read(self._stderr, 65536)
        except BlockingIOError:
            return False
        self._keep(data)
        if not data:
            self._close_stderr()
        return bool(data)

    def _keep(self, data: bytes) -> None:
        self.printed = (self.printed + data)[-_KEPT_BYTES:]

    def _close_stderr(self) -> None:
        if self._stderr >= 0:
            self._loop.set_reader(self._stderr, None)
            os.close(self._stderr)
            self._stderr = -1


def _reap(pid: int, wait: bool) -> int | None:
    try:
        found, status = os.waitpid(pid, 0 if wait else os.WNOHANG)
    except ChildProcessError:  # the user's program reaps all children
        return 0
    return os.waitstatus_to_exitcode(status) if found else None
