"""How a kind of work, and a progress display, plug into the driver."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver
    from sos_exec.runs.journal import Tally
    from sos_exec.runs.records import Task
    from sos_exec.runs.store import Run


class Work:
    """One epoch of a run. Reading and checking belong in the constructor, which raises InputError.

    The driver owns the claim, the journal, the master, signals, kill requests, walltime, --fail-fast and the
    exit status. Methods are called on the loop's thread, in the order below.
    """

    uses_pool = True  # False if all of it becomes batch jobs: the run then has no walltime of its own

    def start(self, driver: Driver) -> None:
        """Declare the steps with `driver.journal.plan`, and hand ready tasks to `driver.master`.

        An InputError from a new run's `start` removes the run's record.
        """
        raise NotImplementedError

    def finished(self) -> bool:
        """Asked after every turn of the loop, so keep it cheap."""
        raise NotImplementedError

    def tick(self) -> None:
        """About once a second: the time for `driver.journal.waiting`."""

    def stop(self, reason: str) -> None:
        """Start nothing more. The loop ends after this, and the driver stops what runs in the pool.

        Batch jobs are cancelled for "interrupt", "kill" and "fail-fast". They stay for "signal" (a logout or
        a shutdown), "walltime", "pipe" (nobody reads stdout) and "error". It may run `driver.loop` itself.
        """

    def close(self) -> None:
        """After any end, once the pool's tasks are gone. The journal is still open."""

    def after_success(self) -> None:
        """Every task has completed, and all output has been printed."""

    def exit_status(self) -> int | None:
        """For work that was not stopped. None: 0 if every planned task has completed, else 1."""
        return None


class Display:
    """Shows a run's progress on stderr. This one shows nothing.

    `draw` and `clear` are called on the one thread that also writes the tasks' output and all notices.
    """

    interval = 0.25  # at most, between calls of `draw`; one also follows whatever is written
    quiet = False  # leave out notices; failures are still shown
    verbose = False  # also tell of each host that comes up and each task that ends

    def draw(self, run: Run, tally: Tally) -> None:
        pass

    def failure(self, task: Task, command: str) -> str:
        """One line on how a task ended."""
        return f"{task.name} {task.state}"

    def clear(self) -> None:
        """Something else is about to be written. No `draw` follows while a terminal is in mid-line."""

    def finish(self, run: Run, tally: Tally, status: int) -> None:
        """The closing summary, on the main thread, once the journal is complete."""
