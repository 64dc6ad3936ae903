"""Who owns a run. Each start or resume is an epoch: a directory that one process made, and alone writes.

A pulse process touches the epoch's `heartbeat` while the master exists, and leaves `ended` if it dies.
A master that has stopped all its tasks leaves `released`.
"""

from __future__ import annotations

import json
import os
import time
from typing import NamedTuple

from sos_exec.runs.store import Run, write_file

DEFAULT_FENCE = 20.0


class Owner(NamedTuple):
    host: str = ""
    pid: int = 0
    machine: str = ""  # boot and process namespace: where `pid` has a meaning
    birth: str = ""  # tells the process from a later one with its pid
    fence: float = DEFAULT_FENCE

    @property
    def where(self) -> str:
        """For messages."""
        return f" (process {self.pid} on {self.host})" if self.pid else ""


def this_machine() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')} {os.uname().nodename}"


def birth_of(pid: int) -> str | None:
    """When a process of this machine started, or None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else fields[19].decode()


class Epoch(NamedTuple):
    number: int
    path: str

    @classmethod
    def of(cls, run: Run, number: int) -> Epoch:
        return cls(number, os.path.join(run.path, f"epoch.{number}"))

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def has(self, *names: str) -> bool:
        """Any of these files."""
        try:
            return any(name in names for name in os.listdir(self.path))  # NFS answers a stat from its cache
        except FileNotFoundError:
            return False

    def owner(self) -> Owner:
        try:
            with open(self.file("owner"), "rb") as file:
                return Owner(*json.load(file)[: len(Owner._fields)])
        except (OSError, ValueError):  # not written yet, or lost with its host
            return Owner()

    def last_beat(self) -> float:
        for path in (self.file("heartbeat"), self.path):
            try:
                fd = os.open(path, os.O_RDONLY)  # opening makes NFS ask its server
            except FileNotFoundError:
                continue
            try:
                return os.fstat(fd).st_mtime
            finally:
                os.close(fd)
        return 0.0

    def silence(self) -> float:
        """Seconds since the last beat by the file server's clock, which need not agree with this host's."""
        run = os.path.dirname(self.path)
        try:
            os.utime(run)
            now = os.path.getmtime(run)
        except OSError:  # read-only
            now = time.time()
        return now - self.last_beat()

    def known_alive(self) -> bool | None:
        """None where only the heartbeat can tell."""
        if self.has("ended", "released"):
            return False
        owner = self.owner()
        return birth_of(owner.pid) == owner.birth if owner.machine == this_machine() else None

    def alive(self) -> bool:
        known = self.known_alive()
        return self.silence() < 2 * self.owner().fence if known is None else known

    def request_kill(self) -> None:
        write_file(self.file("kill"), b"")


def epochs_of(run: Run) -> list[Epoch]:
    try:
        names = os.listdir(run.path)
    except FileNotFoundError:
        return []
    suffixes = (name.removeprefix("epoch.") for name in names if name.startswith("epoch."))
    return sorted(Epoch.of(run, int(suffix)) for suffix in suffixes if suffix.isdecimal())
