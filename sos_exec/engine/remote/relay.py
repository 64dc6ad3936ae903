"""The near side of a relocated command: it stands in for that command at the terminal."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import IO

from sos_exec.core.errors import HostError, StorageError
from sos_exec.engine.remote import diagnosis, frames
from sos_exec.engine.remote.frames import FrameWriter, in_background, write_all
from sos_exec.engine.remote.launchers import choose_launcher, setup_for
from sos_exec.engine.remote.script import write_script
from sos_exec.engine.remote.timing import Timing, fence_seconds
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host
from sos_exec.hosts.local import is_local

_RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Relay:
    def __init__(self, hosts: Sequence[Host], argv: Sequence[str], settings: Settings) -> None:
        self._name = hosts[0].name
        self._timing = Timing(fence_seconds(settings))
        self._launcher = choose_launcher(hosts[0], settings._replace(allocation=None), self._timing)
        self._setup = setup_for(hosts[0], settings._replace(needs_shared_directory=True))
        # Seen from there, this machine is no longer localhost.
        named = [host._replace(name=os.uname().nodename) if _is_loopback(host) else host for host in hosts]
        plain_hosts = [tuple(host._replace(workdir=settings.workdir_of(host))) for host in named]
        terminals = [fd for fd in (1, 2) if os.isatty(fd)]
        environment = dict(self._setup.environment)
        self._ticket = (list(argv), plain_hosts, environment, terminals, _size(), self._timing.fence)
        self._printed = b""
        self._dropped_output = False
        self._credits = threading.Semaphore(frames.INPUT_CREDITS)
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # safe in a signal handler

    def run(self, with_input: bool) -> int:
        (far_stdin, to_far), (from_far, far_stdout), (errors, far_stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            pid = self._launcher.spawn(["bash", "-s"], far_stdin, far_stdout, far_stderr)
        except OSError as error:
            raise diagnosis.cannot_launch(self._name, self._launcher, error) from None
        for fd in (far_stdin, far_stdout, far_stderr):
            os.close(fd)
        listener = in_background(self._keep_errors, errors)
        script = write_script(self._setup, "relocated", self._ticket, over_ssh=True)
        in_background(self._send_script, to_far, script.text)
        deadline = threading.Timer(self._timing.start_limit, os.killpg, [pid, signal.SIGTERM])
        deadline.start()
        status, started = None, False
        try:
            with open(from_far, "rb") as output:
                started = any(line.endswith(frames.READY_MARK) for line in output)
                overdue = not deadline.is_alive()
                deadline.cancel()
                if started:
                    status = self._relay(output, FrameWriter(to_far), with_input)
                elif not overdue:
                    listener.join(2)
        finally:
            deadline.cancel()
            os.killpg(pid, signal.SIGTERM)
            launcher_status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status is not None:
            return status
        listener.join(1)
        facts = self._name, self._launcher, self._setup, self._printed
        if started:
            raise HostError(
                f"{self._name}: the connection to the master was lost\n{diagnosis.evidence(*facts[1:])}\n"
                "The run stops by itself. Continue it on that host with `sos-exec resume`."
            )
        if overdue:
            raise diagnosis.overdue(*facts, self._timing.start_limit)
        raise diagnosis.diagnose(*facts, launcher_status)

    def _relay(self, output: IO[bytes], far: FrameWriter, with_input: bool) -> int | None:
        in_background(self._send_input, far, with_input)
        in_background(self._send_signals, far)
        with self._catching_signals():
            for kind, data in frames.read_frames(output):
                if kind == frames.EXIT:
                    return int(data)
                if kind == frames.GAVE_UP:
                    raise HostError(
                        f"{self._name}: it heard nothing from this machine for {self._timing.reassign:g} s, "
                        "and stopped the run.\nResume it with --detach, so that it needs no relay."
                    )
                if kind == frames.CREDIT:
                    self._credits.release()
                elif kind == frames.RECEIPT:
                    far.send(frames.RECEIPT, b"%d" % (not self._dropped_output))
                else:
                    self._print(kind, data, far)
        return None

    def _print(self, stream: int, data: bytes, far: FrameWriter) -> None:
        try:
            write_all(stream, data)
        except BrokenPipeError:  # as after `| head`: the command is to find out in the usual way
            self._dropped_output = True
            far.send(frames.CLOSED, b"%d" % stream)
        except OSError as error:
            raise StorageError(f"cannot write the output: {error.strerror}") from None

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        heeded = [
            number for number in (*_RELAYED, signal.SIGWINCH) if signal.getsignal(number) != signal.SIG_IGN
        ]
        before = {number: signal.signal(number, lambda got, _: self._signals.put(got)) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _send_script(self, fd: int, text: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # its stderr will say why
            write_all(fd, text)

    def _send_input(self, far: FrameWriter, wanted: bool) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # in the background, get an error instead
        with contextlib.suppress(OSError):
            while wanted and self._credits.acquire() and (data := os.read(0, frames.CHUNK)):
                far.send(frames.STDIN, data)
        far.send(frames.STDIN)

    def _send_signals(self, far: FrameWriter) -> None:
        connected = True
        while connected:
            try:
                number = self._signals.get(timeout=self._timing.heartbeat)
            except queue.Empty:
                connected = far.send(frames.ALIVE)
            else:
                resized = number == signal.SIGWINCH
                far.send(*((frames.RESIZE, _size()) if resized else (frames.SIGNAL, b"%d" % number)))

    def _keep_errors(self, fd: int) -> None:
        with open(fd, "rb", buffering=0) as errors:
            while data := errors.read(frames.CHUNK):
                self._printed = (self._printed + data)[-8192:]


def _is_loopback(host: Host) -> bool:
    return host.name.lower().startswith(("localhost", "127.", "::1")) and is_local(host)


def _size() -> bytes:
    """Our terminal's `struct winsize`, if we have one."""
    import fcntl
    import termios

    for fd in (2, 1):
        with contextlib.suppress(OSError):
            return fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8))
    return bytes(8)
