"""Taking a run over, so that only one master ever drives it. No file locks: `mkdir` is atomic on NFS too."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable

from sos_exec.core.errors import InputError
from sos_exec.engine.remote.timing import STOP_GRACE
from sos_exec.runs.epochs import Epoch, Owner, birth_of, epochs_of, this_machine
from sos_exec.runs.store import Run, private, storing, write_file

_POLL = 0.05
_BEATS_PER_FENCE = 20
_KEEPER_SECONDS = 2 * STOP_GRACE  # for a dead master's own host to stop its tasks

# A process and not a thread: a master that is suspended, or whose program holds the GIL, still owns its run.
# `read` returns when the master dies; the check of its pid covers a forked child that keeps the pipe open.
# Such a master cannot answer a kill request either, so the pulse ends it, and its keeper stops the tasks.
_PULSE = """
trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU
umask 077
while read -r -t "$2"; [ $? -gt 128 ] && kill -0 $PPID; do
    : >"$1/heartbeat"
    [ -e "$1/kill" ] && (( SECONDS - ${asked:=$SECONDS} > $3 )) && kill -KILL $PPID
done
: >"$1/ended"
"""


class Claim:
    """Holds the run's next epoch until `release`. Raises InputError if another master has the run."""

    tasks_may_remain = False  # then the next master has to wait out the fence

    def __init__(self, run: Run, fence: float, notice: Callable[[str], object]) -> None:
        epochs = epochs_of(run)
        if epochs and not epochs[-1].has("released"):
            _outwait(run, epochs[-1], notice)
        self.epoch = take_epoch(run, epochs)
        pid = os.getpid()
        owner = Owner(os.uname().nodename, pid, this_machine(), birth_of(pid) or "", fence)
        try:
            write_file(self.epoch.file("owner"), json.dumps(owner).encode())
            self._start_pulse(fence)
        except BaseException:
            self._mark_released()
            raise

    def note_keeper(self, pid: int) -> None:
        """Every task descends from this process, so a successor on this machine need wait only for it."""
        write_file(self.epoch.file("keeper"), f"{pid} {birth_of(pid)}".encode())

    def release(self) -> None:
        """Call it only once no task of this epoch is left."""
        self._mark_released()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # a program may have reaped it
            os.kill(self._pulse, signal.SIGKILL)
            os.waitpid(self._pulse, 0)
        os.close(self._lifeline)

    def _start_pulse(self, fence: float) -> None:
        times = f"{fence / _BEATS_PER_FENCE:.3f}", f"{STOP_GRACE + fence:.0f}"
        line, self._lifeline = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        self._pulse = os.posix_spawnp(
            "/bin/bash" if os.path.exists("/bin/bash") else "bash",  # whatever PATH the run has
            ["sos-exec-pulse", "--norc", "-c", _PULSE, "pulse", self.epoch.path, *times],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, line, 0), *quiet],
            setpgroup=0,
        )
        os.close(line)

    def _mark_released(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, a successor waits out the fence instead
            mark = "ended" if self.tasks_may_remain else "released"
            os.close(private(self.epoch.file(mark), os.O_WRONLY | os.O_CREAT))


def take_epoch(run: Run, seen: list[Epoch]) -> Epoch:
    """Of all who saw the same epochs and found them over, one gets the next."""
    epoch = Epoch.of(run, seen[-1].number + 1 if seen else 1)
    with storing(run.path):
        try:
            os.mkdir(epoch.path, 0o700)
        except FileExistsError:
            raise _busy(run, epoch) from None
    return epoch


def _busy(run: Run, epoch: Epoch) -> InputError:
    return InputError(
        f"run {run.id} is already running{epoch.owner().where}. "
        f"Wait for it with `sos-exec wait {run.id}`, or stop it with `sos-exec kill {run.id}`."
    )


def _outwait(run: Run, epoch: Epoch, notice: Callable[[str], object]) -> None:
    """Returns once the master of `epoch` is dead and its tasks are surely gone."""
    owner, beat = epoch.owner(), epoch.last_beat()
    alone = epoch.has("keeper") and epoch.has("ended")  # its host lives, and it had no other
    patience = _KEEPER_SECONDS if alone else max(2 * owner.fence, _KEEPER_SECONDS)
    started = time.monotonic()
    deadline = started + min(patience, patience - epoch.silence())
    tell_at: float | None = started + 1 + owner.fence / _BEATS_PER_FENCE
    while not epoch.has("released"):
        alive = epoch.known_alive()
        if alive or (alive is None and epoch.last_beat() != beat):
            raise _busy(run, epoch)
        now = time.monotonic()
        if now >= deadline or (owner.machine == this_machine() and _keeper_has_ended(epoch)):
            break
        if tell_at and now > tell_at:
            tell_at = None
            notice(
                f"the last master of run {run.id}{owner.where} did not end cleanly; "
                f"waiting up to {deadline - now:.0f} s, until its tasks have surely stopped"
            )
        time.sleep(_POLL)
    epoch.request_kill()  # for a master that was only cut off from the disk, and comes back


def _keeper_has_ended(epoch: Epoch) -> bool:
    try:
        with open(epoch.file("keeper")) as file:
            pid, birth = file.read().split()
        return birth_of(int(pid)) != birth
    except (OSError, ValueError):
        return False
