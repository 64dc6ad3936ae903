"""Running a scheduler's own commands."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from sos_exec.systems.batch.system import Busy, Refused, Unreachable

PATIENCE = 120.0  # a busy scheduler can take a minute, and some commands never give up
_PLAIN_PATH = re.compile(r"[\w/.+-]+", re.ASCII)


def is_plain(path: str) -> bool:
    """Each scheduler gives its own meaning to some of `%$:,{}`, quotes and spaces in a path."""
    return _PLAIN_PATH.fullmatch(path) is not None


def hex_escaped(text: str) -> str:
    """As bash's printf and $'...' read it."""
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(text))


class Reply(NamedTuple):
    command: str
    status: int
    stdout: str
    stderr: str

    @property
    def words(self) -> str:
        """What it said, for the user to read."""
        said = "\n".join(filter(None, (self.stderr.strip(), self.stdout.strip()[-2000:])))
        return said or f"{self.command} exited with status {self.status} and no message"

    def job_id(self, pattern: str, *, down: str | None = None, busy: str | None = None) -> str:
        """The id in a submit command's answer. The other patterns tell passing failures from refusals."""
        found = re.findall(pattern, self.stdout, re.MULTILINE)
        if found and not self.status:
            return str(found[-1])
        if down and re.search(down, self.words, re.IGNORECASE):
            raise Unreachable(self.words)
        if busy and re.search(busy, self.words, re.IGNORECASE):
            raise Busy(self.words)
        raise Refused(self.words if self.status else f"{self.command} printed no job id: {self.words}")

    def checked(self, harmless: str | None = None) -> Reply:
        """A failure counts as no answer, unless every complaint is of the harmless kind."""
        complaints = (self.stderr.strip() or self.stdout.strip()).splitlines()
        if self.status and not (harmless and complaints and all(re.search(harmless, c) for c in complaints)):
            raise Unreachable(self.words)
        return self


def call(*argv: str, stdin: str = os.devnull, drop: str | tuple[str, ...] = ()) -> Reply:
    """`stdin` is a path. Variables that start with `drop` are withheld."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(drop)}
    try:
        with open(stdin, "rb") as source:
            done = subprocess.run(
                argv,
                stdin=source,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=environment,
                cwd=None if is_plain(os.getcwd()) else "/",  # it ends up in the job's attributes
                timeout=PATIENCE,
            )
    except subprocess.TimeoutExpired as expired:
        said = (expired.stderr or b"").decode(errors="replace").strip().splitlines()[-1:]
        raise Unreachable(
            ": ".join([f"{shlex.join(argv[:3])} gave no answer in {PATIENCE:.0f} s", *said])
        ) from None
    except OSError as error:
        raise Refused(
            f"cannot run {argv[0]}: {error.strerror}. Use a host that submits jobs, and has it on PATH."
        ) from None
    return Reply(argv[0], done.returncode, done.stdout, done.stderr)


def rows(text: str, width: int) -> list[Sequence[str]]:
    """The lines that have `width` fields between bars, which leaves out banners and warnings."""
    split = ([field.strip() for field in line.split("|", width - 1)] for line in text.splitlines())
    return [fields for fields in split if len(fields) == width]
