"""Waiting for, stopping and deleting a run, from any process on any host that sees its files."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from sos_exec.core.errors import InputError, SosExecError, StorageError
from sos_exec.runs.claim import take_epoch
from sos_exec.runs.epochs import Epoch, epochs_of
from sos_exec.runs.history import History, summarise
from sos_exec.runs.records import ACTIVE
from sos_exec.runs.store import Run, remove_run

_KILL_PATIENCE = 90.0  # more than the longest fence and grace at their defaults


def has_jobs(run: Run) -> bool:
    return os.path.isdir(os.path.join(run.path, "jobs"))


def read_history(run: Run) -> History:
    """The truth about a run, for which its batch jobs and their schedulers are consulted too."""
    if has_jobs(run):
        from sos_exec.runs.jobs.watch import JobHistory

        return JobHistory(run)
    return History(run)


def has_master(run: Run) -> bool:
    return any(epoch.alive() for epoch in epochs_of(run)[-1:])


def is_live(history: History) -> bool:
    return history.state in ACTIVE or history.has_live_jobs


def wait_for(run: Run, timeout: float | None = None) -> History | None:
    """How it ended, or None if time ran out. Work that was only stored is waited for too."""
    history: History | None = None

    def ended() -> bool:
        nonlocal history
        if not os.path.isdir(run.path):
            raise SosExecError(f"run {run.id} was purged")
        if has_master(run):
            return False
        if history is None or (type(history) is History and has_jobs(run)):
            history = read_history(run)
        else:
            history.refresh()
        return history.state != "pending" and not is_live(history)

    return history if _poll(ended, timeout) else None


def ask_to_stop(run: Run) -> Epoch | None:
    """The epoch that was asked, if the run has a master."""
    epoch = next((epoch for epoch in epochs_of(run)[-1:] if epoch.alive()), None)
    if epoch:
        epoch.request_kill()
    return epoch


def finish_killing(run: Run, epoch: Epoch | None) -> bool:
    """After `ask_to_stop`. Returns once it has stopped: False if nothing of it was running or queued."""
    stopped = epoch is None or _poll(lambda: not epoch.alive(), _KILL_PATIENCE)
    cancelled = 0
    if has_jobs(run):
        from sos_exec.runs.jobs.watch import cancel_jobs

        cancelled = cancel_jobs(run)
    if epoch and not stopped:
        raise SosExecError(
            f"run {run.id}{epoch.owner().where} has not stopped after {_KILL_PATIENCE:.0f} s. "
            "The request stands, and takes effect when its host sees these files again."
        )
    return bool(epoch or cancelled)


def state_of(run: Run) -> str:
    return read_history(run).state if has_jobs(run) else summarise(run)[0]


def last_change(run: Run) -> float:
    journals = (epoch.file("journal") for epoch in epochs_of(run))
    return max([run.created, *(os.path.getmtime(path) for path in journals if os.path.exists(path))])


def purge(run: Run) -> None:
    """Deletes the run's own directory, never its output directory. Raises InputError if it is live."""
    epochs = epochs_of(run)
    if any(epoch.alive() for epoch in epochs[-1:]) or (has_jobs(run) and is_live(read_history(run))):
        raise InputError(
            f"run {run.id} is still running or queued. Stop it first with `sos-exec kill {run.id}`."
        )
    with contextlib.suppress(StorageError):  # a full disk is when purging is needed most
        take_epoch(run, epochs)  # so that no `execute` can start in the meantime
    remove_run(run)


def _poll(condition: Callable[[], bool], timeout: float | None) -> bool:
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(min(0.02 + waited / 20, 1))
    return True
