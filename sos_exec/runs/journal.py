"""Writing one segment of a run's journal. Use it from one thread only."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sos_exec.runs.records import ACTIVE, Piece, Step, Task, encode_event, encode_task
from sos_exec.runs.store import FORMAT, Run, private, storage_error, storing

if TYPE_CHECKING:
    from sos_exec.core.resources import Placement
    from sos_exec.engine.commands import Outcome
    from sos_exec.engine.loop import Loop

_START_DELAY = 0.1  # a task that ends sooner needs no record of its start, which halves a fast run's journal


class Tally:
    """Counts for a progress display. Other threads may read them through `.copy()`."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.sizes: dict[str, int] = {}  # tasks by step, in the plan's order
        self.earlier: dict[str, int] = {}  # by step: tasks that had succeeded before this epoch
        self.ended: Counter[tuple[str, str, str | None]] = Counter()  # by step, state and host
        self.active: dict[str, tuple[str, str, str | None]] = {}  # the same, by task: submitted or running
        self.slots: dict[str, int] = {}  # by host that is up

    def counts(self) -> dict[str, int]:
        """Tasks by state, once the master has stopped."""
        counts: Counter[str] = Counter(completed=sum(self.earlier.values()))
        for (_, state, _), count in self.ended.items():
            counts[state] += count
        for _, state, _ in self.active.values():
            counts["aborted" if state == "running" else state] += 1
        counts["pending"] = sum(self.sizes.values()) - counts.total()
        return dict(+counts)


class Journal:
    """With a loop, records are written before it next sleeps; without one, at once."""

    def __init__(self, path: str, epoch: int = 0) -> None:
        self.path = path
        self.epoch = epoch
        self.loop: Loop | None = None
        self.on_end: Callable[[Task], object] | None = None
        self.tally = Tally()
        self.steps: dict[str, Step] = {}
        self.marks: dict[str, dict[str, Any]] = {}  # by task: what its batch job adds to an attempt's records
        self.earlier_attempts: Callable[[str], int] = lambda name: 0  # of a task, in earlier epochs
        self._lines: list[bytes] = []
        self._starts: dict[str, tuple[str, int, str, float, dict[str, Any]]] = {}
        self._shares: dict[str, list[tuple[str, int]]] = {}
        self._start_timer_set = False
        self._reasons: dict[str, str] = {}
        with storing(path):
            self.fd = private(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.event("journal", format=FORMAT)

    def plan(self, step: Step, earlier: int = 0) -> None:
        """Each epoch declares all its steps. `earlier` of these tasks have succeeded and will not run."""
        self.steps[step.name] = step
        self.tally.sizes[step.name] = step.size
        self.tally.earlier[step.name] = earlier
        self.event("step", **step._asdict())

    def started(
        self, name: str, step: str, attempt: int, host: str, placement: Placement = (), **fields: Any
    ) -> None:
        """An attempt has begun in the pool. `fields` are further fields of `Task`, such as `log`."""
        self.tally.active[name] = (step, "running", host)
        if placement and (len(placement) > 1 or placement[0].cores != 1):
            fields["shares"] = self._shares[name] = [(share.host, share.cores) for share in placement]
        self._starts[name] = (step, attempt, host, time.time(), fields)
        if self.loop is None:
            self.flush()
        elif not self._start_timer_set:
            self._start_timer_set = True
            self.loop.call_later(_START_DELAY, self._write_late_starts)

    def ended(
        self,
        name: str,
        step: str,
        outcome: Outcome,
        stdout: Piece | None = None,
        stderr: Piece | None = None,
        **fields: Any,
    ) -> Task:
        """An attempt has ended in the pool. `fields` override what its outcome implies, `state` included."""
        if outcome.succeeded:
            state = "completed"
        elif outcome.cause == "killed":
            state = "aborted"
        else:
            state = "failed" if outcome.final else "pending"
        task = Task(
            name,
            state,
            step,
            self.epoch,
            outcome.attempt + self.earlier_attempts(name),
            outcome.host,
            round(outcome.start, 4) or None,
            round(outcome.seconds, 4),
            outcome.exit_code,
            outcome.cause,
            round(outcome.cpu_seconds, 3),
            outcome.peak_memory,
            stdout,
            stderr,
        )
        if name in self._shares:
            fields["shares"] = self._shares.pop(name)
        if self.marks:
            fields.update(self.marks.get(name, ()))
        if fields:
            task = task._replace(**{"pid": outcome.pid, **fields})
        self.record(task)
        return task

    def record(self, task: Task) -> None:
        """Any other change: skipped, submitted as a job, or pending again since its success is stale."""
        name, state = task.name, task.state
        self._starts.pop(name, None)
        if state in ACTIVE:
            self.tally.active[name] = (task.step, state, task.host)
        else:
            self.tally.active.pop(name, None)
            if state != "pending":
                self.tally.ended[task.step, state, task.host] += 1
                if self.on_end:
                    self.on_end(task)
        self._append(encode_task(task if task.epoch == self.epoch else task._replace(epoch=self.epoch)))

    def waiting(self, step: str, reason: str) -> None:
        """Why the pending tasks of a step have not started. Repeats are not written."""
        if self._reasons.get(step, "") != reason:
            self._reasons[step] = reason
            self.event("waiting", step=step, reason=reason)

    def event(self, event: str, /, **fields: Any) -> None:
        """Something about the whole run, in JSON's types. `History.events` has the last of each name."""
        self._append(encode_event({"event": event, "time": round(time.time(), 4), **fields}))

    def flush(self) -> None:
        """Write everything now: call it before starting what depends on a success."""
        for name, (step, attempt, host, start, fields) in self._starts.items():
            attempts = attempt + self.earlier_attempts(name)
            task = Task(name, "running", step, self.epoch, attempts, host, round(start, 4), **fields)
            self._lines.append(encode_task(task._replace(**self.marks[name]) if name in self.marks else task))
        self._starts.clear()
        self._write()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            with storing(self.path):  # NFS may report a full disk only now
                os.close(self.fd)

    def _append(self, line: bytes) -> None:
        self._lines.append(line)
        if self.loop is None:
            self._write()
        elif len(self._lines) == 1:
            self.loop.defer(self._write)

    def _write_late_starts(self) -> None:
        self._start_timer_set = False
        self.flush()

    def _write(self) -> None:
        data = b"".join(self._lines)
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except OSError as error:
            self._lines[:] = [data]  # a later write carries on in mid-record, should there be room again
            raise storage_error(self.path, error) from error
        self._lines.clear()


def submission_journal(run: Run) -> Journal:
    """The segment before the first epoch, for `submit`: the plan, and `event("job", system=, job_id=)`."""
    return Journal(os.path.join(run.path, "journal"))
