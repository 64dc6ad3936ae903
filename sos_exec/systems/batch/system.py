"""The interface of an execution system. Plugins subclass `System`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from sos_exec.core.errors import SosExecError


class Job(NamedTuple):
    """What is asked of an execution system. None and 0 leave a value to the site's defaults."""

    name: str  # the step, or the command's first word: what the dispatch table matches
    user: str = ""
    queue: str | None = None
    nodes: int = 0
    ranks: int = 1  # in all
    cores: int = 1  # for each rank
    memory: int = 0  # bytes on each host
    gpus: int = 0  # on each host
    walltime: float | None = None  # seconds
    exclusive: bool = False
    bank: str | None = None
    reservation: str | None = None
    qos: str | None = None
    comment: str | None = None
    label: str | None = None  # shown in the scheduler's listing, if that is more exact than `name`


class JobStatus(NamedTuple):
    """What the scheduler says of a job. How its tasks ended is read from the job's own records."""

    # "stuck" will never start unless someone steps in; "timeout" ended at its walltime;
    # "lost" ended with its host, through no fault of its own; "ended" is any end with no such word
    state: Literal["queued", "stuck", "running", "ended", "cancelled", "timeout", "lost"]
    reason: str = ""  # in the scheduler's words


class Refused(SosExecError):
    """The scheduler turned a request down."""

    exit_status = 2


class Unreachable(SosExecError):
    """The scheduler gave no answer, which says nothing about any job."""

    exit_status = 3


class Busy(Refused):
    """The user has as many jobs as the site allows. The same request can succeed later."""


class System:
    """One configured scheduler.

    `submit`, `status` and `kill` may block. They are called one at a time, in a process of their own.
    """

    recipe: ClassVar[str | None] = None  # the header recipe, unless the configuration names another
    required: ClassVar[tuple[str, ...]] = ()  # the settings of this type, beyond the common ones
    optional: ClassVar[tuple[str, ...]] = ()
    poll: ClassVar[float] = 30.0  # seconds between calls to `status`, once jobs have been out a while
    max_jobs: ClassVar[int] = 500  # queued or running at once, unless the configuration says otherwise

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Contacts nothing: `--dry` makes systems too. Raises `InputError` for a bad setting."""
        self.settings = settings

    def environment(self) -> dict[str, str]:
        """Variables that its process must have from the start."""
        return {}

    def header_recipe(self) -> str | None:
        return self.recipe

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        """Queue the bash script at this path and return the job's id, or raise `Refused` or `Unreachable`.

        `options` are the lines of the script's header, without their prefix.
        """
        raise NotImplementedError

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        """Leave out the jobs that the scheduler does not know. Raise `Unreachable` if it does not answer."""
        raise NotImplementedError

    def kill(self, ids: Sequence[str]) -> None:
        """Jobs that have ended or are unknown are no error."""
        raise NotImplementedError
