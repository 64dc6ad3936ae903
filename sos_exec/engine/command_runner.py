"""A worker that runs commands, one at a time."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import errno
import os
import resource
import select
import time

from sos_exec.engine.board import CURSOR, STOP, WorkerBoard
from sos_exec.engine.channel import Channel
from sos_exec.engine.direct import direct_call
from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.task_environment import BLAS_THREAD_VARIABLES, TaskVariables, enter_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sos_exec.engine.task_environment import Grant

_PIECE = 1 << 16
_PROMPT = 0.5  # output waits at most about this long, so that it can be followed
_TAIL = 2048
_GRACE = 5.0
_LINGER = 1.0  # for output from what a command left in the background, such as `> >(tee log)`
# A scheduler signals the master and its tasks together. The master must hear first, or a retry is spent.
_SIGNAL_HOLD = 1.0
_SCHEDULER_SIGNALS = (
    *(signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


def serve(channel: Channel, board: WorkerBoard) -> None:
    CommandRunner(channel, board).serve()


class CommandRunner:
    def __init__(self, channel: Channel, board: WorkerBoard) -> None:
        self._channel, self._board = channel, board
        self._leaving = False
        self._directory = ""
        self._grant: Grant | None = None
        self._environment: dict[bytes, bytes] = {}
        self._spared: set[int] = set()  # left in the background by commands that succeeded
        self._bell, push = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(push, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_term)
        # The state of the command that is running.
        self._batch = self._pid = 0
        self._ended: tuple[int, resource.struct_rusage] | None = None
        self._pipes: dict[int, int] = {}
        self._output = [b"", b"", b""]  # by stream: not yet sent
        self._tail = b""
        self._poll = select.poll()
        self._poll.register(self._bell, select.POLLIN)

    def serve(self) -> None:
        while True:
            for message, _ in self._channel.read():
                if message[0] == "host":
                    self._directory = message[2]
                    enter_host(*message[1:])
                    self._variables = TaskVariables()
                else:
                    self._run_batch(*message[1:])

    def _on_term(self, *_: object) -> None:
        """Stay until the command has gone: it may print as it cleans up, and needs its pipes for that."""
        if not self._pid:
            os._exit(0)
        self._leaving = True

    def _run_batch(self, batch: int, base: int, cell: int, solitary: bool, work: tuple[Grant, Any]) -> None:
        grant, (shell, commands) = work
        if grant != self._grant:
            variables = {"SHLVL": "0", **os.environ, **self._variables.of(grant)}
            if "SSH_CLIENT" in variables and variables["SHLVL"] == "0":
                variables["SHLVL"] = "1"  # or each bash would take itself for the login's, and run ~/.bashrc
            self._grant, self._environment = grant, _encoded(variables)
        self._batch, cells = batch, self._board.cells
        for ticket, command in enumerate(commands, base):
            cells[CURSOR] = ticket
            if ticket >= cells[cell] and self._board.is_void(cell, ticket):
                return
            if command:
                self._run(ticket, shell, *command)
            else:
                self._channel.send(("done", batch, ticket, 1, None, [None]))

    def _run(self, ticket: int, shell: str, *command: Any) -> None:
        start, began = time.time(), time.monotonic()
        self._output, self._tail, self._ended = [b"", b"", b""], b"", None
        log = command[-1]
        try:
            self._start(shell, *command)
        except (OSError, ValueError) as error:  # as bash would report it
            self._take(2, os.fsencode(f"sos-exec: cannot start the command: {error}\n"))
            code, stopped, cpu, peak = 127 if isinstance(error, FileNotFoundError) else 126, False, 0.0, 0
        else:
            stopped = self._wait(ticket)
            status, usage = self._ended or (signal.SIGKILL, None)
            code = os.waitstatus_to_exitcode(status)
            code = code if code >= 0 else 128 - code
            cpu, peak = (usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024) if usage else (0.0, 0)
        if peak <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024:
            peak = 0  # the kernel starts a child's count at its parent's, so a smaller peak is not known
        seconds = time.monotonic() - began
        self._close_pipes()
        pid, self._pid = self._pid, 0
        if self._leaving:
            os._exit(0)
        account = (*self._output[1:], code, start, seconds, cpu, peak, pid)
        if not code and not stopped:
            self._channel.send(("done", self._batch, ticket, 1, seconds, [account]))
            return
        if not stopped and code - 128 in _SCHEDULER_SIGNALS:
            time.sleep(_SIGNAL_HOLD)
        tail = _tail_of(f"{log}.{pid}.err") if log and pid else self._tail
        self._channel.send(("failed", self._batch, stopped, seconds, (*account, tail)))

    def _start(
        self,
        shell: str,
        name: str,
        run: str | tuple[str, ...],
        directory: str | None,
        additions: dict[str, str] | None,
        scripts: dict[str, str] | None,
        log: str | None,
    ) -> None:
        environment = self._environment
        if directory or additions or "OMP_NUM_THREADS" in run:
            environment = {**environment, **_encoded(additions or {})}
            if any("OMP_NUM_THREADS" in text for text in (run, additions or (), *(scripts or {}).values())):
                for variable in set(BLAS_THREAD_VARIABLES) - set(os.environ) - set(additions or ()):
                    environment.pop(variable.encode(), None)  # ours would override the count it sets
        environment[b"SOS_EXEC_TASK"] = os.fsencode(name)
        if directory:
            _make_directory(directory)
            environment[b"PWD"] = os.fsencode(directory)
        os.chdir(directory or self._directory)  # posix_spawn cannot
        for path, text in (scripts or {}).items():
            with open(os.open(path, _NEW_FILE, 0o777), "wb") as script:
                script.write(os.fsencode(text))
        streams: list[int] = []
        try:
            for stream, suffix in ((1, "out"), (2, "err")):
                streams.append(
                    os.open(f"{log}.new.{suffix}", _NEW_FILE, 0o666) if log else self._pipe(stream)
                )
            self._pid = _spawn(shell, run, environment, streams)
        finally:
            for fd in streams:
                os.close(fd)
            for suffix in ("out", "err")[: len(streams)] if log else ():
                # The name holds the pid, which is known only now.
                with ignoring(FileNotFoundError):  # the command has emptied its directory
                    os.rename(f"{log}.new.{suffix}", f"{log}.{self._pid}.{suffix}")

    def _pipe(self, stream: int) -> int:
        ours, theirs = os.pipe()
        self._pipes[ours] = stream
        self._poll.register(ours, select.POLLIN)
        return theirs

    def _close_pipes(self) -> None:
        while self._pipes:
            fd, _ = self._pipes.popitem()
            self._poll.unregister(fd)
            os.close(fd)

    def _wait(self, ticket: int) -> bool:
        """Whether the agent had it stopped."""
        cells = self._board.cells
        others, sent_at = False, time.monotonic()
        while self._ended is None and cells[STOP] != ticket:
            self._pump(_PROMPT if any(self._output) else None)
            if time.monotonic() - sent_at >= _PROMPT:
                sent_at = time.monotonic()
                self._send_output(1)
                self._send_output(2)
            others = self._reap()
        stopped = self._ended is None
        deadline = time.monotonic() + _LINGER
        while self._pipes and not stopped and (left := deadline - time.monotonic()) > 0:
            self._pump(left)
        if stopped or others:
            self._deal_with_leftovers(end_them=self._ended is None or bool(self._ended[0]))
        return stopped

    def _deal_with_leftovers(self, *, end_them: bool) -> None:
        """What a success leaves may serve later steps, and lives until the run ends. A failure's goes."""
        from sos_exec.engine.processes import Termination, descendants

        if not end_them:
            self._spared = {process.pid for process in descendants(os.getpid())}
            return
        termination = Termination(_GRACE)
        while termination.press(descendants(os.getpid(), self._spared)):
            pause = time.monotonic() + Termination.INTERVAL
            while (left := pause - time.monotonic()) > 0:
                self._pump(left)
        self._pump(0)
        self._reap()

    def _pump(self, seconds: float | None) -> None:
        for fd, events in self._poll.poll(seconds and seconds * 1000):
            if fd == self._bell:
                os.read(fd, 4096)
            elif events & select.POLLIN and (data := os.read(fd, _PIECE)):
                self._take(self._pipes[fd], data)
            else:
                del self._pipes[fd]
                self._poll.unregister(fd)
                os.close(fd)

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                if child[0] == self._pid:
                    self._ended = child[1:]
        except ChildProcessError:
            return False
        return True

    def _take(self, stream: int, data: bytes) -> None:
        if stream == 2:
            self._tail = (self._tail + data)[-_TAIL:]
        self._output[stream] += data
        if len(self._output[stream]) >= _PIECE:
            self._send_output(stream)

    def _send_output(self, stream: int) -> None:
        if self._output[stream]:
            try:
                self._channel.send(("output", self._batch, stream, self._output[stream]))
            except ConnectionError:
                self._leaving = True
            self._output[stream] = b""


def _spawn(
    shell: str, run: str | tuple[str, ...], environment: dict[bytes, bytes], streams: list[int]
) -> int:
    """In a process group of its own, but not a session: PBS finds a job's processes by session."""
    options: dict[str, Any] = {
        "file_actions": [(os.POSIX_SPAWN_DUP2, streams[0], 1), (os.POSIX_SPAWN_DUP2, streams[1], 2)],
        "setpgroup": 0,
        "setsigdef": _IGNORED_BY_PYTHON,
    }
    if isinstance(run, str):
        if shell in ("bash", "/bin/bash") and (call := direct_call(os.fsencode(run), environment)):
            environment[b"_"] = call[0]
            try:
                return os.posix_spawn(*call, environment, **options)
            except OSError:  # bash runs a script that has no #! line, and has words for all else
                pass
        run = (shell, "-c", f" {run}" if run.startswith(("-", "+")) else run)
    try:
        return os.posix_spawnp(run[0], run, environment, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return os.posix_spawnp("bash", ("bash", *run), environment, **options)


def _make_directory(path: str) -> None:
    try:
        os.mkdir(path)
    except OSError:
        os.makedirs(path, exist_ok=True)


def _encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def _tail_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
            return file.read()
    except OSError:
        return b""
