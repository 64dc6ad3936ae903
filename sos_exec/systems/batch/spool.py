"""A job's directory: the files by which its submitter, the job and any later reader agree.

    job.json, job.sh, environment   written before it is submitted
    handing, receipt                written just before and after, by a process that outlives the submitter
    claim                           a link, made atomically: "started" by the job or "withdrawn" by us
    job.log, exit                   written by the script
    cancelled, closed               written when we stop it, and once its result has been taken

A withdrawn job does nothing if it starts. So where we cannot know whether a scheduler holds a job,
we withdraw it and submit another, and the work still runs once.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from sos_exec.systems.batch.fields import SCHEDULER_LOG

STARTED, WITHDRAWN = "started", "withdrawn"
_TAIL = 2000


class Traces(NamedTuple):
    """What a job has left so far. Times are the file server's."""

    claim: str | None = None
    claimed: float = 0.0
    exit_code: int | None = None
    exited: float = 0.0


class Spool(NamedTuple):
    path: str

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    @property
    def script(self) -> str:
        return self.file("job.sh")

    def write(self, name: str, text: str) -> None:
        """Private, and seen whole or not at all."""
        draft = self.file(f"{name}.{os.getpid()}.draft")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(os.fsencode(text))
        os.replace(draft, self.file(name))

    def write_json(self, name: str, value: object) -> None:
        self.write(name, json.dumps(value))

    def read_json(self, name: str) -> Any:
        """None if it is missing, or was lost with its host."""
        try:
            with open(self.file(name), "rb") as file:
                return json.load(file)
        except (FileNotFoundError, ValueError):
            return None

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # NFS would answer a stat from its cache
        except FileNotFoundError:
            return []

    def job_id(self) -> str | None:
        job_id: str | None = (self.read_json("receipt") or {}).get("job_id")
        return job_id

    def traces(self) -> Traces:
        names, traces = self.names(), Traces()
        with contextlib.suppress(FileNotFoundError):  # a requeued job removes its exit record
            if "claim" in names:
                traces = Traces(os.readlink(self.file("claim")), os.lstat(self.file("claim")).st_mtime)
            if "exit" in names and (code := self.read_json("exit")) is not None:
                traces = traces._replace(exit_code=code, exited=os.path.getmtime(self.file("exit")))
        return traces

    def withdraw(self) -> bool:
        """Whether the job has not started, and now never will."""
        with contextlib.suppress(FileExistsError):
            os.symlink(WITHDRAWN, self.file("claim"))
        return os.readlink(self.file("claim")) == WITHDRAWN

    def close(self) -> None:
        """Should the scheduler run it again, it does nothing."""
        self.write("closed", "")

    def log_tail(self) -> str:
        return "\n".join(filter(None, self._tails()))

    def _tails(self) -> Iterator[str]:
        for name in ("job.log", SCHEDULER_LOG):
            with contextlib.suppress(OSError), open(self.file(name), "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL))
                yield file.read().decode(errors="replace").strip()
