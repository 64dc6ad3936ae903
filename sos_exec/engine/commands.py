"""Commands as tasks: what the master sends for each, and what it hears back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Placement, Policy, Resources
from sos_exec.engine.blobs import Blob
from sos_exec.engine.source import Failure, Source, Stored

_LARGEST_BATCH = 64


class Command(NamedTuple):
    """One attempt of a shell line or a program. Text is `os.fsdecode`d bytes."""

    name: str  # becomes SOS_EXEC_TASK
    run: str | tuple[str, ...]  # a line for the shell, or an argument list
    directory: str | None = None  # created if missing; None is the host's working directory
    environment: dict[str, str] | None = None  # additions
    scripts: dict[str, str] | None = None  # path to text: written, executable, before it starts
    log: str | None = None  # output goes to LOG.<pid>.out and .err on its host, not to the master


class Outcome(NamedTuple):
    """How one attempt ended."""

    host: str
    attempt: int  # from 1
    exit_code: int | None  # 128+N after signal N; None if it never gave one
    cause: str  # "exit", "timeout", "memory", "killed", or "lost" with its worker or host
    final: bool  # False: the engine will run it again
    start: float = 0.0  # by its host's clock
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    pid: int = 0
    stderr_tail: bytes = b""  # of a failure

    @property
    def succeeded(self) -> bool:
        return self.cause == "exit" and self.exit_code == 0


class CommandSource(Source):
    """A growing series of commands with the same needs, numbered from 0 as `Master.add` announces them."""

    def __init__(
        self,
        resources: Resources,
        policy: Policy,
        *,
        shell: str = "bash",
        send_ahead: bool = True,
        on_master: bool = False,
    ) -> None:
        """Without `send_ahead`, a command is asked for only when it has its slots and will start at once.

        Commands `on_master` run on the master's host, a few at a time, and take none of the run's slots.
        """
        super().__init__(resources, policy, calls=False)
        self.series.send_ahead = send_ahead
        self.series.largest_batch = _LARGEST_BATCH
        self.on_master = on_master
        self.__shell = shell
        self.__dropped: set[int] = set()

    def command(self, index: int, attempt: int, placement: Placement) -> Command | None:
        """None drops the task without a callback. Asked again if it was sent ahead and taken back."""
        raise NotImplementedError

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        pass

    def on_output(self, index: int, stream: int, data: bytes) -> None:
        """The next piece of the running attempt's stdout (1) or stderr (2)."""

    def on_end(self, index: int, outcome: Outcome) -> None:
        raise NotImplementedError

    def payload(self, batch: Batch) -> tuple[Any, Sequence[Stored]]:
        attempt, placement = batch.history.attempt, batch.lane.placement
        commands: list[tuple[Any, ...] | None] = []
        for index in range(batch.start, batch.stop):
            if command := self.command(index, attempt, placement):
                self.__dropped.discard(index)
            else:
                self.__dropped.add(index)
            commands.append(command and tuple(command))
        return (self.__shell, commands), ()

    def note_start(self, batch: Batch) -> None:
        if batch.start not in self.__dropped:
            self.on_start(batch.start, batch.history.attempt, batch.lane.placement)

    def take_output(self, batch: Batch, stream: int, data: bytes) -> None:
        self.on_output(batch.start, stream, data)

    def take_results(self, batch: Batch, start: int, results: list[Any], blobs: Sequence[Blob]) -> None:
        self.__report(batch, start, "exit", True, results[0])

    def take_failure(self, batch: Batch, index: int, failure: Failure, final: bool) -> None:
        cause = {"error": "exit", "crash": "lost"}.get(failure.cause, failure.cause)
        self.__report(
            batch, index, cause, final, failure.detail if isinstance(failure.detail, tuple) else None
        )

    def __report(self, batch: Batch, index: int, cause: str, final: bool, account: Any) -> None:
        if index in self.__dropped:
            self.__dropped.remove(index)
            return
        stdout, stderr, exit_code, *usage = account or (b"", b"", None)
        if stdout:
            self.on_output(index, 1, stdout)
        if stderr:
            self.on_output(index, 2, stderr)
        self.on_end(index, Outcome(batch.lane.host, batch.history.attempt, exit_code, cause, final, *usage))
