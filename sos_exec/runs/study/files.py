"""The files that a step declares: whether they exist, and whether they have changed."""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator

from sos_exec.workflow.plan import Instance, Plan
from sos_exec.workflow.tokens import Template

_READ_UP_TO = 1 << 20  # reading a larger input would hold up the master, so its size and time stand for it


def declared(plan: Plan, instance: Instance, paths: tuple[Template, ...]) -> Iterator[tuple[str, list[str]]]:
    """Each path, made absolute from the workspace, and the files that it names: itself, or as a pattern."""
    workspace = plan.workspace(instance)
    for template in paths:
        written = os.path.expanduser(template.render(instance.row))
        path = os.path.normpath(os.path.join(workspace, written))
        yield path, [path] if os.path.exists(path) else _search(path, plan.directory)


def first_missing(plan: Plan, instance: Instance, paths: tuple[Template, ...]) -> str | None:
    return next((path for path, found in declared(plan, instance, paths) if not found), None)


def _search(path: str, study: str) -> list[str]:
    import glob

    with contextlib.suppress(OSError):  # makes NFS forget that a file was missing when it last looked
        os.scandir(os.path.dirname(path)).close()
    if os.path.exists(path):
        return [path]
    pattern = glob.escape(study) + path[len(study) :] if path.startswith(study + "/") else path
    return sorted(glob.glob(pattern, recursive=True))


class Inputs:
    """Sums up an instance's inputs. A file that many instances share is read once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._checksums: dict[tuple[int, ...], int] = {}

    def signature(self, instance: Instance) -> str:
        checksum = 0
        for _, found in declared(self._plan, instance, instance.step.inputs):
            for path in found:
                for file in _walk(path):
                    checksum = zlib.crc32(os.fsencode(f"{file}\0{self._state(file)}\0"), checksum)
        return f"{checksum:08x}"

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
