"""The far side of a relocated command: it runs the command as its child, and stops it if the relay goes."""

from __future__ import annotations

import contextlib
import fcntl
import os
import queue
import runpy
import select
import signal
import socket
import struct
import sys
import termios
import time
import tty

from sos_exec.engine.remote import frames, relocate
from sos_exec.engine.remote.environment import portable_environment
from sos_exec.engine.remote.frames import FrameWriter, in_background, write_all
from sos_exec.engine.remote.ticket import STDIN_FD, STDOUT_FD, encode_ticket, read_ticket
from sos_exec.engine.remote.timing import STOP_GRACE, Timing
from sos_exec.hosts.host import Host
from sos_exec.hosts.local import is_local

# After the command's exit, something that it has left in the background may keep its pipes, and even print.
_LAST_PAUSE, _LINGER = 0.05, 1.0


def main() -> None:
    argv, hosts, environment, terminals, size, fence = read_ticket()
    import click  # noqa: F401 - if it is missing, that is best said while we are still starting

    command_stdin, feed = os.pipe()
    ours, theirs = {}, {}
    terminal = os.openpty() if terminals else None
    for stream in (frames.STDOUT, frames.STDERR):
        ours[stream], theirs[stream] = terminal if terminal and stream in terminals else os.pipe()
    if terminal:
        tty.setraw(terminal[1])  # the real terminal does the translating
        fcntl.ioctl(terminal[0], termios.TIOCSWINSZ, size)
    receipts, asking = socket.socketpair()
    pid = os.fork()
    if not pid:
        os.setpgid(0, 0)
        receipts.close()
        relocate.receipts = asking.detach()
        for target, fd in {frames.STDIN: command_stdin, **theirs}.items():
            os.dup2(fd, target)
        for fd in {command_stdin, feed, *ours.values(), *theirs.values(), STDIN_FD, STDOUT_FD}:
            os.close(fd)
        return _run_command(argv, [Host._make(host) for host in hosts], environment)
    for fd in {command_stdin, asking.detach(), *theirs.values()}:
        os.close(fd)
    _Attendant(pid, feed, {fd: stream for stream, fd in ours.items()}, receipts, Timing(fence)).serve()
    os._exit(0)


def _run_command(argv: list[str], hosts: list[Host], environment: dict[str, str]) -> None:
    from sos_exec.engine.libc import libc

    libc.prctl(1, signal.SIGTERM, 0, 0, 0)  # PR_SET_PDEATHSIG; a fork that detaches is free of it
    # This host's prolog has served to start Python. It will run again for this host's tasks, and no others.
    for name in portable_environment(os.environ):
        del os.environ[name]
    os.environ.update(environment)
    first = hosts[0]._replace(user=None, workdir=hosts[0].workdir and os.getcwd())
    if not is_local(first):  # an alias that only the user's ssh_config knows
        first = first._replace(name=os.uname().nodename)
    os.environ[relocate.HOSTS_VARIABLE] = encode_ticket(tuple(map(tuple, [first, *hosts[1:]])))
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115 - the old ones knew other files
    sys.argv = ["sos-exec", *argv]
    runpy.run_module("sos_exec", run_name="__main__")


class _Attendant:
    def __init__(
        self, pid: int, feed: int, outputs: dict[int, int], receipts: socket.socket, timing: Timing
    ) -> None:
        self._pid, self._feed, self._outputs, self._timing = pid, feed, outputs, timing
        self._receipts = receipts
        self._near = FrameWriter(STDOUT_FD)
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unwanted: set[int] = set()
        self._heard = time.monotonic()
        self._exited = self._fell_silent = False

    def serve(self) -> None:
        write_all(STDOUT_FD, frames.READY_MARK)
        for job in (self._listen, self._feed_input, self._watch_silence):
            in_background(job)
        copier = in_background(self._copy_output)
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._exited = True
        self._receipts.shutdown(socket.SHUT_RDWR)  # a fork that has detached holds the other end
        copier.join()
        if code and self._fell_silent:
            self._near.send(frames.GAVE_UP)
        self._near.send(frames.EXIT, b"%d" % (code if code >= 0 else 128 - code))

    def _listen(self) -> None:
        with contextlib.suppress(OSError), open(STDIN_FD, "rb") as source:
            for kind, data in frames.read_frames(source):
                self._heard = time.monotonic()
                if kind == frames.STDIN:
                    self._input.put(data)
                elif kind == frames.SIGNAL:
                    self._signal(int(data))
                elif kind == frames.RECEIPT:
                    with contextlib.suppress(BrokenPipeError):  # it has stopped waiting
                        self._receipts.send(data)
                elif kind == frames.CLOSED:
                    self._unwanted.add(int(data))
                elif kind == frames.RESIZE:
                    for fd in filter(os.isatty, list(self._outputs)):
                        fcntl.ioctl(fd, termios.TIOCSWINSZ, data)
                    self._signal(signal.SIGWINCH)
        self._give_up()

    def _watch_silence(self) -> None:
        while (left := self._heard + self._timing.reassign - time.monotonic()) > 0:
            time.sleep(left)
        self._fell_silent = True
        self._give_up()

    def _give_up(self) -> None:
        self._signal(signal.SIGTERM)
        time.sleep(STOP_GRACE + 3)
        self._signal(signal.SIGKILL)
        os._exit(1)  # the other threads may be stuck writing to a dead connection

    def _signal(self, number: int) -> None:
        if not self._exited:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _feed_input(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            while data := self._input.get():
                write_all(self._feed, data)
                self._near.send(frames.CREDIT)
        os.close(self._feed)

    def _copy_output(self) -> None:
        outputs, asking = self._outputs, [self._receipts.fileno()]
        deadline = None
        while outputs or asking:
            for fd in [fd for fd, stream in outputs.items() if stream in self._unwanted]:
                self._close_output(fd)
            if self._exited and not deadline:
                deadline = time.monotonic() + _LINGER
            ready = select.select([*outputs, *asking], [], [], _LAST_PAUSE if deadline else 0.5)[0]
            if deadline and (not ready or time.monotonic() > deadline):
                return self._copy_what_is_waiting()
            for fd in outputs.keys() & ready:
                self._copy_some(fd)
            if asking and asking[0] in ready:
                if _read(asking[0]):
                    self._copy_what_is_waiting()
                    self._near.send(frames.RECEIPT)
                else:
                    asking.clear()

    def _copy_what_is_waiting(self) -> None:
        """And little more: something in the background may never stop printing."""
        for fd in list(self._outputs):
            waiting = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0]
            left = waiting + frames.CHUNK  # a terminal counts only a part of what it holds
            while left > 0 and fd in self._outputs and select.select([fd], [], [], 0)[0]:
                left -= self._copy_some(fd)

    def _copy_some(self, fd: int) -> int:
        if data := _read(fd):
            self._near.send(self._outputs[fd], data)
        else:
            self._close_output(fd)
        return len(data)

    def _close_output(self, fd: int) -> None:
        del self._outputs[fd]
        os.close(fd)


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, frames.CHUNK)
    except OSError:  # how a terminal says that it is closed
        return b""
