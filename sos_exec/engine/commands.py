"""Commands as tasks: what the master sends for each, and what it hears back."""

from __future__ import annotations

from typing import NamedTuple

from sos_exec.core.resources import Placement, Policy, Resources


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


class CommandSource:
    """A growing series of commands with the same needs, numbered from 0 as `Master.add` announces them."""

    def __init__(
        self, resources: Resources, policy: Policy, *, shell: str = "bash", send_ahead: bool = True
    ) -> None:
        """Without `send_ahead`, a command is asked for only when it has its slots and will start at once."""

    def command(self, index: int, attempt: int, placement: Placement) -> Command:
        """May be asked again for the same attempt, if that was sent ahead and taken back."""
        raise NotImplementedError

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        pass

    def on_output(self, index: int, stream: int, data: bytes) -> None:
        """The next piece of the running attempt's stdout (1) or stderr (2)."""

    def on_end(self, index: int, outcome: Outcome) -> None:
        raise NotImplementedError
