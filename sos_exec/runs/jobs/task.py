"""What a source of commands tells about a task that may go out as a job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from sos_exec.core.resources import Resources
from sos_exec.engine.commands import Command

_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"';|&<>()])*"""
_FIRST_WORD = rf"[\s({{!]*(?:\w+={_WORD}\s+)*({_WORD})"


class Wish(NamedTuple):
    """What decides where a task goes, and how its job is asked for."""

    program: str  # the step's name, or the command's first word
    resources: Resources  # as written
    walltime: float | None = None
    adapter: str | None = None  # the step's own
    system: str | None = None  # what the study chooses: `adapter`, or `batch.type` where that applies
    settings: Mapping[str, Any] = {}  # `batch`, overlaid with the step's keys


class JobTask(NamedTuple):
    name: str  # in the journal
    step: str
    fingerprint: str  # a job from an earlier epoch is adopted only if this is unchanged
    command: Command  # the job fills in the $(LAUNCHER) tokens of its scripts
    comment: str = ""


@runtime_checkable
class JobSource(Protocol):
    """A `CommandSource` with these methods may be sent to an execution system.

    It gets `on_start`, `on_output` and `on_end` as it would from the engine, but no call of `command`.
    """

    def job_wish(self, index: int) -> Wish: ...

    def job_task(self, index: int) -> JobTask: ...

    def on_submit(self, index: int, job_id: str | None) -> None:
        """The journal has been told already."""


def program_of(line: str) -> str:
    """The program that a shell line starts with, less its directory and any variables set before it."""
    match = re.match(_FIRST_WORD, line[:1000])
    return re.sub("[\"']", "", match[1]).rpartition("/")[2] if match else ""
