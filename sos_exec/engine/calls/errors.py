"""The failure of a call, described in its worker and rebuilt for whoever waits for it."""

from __future__ import annotations

import linecache
import re
import signal
import traceback
from typing import Any

from sos_exec.engine.calls.lazy_pickler import pickling
from sos_exec.engine.calls.packing import unpack

_LONGEST_TRACEBACK = 20_000
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .*\n(?!    )', re.MULTILINE)


class TaskError(Exception):
    """A call failed, and has no exception of its own to show for it."""


class WorkerDied(TaskError):
    """The call crashed its worker, left it by `sys.exit`, or kept losing its host."""


class TaskKilled(TaskError):
    """The call was stopped on request."""


class TaskTimeout(TaskError, TimeoutError):
    """The call was stopped at its timeout."""


class TaskMemoryError(TaskError, MemoryError):
    """The call was stopped for using more memory than it asked for."""


class RemoteError(TaskError):
    """Stands for an exception that could not be rebuilt here."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(type_name, message)
        self.type_name = type_name

    def __str__(self) -> str:
        return ": ".join(self.args)


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception."""

    def __init__(self, host: str, text: str) -> None:
        super().__init__(host, text)
        self.host, self.text = host, text

    def __str__(self) -> str:
        return f"on {self.host}\n{_FRAME_WITHOUT_SOURCE.sub(_with_source, self.text).rstrip()}"


def _with_source(frame: re.Match[str]) -> str:
    """A notebook's cells, and a script that the worker's host lacks, can be read only here."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]


def describe(error: BaseException, host: str, *, to_caller: bool) -> tuple[Any, ...]:
    def attempt(value: Any) -> Any:
        try:
            return pickling.pack_in_worker(value, to_caller=to_caller, inline=True)[0]
        except Exception:
            return None

    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if len(text) > _LONGEST_TRACEBACK:  # it holds that of every nested call it has climbed through
        text = f"{text[: _LONGEST_TRACEBACK // 2]}\n[...]\n{text[-_LONGEST_TRACEBACK // 2 :]}"
    if isinstance(error, SystemExit):  # raised again, it would end the caller's program without a word
        error = WorkerDied(f"the call ran sys.exit({error.code!r}) on {host}")
    elif type(error) is ModuleNotFoundError and error.msg and f" on {host}" not in error.msg:
        error.args = (f"{error.msg} on {host}",)
        error.msg = error.args[0]
    parts = (type(error), error.args, vars(error))
    return attempt(error), attempt(parts), type(error).__name__, _message_of(error), text


def rebuild(cause: str, host: str, detail: Any) -> BaseException:
    """The exception for a `Failure`."""
    if cause != "error":
        return _without_account(cause, host, detail)
    whole, parts, type_name, message, text = detail
    error = _load(whole, parts, message)
    if error is None:
        error = RemoteError(type_name, message)
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(host, text))  # it may be a frozen dataclass
    return error


def _load(whole: Any, parts: Any, message: str) -> BaseException | None:
    """Pickle calls __init__ with `args`, which fails, or garbles the message, if it takes something else."""
    first = None
    try:
        first = unpack(whole)
        if isinstance(first, BaseException) and _message_of(first) == message:
            return first
    except BaseException:
        pass
    try:
        cls, args, attributes = unpack(parts)
        error: BaseException = cls.__new__(cls, *args)
        vars(error).update(attributes)
        if first is None or _message_of(error) == message:
            return error
    except BaseException:
        pass
    return first if isinstance(first, BaseException) else None


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def _without_account(cause: str, host: str, status: int | None) -> TaskError:
    if cause == "timeout":
        return TaskTimeout(f"the call reached its timeout on {host}, and was stopped")
    if cause == "memory":
        return TaskMemoryError(f"the call used more memory than it asked for on {host}, and was stopped")
    if cause == "killed":
        return TaskKilled(f"the call was stopped on {host}")
    if status is None:
        return WorkerDied(f"the call was lost with its host too often, last with {host}")
    if status >= 0:
        return WorkerDied(f"the call's worker on {host} exited with status {status}")
    hint = ": the host may have run out of memory" if -status == signal.SIGKILL else ""
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return WorkerDied(f"the call's worker on {host} was ended by {name} ({signal.strsignal(-status)}){hint}")
