"""Reading what became of a run, from any process on any host, while it runs or afterwards."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from sos_exec.runs.epochs import Epoch, epochs_of
from sos_exec.runs.records import ACTIVE, STDOUT, Piece, Step, Task, decode_task, to_json, unseal
from sos_exec.runs.store import Run, check_format, command_text

if TYPE_CHECKING:
    from sos_exec.runs.command_table import CommandTable

_BLOCK = 1 << 20
_COMPLETED = b'["completed"'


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
        self._latest: dict[bytes, bytes] = {}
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
        latest = self._latest
        for segment in self._segments(epochs):
            for record in self._read(segment):
                if record is None:
                    self._damage[segment] += 1
                elif record[0]:
                    latest[record[0]] = record[1]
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
        payload = self._latest.get(to_json(name).encode())
        return Task(name, step=step) if payload is None else self._as_of_now(decode_task(name, payload))

    def find(self, name: str) -> Task | None:
        if to_json(name).encode() in self._latest:
            return self.task(name)
        steps = (step for step in self.steps.values() if name in step.task_names())
        return next((Task(name, step=step.name) for step in steps), None)

    def tasks(self, states: Collection[str] = (), step: str | None = None) -> Iterator[Task]:
        """In the plan's order. Leaving out "completed" is much quicker than filtering afterwards."""
        wants_completed = not states or "completed" in states
        for step_name, name, payload in self._planned(step):
            if payload is None:
                if not states or "pending" in states:
                    yield Task(name, step=step_name)
            elif wants_completed or not payload.startswith(_COMPLETED):
                task = self._as_of_now(decode_task(name, payload))
                if not states or task.state in states:
                    yield task

    def counts(self, step: str | None = None) -> dict[str, int]:
        """Tasks by state."""
        return Counter(
            "pending"
            if payload is None
            else "completed"
            if payload.startswith(_COMPLETED)
            else self._as_of_now(decode_task(name, payload)).state
            for _, name, payload in self._planned(step)
        )

    def attempts(self) -> Iterator[Task]:
        """Every attempt that ended, in every epoch, for a timeline. Reads the journal again."""
        for segment in self._segments(epochs_of(self.run)):
            for lines in _blocks(segment, 0):
                for key, payload in filter(None, unseal(lines[:-1])):
                    if key and (task := decode_task(json.loads(key), payload)).seconds is not None:
                        yield task

    def names(self) -> Iterator[str]:
        """Of every task with a record, planned now or not."""
        return (json.loads(key.decode()) for key in self._latest)

    def successes(self, numbers: Iterable[int]) -> Iterator[Task | bool]:
        """For tasks named by number: False without a success, True for one with no output, else the task."""
        for number in numbers:
            payload = self._latest.get(b'"%d"' % number, b"")
            if not payload.startswith(_COMPLETED):
                yield False
            else:
                yield payload.find(b"[", 1) < 0 or decode_task(str(number), payload)

    def unfinished_attempts(self) -> dict[str, int]:
        """How many attempts each task without a success has had."""
        tasks = (
            decode_task(json.loads(key), payload)
            for key, payload in self._latest.items()
            if not payload.startswith(_COMPLETED)
        )
        return {task.name: task.attempts for task in tasks if task.attempts}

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
        directory = self.run.options.output or self.run.path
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

    def _planned(self, only: str | None) -> Iterator[tuple[str, str, bytes | None]]:
        get = self._latest.get
        steps = self.steps.values() if only is None else [self.steps[only]]
        for step in steps:
            for name in step.names:
                yield step.name, name, get(to_json(name).encode())
            for first, stop in step.numbers:
                for number in range(first, stop):
                    yield step.name, str(number), get(b'"%d"' % number)
        if only is None and self._damage:  # the plan itself may be what was lost
            planned = {to_json(name).encode() for step in steps for name in step.task_names()}
            yield from (("", json.loads(key), get(key)) for key in self._latest if key not in planned)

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
