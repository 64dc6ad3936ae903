"""Whether another host sees this very directory, and not just one of the same name."""

from __future__ import annotations

import os

from sos_exec.engine.ignoring import ignoring

Stamp = tuple[int, int]  # inode and time of last change


def stamp(directory: str) -> Stamp | None:
    try:
        fd = os.open(directory, os.O_RDONLY)  # opening makes NFS ask its server
    except OSError:
        return None
    found = os.fstat(fd)
    os.close(fd)
    return found.st_ino, found.st_ctime_ns


class SharedDirectory:
    """Tasks already run in it, so a marker file is the second resort: they could see it."""

    def __init__(self, path: str) -> None:
        self._path = path
        with ignoring(OSError):
            os.utime(path)  # hosts cloned from one image agree on inodes and on old times
        self._first = stamp(path)

    def matches(self, theirs: Stamp | None) -> bool:
        """False proves nothing: some file systems number their inodes on each client."""
        first, now = self._first, stamp(self._path)
        return bool(first and now and theirs and theirs[0] == now[0] and first[1] <= theirs[1] <= now[1])

    def place_marker(self) -> str | None:
        """The path of a new empty file, or None if the directory is read-only."""
        path = os.path.join(self._path, f".sos-exec-{os.urandom(8).hex()}")
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError:
            return None
        return path
