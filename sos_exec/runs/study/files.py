"""A step's logs, and the files that it declares: whether they exist, and whether they have changed."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import zlib
from collections.abc import Iterator

from sos_exec.workflow.plan import Instance, Plan
from sos_exec.workflow.tokens import Template

_LOG_ENDING = re.compile(r"(\.[0-9]+)?\.(out|err)")
_READ_UP_TO = 1 << 20  # reading a larger input would hold up the master, so its size and time stand for it


def declared(plan: Plan, instance: Instance, paths: tuple[Template, ...]) -> list[str]:
    """The step's inputs or outputs, made absolute from the workspace."""
    workspace = plan.workspace(instance)
    written = (os.path.expanduser(path.render(instance.row)) for path in paths)
    return [os.path.normpath(os.path.join(workspace, path)) for path in written]


def missing_output(plan: Plan, instance: Instance) -> str | None:
    outputs = declared(plan, instance, instance.step.outputs) if instance.step.outputs else ()
    return next((path for path in outputs if not matches(path, plan)), None)


def logs(plan: Plan, instance: Instance) -> list[str]:
    """Those of its attempts so far."""
    workspace, stem = plan.workspace(instance), instance.stem
    names = os.listdir(workspace) if os.path.isdir(workspace) else ()
    own = (name for name in names if name.startswith(stem) and _LOG_ENDING.fullmatch(name, len(stem)))
    return [f"{workspace}/{name}" for name in own]


def matches(path: str, plan: Plan) -> list[str]:
    """The file of this name if there is one, else those that it matches as a pattern."""
    if os.path.exists(path):
        return [path]
    import glob

    study = plan.directory
    with contextlib.suppress(OSError):  # makes NFS forget that a file was missing when it last looked
        os.scandir(os.path.dirname(path)).close()
    if os.path.exists(path):
        return [path]
    pattern = glob.escape(study) + path[len(study) :] if path.startswith(study + "/") else path
    return sorted(glob.glob(pattern, recursive=True))


def checksum(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


class Inputs:
    """Sums up an instance's inputs. A file that many instances share is read once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sums: dict[str, str] = {}  # by declared path, since `look_again`
        self._checksums: dict[tuple[int, ...], int] = {}

    def look_again(self) -> None:
        self._sums.clear()

    def first_missing(self, instance: Instance) -> str | None:
        paths = declared(self._plan, instance, instance.step.inputs)
        return next((path for path in paths if not self._sum(path)), None)

    def signature(self, instance: Instance) -> str:
        return ",".join(map(self._sum, declared(self._plan, instance, instance.step.inputs)))

    def _sum(self, path: str) -> str:
        """Empty if there is no such file."""
        if path not in self._sums:
            found = matches(path, self._plan)
            states = [(file, self._state(file)) for match in found for file in _walk(match)]
            self._sums[path] = checksum(states) if found else ""
        return self._sums[path]

    def _state(self, path: str) -> object:
        try:
            status = os.stat(path)
            if status.st_size > _READ_UP_TO or not stat.S_ISREG(status.st_mode):
                return status.st_size, status.st_mtime_ns
            version = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            if version not in self._checksums:
                with open(path, "rb") as file:
                    self._checksums[version] = zlib.crc32(file.read())
            return status.st_size, self._checksums[version]
        except OSError as error:
            return error.errno


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for directory, inner, files in os.walk(path):
        inner.sort()
        yield from (os.path.join(directory, name) for name in sorted(files))
