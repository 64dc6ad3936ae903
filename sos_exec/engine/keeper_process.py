"""The keeper: forks a host's workers, and outlives them and the agent to stop whatever they leave behind.

It has no threads and imports little, so it is safe and cheap to fork.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import os
import select
import sys
import time

from sos_exec import __version__
from sos_exec.engine.channel import Channel
from sos_exec.engine.libc import adopt_orphans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from sos_exec.engine.processes import Termination

_TIDY_EXIT = 2.0  # for idle workers to run their exit handlers
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# Schedulers send these to every process of a job. What they mean is the master's business.
_HANDLED_SIGNALS = (*_ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGCHLD)


class KeeperProcess:
    def __init__(self, fd: int, agent_child: int | None, grace: float = 5.0) -> None:
        self._channel = Channel(fd)
        self._agent_child = agent_child
        self._agent_status = 1
        self._parent = os.getppid()
        self._workers: dict[int, int] = {}  # pid to lane
        self._kill_at: dict[int, float] = {}
        self._dead: list[tuple[int, int]] = []  # lanes and statuses, reported once their processes are gone
        self._sweep: Termination | None = None
        self._grace = grace
        self._ending = False
        self._bell, self._bell_push = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._bell_push, warn_on_full_buffer=False)
        for number in _HANDLED_SIGNALS:
            signal.signal(number, self._on_signal)

    def serve(self) -> None:
        """Never returns."""
        worker = None
        try:
            self._channel.send(("hello", __version__))
            worker = self._serve()
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            sys.excepthook(*sys.exc_info())
        if worker:
            worker()
        self._stop_everything()
        os._exit(self._agent_status)

    def _serve(self) -> Callable[[], None] | None:
        """In a new worker, returns what it is to run."""
        poll = select.poll()
        poll.register(self._channel.fd, select.POLLIN)
        poll.register(self._bell, select.POLLIN)
        # A fork of the user's program may hold the agent's socket open, so watch the parent too.
        while not self._ending and (self._agent_child or os.getppid() == self._parent):
            for fd, _ in poll.poll(20 if self._dead or self._kill_at else 1000):
                if fd == self._bell:
                    os.read(fd, 4096)
                    continue
                for (verb, *details), descriptors in self._channel.read():
                    if verb == "fork":
                        if worker := self._fork(*details, *descriptors):
                            return worker
                    elif verb == "expect commands":
                        from sos_exec.engine.worker import load_runner

                        load_runner(calls=False)
                    elif verb == "stop":
                        self._stop(*details)
                    else:
                        self._close(*details)
            self._reap()
            self._report_deaths()
        return None

    def _on_signal(self, number: int, frame: object) -> None:
        if self._agent_child and number in _ENDING_SIGNALS:  # meant for the agent, whose pid we took over
            self._ending = True

    def _fork(self, lane: int, calls: bool, *descriptors: int) -> Callable[[], None] | None:
        from sos_exec.engine.worker import prepare_worker

        run = prepare_worker(calls, *descriptors)
        if pid := os.fork():
            for fd in descriptors:
                os.close(fd)
            self._workers[pid] = lane
            self._channel.send(("forked", lane, pid))
            return None
        signal.set_wakeup_fd(-1)
        for number in _HANDLED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        self._channel.close()
        os.close(self._bell)
        os.close(self._bell_push)
        return run

    def _stop(self, lane: int) -> None:
        for pid in [pid for pid, its_lane in self._workers.items() if its_lane == lane]:
            os.kill(pid, signal.SIGTERM)
            self._kill_at.setdefault(pid, time.monotonic() + self._grace)

    def _close(self, grace: float, busy: bool) -> None:
        self._ending, self._grace = True, grace
        deadline = time.monotonic() + (0 if busy else min(_TIDY_EXIT, grace))
        while self._reap() and self._workers and self._doze(deadline - time.monotonic()):
            pass

    def _doze(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._bell, select.POLLIN)
        if poll.poll(max(seconds, 0) * 1000):
            os.read(self._bell, 4096)
        return seconds > 0

    def _reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            code = os.waitstatus_to_exitcode(status)
            self._kill_at.pop(pid, None)
            if pid in self._workers:
                self._dead.append((self._workers.pop(pid), code))
            elif pid == self._agent_child:
                self._agent_status = code if code >= 0 else 128 - code
                self._ending = True

    def _report_deaths(self) -> None:
        """A dead worker's task must not be tried again while anything it started still runs."""
        for pid, deadline in self._kill_at.items():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
        if (
            self._dead
            and not self._ending
            and not self._press(spare={*self._workers, self._agent_child or 0})
        ):
            for lane, code in self._dead:
                self._channel.send(("exited", lane, code))
            self._dead.clear()

    def _press(self, spare: set[int]) -> bool:
        if self._sweep is None and _has_only(spare):
            return False
        from sos_exec.engine.processes import Termination, descendants

        self._sweep = self._sweep or Termination(self._grace)
        if not self._sweep.press(descendants(os.getpid(), spare)):
            self._sweep = None
        return self._sweep is not None

    def _stop_everything(self) -> None:
        """The tasks first; then the agent, which is waiting to hear that they are gone."""
        self._sweep = None
        while self._reap() and self._press(spare={self._agent_child or 0}):
            self._doze(0.02)
        self._channel.close()
        deadline = time.monotonic() + _TIDY_EXIT
        while self._reap() and self._agent_child and self._doze(deadline - time.monotonic()):
            pass
        while self._reap() and self._press(spare=set()):
            self._doze(0.02)
        self._reap()


def _has_only(children: set[int]) -> bool:
    """The usual case, answered without importing psutil and reading the whole process table."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
            return children.issuperset(map(int, listing.read().split()))
    except FileNotFoundError:  # a kernel built without it
        return False


def main() -> None:
    """The keeper of the master's own host, with its socket as the last argument."""
    adopt_orphans()
    os.set_inheritable(int(sys.argv[-1]), False)
    KeeperProcess(int(sys.argv[-1]), None).serve()
