"""Reading what became of a run, from any process on any host, while it runs or afterwards."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import compress
from typing import TYPE_CHECKING, Any

from sos_exec.runs.epochs import Epoch, epochs_of
from sos_exec.runs.latest import COMPLETED, UNFINISHED, UNRECORDED, LatestRecords, chosen
from sos_exec.runs.records import (
    ACTIVE,
    NO_OUTPUT,
    STDOUT,
    Output,
    Piece,
    Step,
    Task,
    decode_outputs,
    decode_task,
    decode_tasks,
    unseal,
)
from sos_exec.runs.store import Run, check_format, command_text

if TYPE_CHECKING:
    from sos_exec.runs.command_table import CommandTable

_BLOCK = 1 << 20


class History:
    """A snapshot of a run; `refresh` reads only what is new. Tasks are decoded when asked for.

    `events` has the last event of each name, each with its "time":
        begin   host, pid: of the master           end   state, status, reason, counts
        job     system, job_id: of a submitted run
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.epoch: Epoch | None = None  # the latest
        self.alive = False  # a master is driving it now
        self.steps: dict[str, Step] = {}
        self.hosts: dict[str, dict[str, Any]] = {}  # each that ever came up: slots, memory, gpus
        self.events: dict[str, dict[str, Any]] = {}
        self.began: float | None = None  # when the first epoch did
        self._latest = LatestRecords(numbered=run.kind in ("list", "command", "program"))
        self._reasons: dict[str, str] = {}
        self._read_up_to: dict[str, int] = {}
        self._damage: Counter[str] = Counter()
        self._torn: set[str] = set()
        self._planned_by = ""
        self._table: CommandTable | None = None
        self.refresh()

    def refresh(self) -> None:
        epochs = epochs_of(self.run)
        self.epoch = epochs[-1] if epochs else None
        # Asked before reading, or a run that ends in between would look dead and unfinished.
        self.alive = self.epoch is not None and self.epoch.alive()
        self._table = None
        put = self._latest.put
        for segment in self._segments(epochs):
            for record in self._read(segment):
                if record is None:
                    self._damage[segment] += 1
                elif record[0]:
                    put(*record)
                else:
                    self._apply(json.loads(record[1]), segment)
        if self.alive:
            self._torn.discard(segment)  # its master is in mid-write

    @property
    def state(self) -> str:
        if self.alive:
            return "running"
        if "end" in self.events:
            return str(self.events["end"]["state"])
        if self.epoch and (self.began or self._latest or not self.epoch.has("released")):
            return "aborted"
        return "submitted" if "job" in self.events else "pending"

    @property
    def exit_status(self) -> int | None:
        """None until it has ended, and if its master died."""
        return None if self.alive else self.events.get("end", {}).get("status")

    @property
    def has_live_jobs(self) -> bool:
        """Only a `JobHistory` can tell."""
        return False

    @property
    def reason(self) -> str | None:
        """What a scheduler says of a submitted run: only a `JobHistory` can tell."""
        return None

    @property
    def warnings(self) -> list[str]:
        """Show these on stderr."""
        return [
            f"{segment} is damaged or cut short; `resume` repeats the tasks whose records were lost"
            for segment in sorted({*self._damage, *self._torn})
        ]

    def task(self, name: str, step: str = "") -> Task:
        """Pending if nothing is recorded under this name; see also `find`."""
        payload = self._latest.get(name)
        return Task(name, step=step) if payload is None else self._as_of_now(decode_task(name, payload))

    def find(self, name: str) -> Task | None:
        if self._latest.get(name):
            return self.task(name)
        steps = (step for step in self.steps.values() if name in step.task_names())
        return next((Task(name, step=step.name) for step in steps), None)

    def tasks(self, states: Collection[str] = (), step: str | None = None) -> Iterator[Task]:
        """In the plan's order. Leaving out "completed" is much quicker than filtering afterwards."""
        marks = [
            mark
            for mark, state in ((UNRECORDED, "pending"), (COMPLETED, "completed"))
            if not states or state in states
        ]
        if set(states) != {"completed"}:
            marks.append(UNFINISHED)
        for planned in self._plan(step):
            for name in compress(planned.task_names(), chosen(self._latest.marks(planned), marks)):
                task = self.task(name, planned.name)
                if not states or task.state in states:
                    yield task

    def counts(self, step: str | None = None) -> dict[str, int]:
        """Tasks by state."""
        counts: Counter[str] = Counter()
        for planned in self._plan(step):
            marks = self._latest.marks(planned)
            counts.update(completed=marks.count(COMPLETED), pending=marks.count(UNRECORDED))
            unfinished = compress(planned.task_names(), chosen(marks, [UNFINISHED]))
            counts.update(self.task(name).state for name in unfinished)
        return +counts

    def attempts(self) -> Iterator[Task]:
        """Every attempt that ended, in every epoch, for a timeline. Reads the journal again."""
        for segment in self._segments(epochs_of(self.run)):
            for lines in _blocks(segment, 0):
                records = [record for record in unseal(lines[:-1]) if record and record[0]]
                yield from (task for task in decode_tasks(records) if task.seconds is not None)

    def highest_number(self) -> int:
        """Of a list's tasks that have a record, planned now or not."""
        return self._latest.highest_number()

    def successes(self, numbers: Iterable[int]) -> list[Output | None]:
        """The output of each of a list's tasks, or None if it has no success. Ask for hundreds at a time."""
        payloads = self._latest.successes(numbers)
        printed = [payload is not None and payload.find(b"[", 1) > 0 for payload in payloads]
        outputs = iter(decode_outputs(list(filter(None, compress(payloads, printed)))))
        return [
            next(outputs) if has_output else NO_OUTPUT if payload else None
            for payload, has_output in zip(payloads, printed, strict=True)
        ]

    def attempts_so_far(self, name: str) -> int:
        """0 for a task that has succeeded: if it runs again, it starts afresh."""
        payload = self._latest.unfinished(name)
        return decode_task(name, payload).attempts if payload else 0

    def unfinished_attempts(self) -> dict[str, int]:
        """The same for every task that has any."""
        names = self._latest.names([UNFINISHED])
        return {name: attempts for name in names if (attempts := self.attempts_so_far(name))}

    def waiting_reason(self, task: Task) -> str | None:
        if task.state not in ("pending", "submitted"):
            return None
        return task.note or (self._reasons.get(task.step) if self.alive else None) or None

    def command(self, task: Task) -> str | None:
        """The line of a list, or the single command. None for other kinds of work."""
        if self.run.kind == "command":
            return command_text(self.run)
        if self.run.kind != "list" or not task.name.isdecimal():
            return None
        if self._table is None:
            from sos_exec.runs.command_table import CommandTable

            self._table = CommandTable(self.run)
        return self._table.get(int(task.name))

    def output(self, task: Task, stream: int) -> Piece | None:
        """Where a task's STDOUT or STDERR is, or None if there is none. Read it with `output.read_piece`."""
        directory = self.run.output_directory
        if piece := task.stdout if stream == STDOUT else task.stderr:
            piece = piece._replace(path=os.path.join(directory, piece.path))
            return piece if os.path.exists(piece.path) else None
        if not task.log:
            return None
        import glob

        prefix = glob.escape(os.path.join(directory, task.log))
        paths = glob.glob(f"{prefix}.{task.pid or '[0-9]*'}.{'out' if stream == STDOUT else 'err'}")
        try:
            return Piece(max(paths, key=os.path.getmtime)) if paths else None
        except FileNotFoundError:  # it has just ended, and its output has moved
            return None

    def _plan(self, only: str | None) -> list[Step]:
        if only is not None:
            return [self.steps[only]]
        steps = list(self.steps.values())
        if self._damage and not (self.run.kind == "list" and steps):  # a step's own record may have been lost
            planned = {name for step in steps for name in step.task_names()}
            steps.append(Step("", [name for name in self._latest.names() if name not in planned]))
        return steps

    def _as_of_now(self, task: Task) -> Task:
        if task.state == "completed" or (task.job_id and task.state in ACTIVE):  # a job outlives its master
            return task
        if self.alive and self.epoch:
            return task if task.epoch >= self.epoch.number else task._replace(state="pending", note=None)
        return task._replace(state="aborted") if task.state == "running" else task

    def _segments(self, epochs: list[Epoch]) -> list[str]:
        return [os.path.join(self.run.path, "journal"), *(epoch.file("journal") for epoch in epochs)]

    def _read(self, segment: str) -> Iterator[tuple[bytes, bytes] | None]:
        rest = b""
        offset = self._read_up_to.setdefault(segment, 0)
        for lines in _blocks(segment, offset):
            rest = lines.pop()
            offset += sum(map(len, lines)) + len(lines)
            yield from unseal(lines)
        self._read_up_to[segment] = offset
        self._torn.discard(segment)
        if rest:  # read again next time, since it may still grow
            self._torn.add(segment)
            yield from filter(None, unseal([rest]))

    def _apply(self, event: dict[str, Any], segment: str) -> None:
        name = event.pop("event")
        if name == "journal":
            check_format(event["format"], segment)
            self.events.pop("end", None)
            self._reasons.clear()
        elif name == "step":
            if self._planned_by != segment:
                self._planned_by, self.steps = segment, {}
            self.steps[event["name"]] = Step(**{key: event[key] for key in Step._fields if key in event})
        elif name == "waiting":
            self._reasons[event["step"]] = event["reason"]
        elif name == "host":
            self.hosts[event["name"]] = event
        else:
            self.events[name] = event
            if name == "begin" and self.began is None:
                self.began = event["time"]


def _blocks(path: str, offset: int) -> Iterator[list[bytes]]:
    """Lists of lines. The last item of each is the start of a line that has not ended yet."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            rest = b""
            while block := file.read(max(_BLOCK, len(rest))):
                lines = (rest + block).split(b"\n")
                rest = lines[-1]
                yield lines
    except FileNotFoundError:
        return


def summarise(run: Run) -> tuple[str, dict[str, int]]:
    """A run's state and counts, for a list of runs: one that has ended costs the same at any size."""
    if epochs := epochs_of(run):
        journal = epochs[-1].file("journal")
        if os.path.exists(journal):
            for lines in _blocks(journal, max(0, os.path.getsize(journal) - 4096)):
                for key, payload in filter(None, unseal(lines[-2:-1])):
                    if not key and (event := json.loads(payload)).get("counts"):
                        return event["state"], event["counts"]
    history = History(run)
    return history.state, history.counts()
