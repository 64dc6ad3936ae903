"""Running a command list: feeding the master, keeping each command's output, and printing it once."""

from __future__ import annotations

import os
from array import array
from typing import TYPE_CHECKING

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Placement, Resources
from sos_exec.core.words import counted
from sos_exec.engine.commands import Command, CommandSource, Outcome
from sos_exec.runs.jobs.task import JobTask, Wish, program_of
from sos_exec.runs.lists.kept import KeptOutput, drop_output, take_output_directory
from sos_exec.runs.lists.lines import BLOCK, LineReader
from sos_exec.runs.lists.load import AT_ONCE, DONE, DONE_WITH_OUTPUT, OUTPUT_LOST, CommandList, plan_of
from sos_exec.runs.records import NO_OUTPUT, STDERR, STDOUT, Output, Task
from sos_exec.runs.store import storing
from sos_exec.runs.work import Work

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver

# Each bounds memory or disk against an endless stream or a reader that has paused.
_HANDED_OVER = 20_000  # commands with the master, or four for each slot if that is more
_UNPRINTED = 100_000  # finished commands that wait for a slow reader, or for their turn
_READ_AHEAD = 1_000_000  # commands read from a stream and not yet handed over


class ListWork(Work, CommandSource):
    def __init__(self, commands: CommandList) -> None:
        self._table, self._order, self._earlier, self._stream, self._whole = commands
        self._lines = LineReader("standard input")
        self._positions = array("q")  # in the list, by the master's index
        self._fed = 0  # positions handed over or replayed
        self._outstanding = 0
        self._refill_at = 0
        self._feed_pending = False
        self._held: dict[int, Output] = {}  # by position, for --keep-order
        self._next_to_print = 0
        self._planned = -1
        self._warned_of_background = False
        self._feeding = False

    def start(self, driver: Driver) -> None:
        self._driver, self._journal, self._options = driver, driver.journal, driver.options
        run = driver.run
        if self._options.output:
            take_output_directory(run)
        mode = 0o666 if self._options.output else 0o600
        self._kept = KeptOutput(run.output_directory, self._journal.epoch, mode, driver.keep_open)
        self._table.create()
        driver.keep_synced(self._table.path)
        self._prints = not driver.launch.detached
        self._plan()
        if lost := self._earlier.count(OUTPUT_LOST):
            driver.warn(f"the kept output of {counted(lost, 'command')} is missing or damaged; running again")
            for number, result in zip(self._order, self._earlier, strict=True):
                if result == OUTPUT_LOST:
                    self._journal.record(Task(str(number)))
        if self._stream is None:
            self._end_input()
        elif os.isatty(self._stream):
            driver.notice("reading commands from the terminal; Ctrl-D ends them")
        needs = self.needs()
        options = self._options
        CommandSource.__init__(
            self, needs, options.policy, shell=options.shell or "bash", send_ahead=not options.fail_fast
        )
        self._feeding = True
        self._feed()

    def needs(self) -> Resources:
        return self._options.resources

    def finished(self) -> bool:
        return not self._outstanding and self._fed == len(self._order) and self._stream is None

    def tick(self) -> None:
        self._kept.spill()
        self._plan()
        if self._fed < len(self._order) and self._unprinted() >= _UNPRINTED:
            self._journal.waiting("", "earlier output has not been printed yet")
        elif self._feeding:
            self._journal.waiting("", self._driver.master.waiting_reason(self))

    def stop(self, reason: str) -> None:
        if self._stream is not None:
            self._driver.loop.set_reader(self._stream, None)
        if self._feeding:
            self._feeding = False
            self._driver.master.cancel(self)
        if reason == "fail-fast":
            for position in sorted(self._held):
                self._print(self._held.pop(position))

    def close(self) -> None:
        if self._planned >= 0:
            self._plan()
            self._kept.spill()

    def after_success(self) -> None:
        run = self._driver.run
        if not (run.stored or self._options.output or os.path.exists(run.log)):  # only --detach makes a log
            self._journal.event("dropped")
            with storing(run.path):
                drop_output(run.path)

    def exit_status(self) -> int | None:
        if self._whole:
            return None
        self._driver.warn(
            f"this run had read only {counted(len(self._order), 'command')} when its input was cut off; "
            "any that came after them have not run"
        )
        return 1

    def command(self, index: int, attempt: int, placement: Placement) -> Command | None:
        number = self._number(index)
        return None if self._driver.stop_reason else self.attempt_of(number, self._text(number), attempt)

    def attempt_of(self, number: int, text: str, attempt: int) -> Command:
        """The engine counts attempts from the start of this epoch, and the user from that of the run."""
        name = str(number)
        if text.rstrip().endswith("&") and not self._warned_of_background and not text.endswith("\\&"):
            self._warned_of_background = True
            self._driver.warn(
                f"task {name} ends in &, so it counts as done at once, and is stopped when the run ends. "
                "Remove the &"
            )
        if earlier := self._journal.earlier_attempts(name):
            return Command(name, text, environment={"SOS_EXEC_ATTEMPT": str(earlier + attempt)})
        return Command(name, text)

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        number = self._number(index)
        self._journal.started(
            str(number), "", attempt, placement[0].host, placement, log=self._kept.log(number)
        )

    def on_output(self, index: int, stream: int, data: bytes) -> None:
        self._kept.add(self._number(index), stream, data)

    def on_end(self, index: int, outcome: Outcome) -> None:
        number = self._number(index)
        stdout, stderr = self._kept.finish(number)
        task = self._journal.ended(str(number), "", outcome, stdout, stderr)
        if not outcome.final:
            return
        position = self._positions[index]
        if task.state == "completed":
            self._deliver(position, (stdout, stderr))
        else:  # what went wrong is told at once, whatever the order
            self._deliver(position, (stdout, None) if outcome.cause == "exit" else NO_OUTPUT)
            self._print((None, stderr))
            if task.state == "failed":
                tail = b"" if self._prints else outcome.stderr_tail
                self._driver.show_failure(task, tail, self._text(number))
        self._outstanding -= 1
        if self._outstanding <= self._refill_at and self._fed < len(self._order):
            self._feed_soon(0)

    def job_wish(self, index: int) -> Wish:
        return Wish(program_of(self._text(self._number(index))), self.series.resources)

    def job_task(self, index: int) -> JobTask:
        number = self._number(index)
        command = Command(str(number), self._text(number))
        return JobTask(command.name, "", "", command)  # an edited line has another number

    def on_submit(self, index: int, job_id: str | None) -> None:
        pass

    def _number(self, index: int) -> int:
        return self._order[self._positions[index]]

    def _text(self, number: int) -> str:
        return self._table.get(number) or ""

    def _plan(self) -> None:
        if self._planned != len(self._order):
            # A stream's commands are numbered as they come, so its plan costs the same at any length.
            streamed = self._planned >= 0
            plan = plan_of(self._driver.run, () if streamed else self._order)
            self._planned = len(self._order)
            done = self._earlier.count(DONE) + self._earlier.count(DONE_WITH_OUTPUT)
            self._journal.plan(plan._replace(numbers=[(1, self._planned + 1)]) if streamed else plan, done)

    def _read_stream(self) -> None:
        assert self._stream is not None
        try:
            data = os.read(self._stream, BLOCK)
        except BlockingIOError:
            return
        except OSError as error:  # a connection that was reset, or a terminal that has gone
            data, self._lines.problem = b"", InputError(f"cannot read standard input: {error.strerror}")
        else:
            self._order.extend(self._table.append(self._lines.feed(data)))
        self._journal.tally.sizes[""] = len(self._order)
        if problem := self._lines.problem:
            if not self._order:
                raise problem
            self._driver.warn(str(problem))
            self._whole = False
        if problem or not data:
            self._driver.loop.set_reader(self._stream, None)
            self._stream = None
            self._plan()
            self._end_input()
        self._feed()

    def _end_input(self) -> None:
        if self._whole:
            self._journal.event("input", commands=len(self._order))
        if not self._order:
            self._driver.notice(f"{self._driver.run.title} holds no commands")

    def _feed_soon(self, seconds: float) -> None:
        if not self._feed_pending:
            self._feed_pending = True
            self._driver.loop.call_later(seconds, self._feed)

    def _feed(self) -> None:
        """Walk on through the list: hand over what has to run, and print again what has not."""
        self._feed_pending = False
        if not self._feeding or self._driver.stop_reason:
            return
        window = max(_HANDED_OVER, 4 * sum(self._journal.tally.slots.values()))
        self._refill_at = window // 2
        if self._options.queued:
            window = _READ_AHEAD
        elif self._options.throttle:
            window = self._refill_at = self._options.throttle
        if self._unprinted() >= _UNPRINTED:
            self._feed_soon(0.02)
        else:
            before = len(self._positions)
            self._advance(window - self._outstanding)
            if added := len(self._positions) - before:
                self._outstanding += added
                self._driver.master.add(self, added)
            if self._fed < len(self._order) and self._outstanding < window:
                self._feed_soon(0)
        if self._stream is not None:
            has_room = len(self._order) - self._fed < _READ_AHEAD
            self._driver.loop.set_reader(self._stream, self._read_stream if has_room else None)

    def _advance(self, room: int) -> None:
        history = self._driver.history
        if history is None or not self._earlier:
            positions = range(self._fed, min(len(self._order), self._fed + room))
            self._positions.extend(positions)
            self._fed += len(positions)
            return
        outputs = history.successes(self._order[self._fed : self._fed + AT_ONCE])
        for position, output in enumerate(outputs, self._fed):
            if output and self._earlier[position] != OUTPUT_LOST:
                self._deliver(position, output)
            elif room > 0:
                room -= 1
                self._positions.append(position)
            else:
                return
            self._fed += 1

    def _unprinted(self) -> int:
        return self._driver.printer.backlog + len(self._held)

    def _deliver(self, position: int, output: Output) -> None:
        if not self._options.keep_order:
            return self._print(output)
        self._held[position] = output
        while self._next_to_print in self._held:
            self._print(self._held.pop(self._next_to_print))
            self._next_to_print += 1

    def _print(self, output: Output) -> None:
        if self._prints:
            stdout, stderr = output
            if stdout:
                self._driver.printer.show(STDOUT, stdout)
            if stderr:
                self._driver.printer.show(STDERR, stderr)
