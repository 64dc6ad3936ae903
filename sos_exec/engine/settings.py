"""How a pool's agents are started."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sos_exec.hosts.host import Host
    from sos_exec.systems.allocation import Allocation


class Settings(NamedTuple):
    directory: str  # where tasks run
    environment: dict[str, str]  # the master's; other hosts get it less what belongs to this one
    needs_shared_directory: bool = False  # a host with no workdir must see this very directory
    workdir: str | None = None  # used instead of `directory`, shared or not
    launcher: str = "auto"  # or ssh, paramiko, scheduler
    python: str | None = None
    prolog: str | None = None
    interface: str | None = None
    allocation: Allocation | None = None
    private_directory: str | None = None  # owner-only and shared, for launchers that pass no stdin
    fence: float = 20.0  # a cut-off agent sends TERM after this, KILL at 1.25x; its work moves at 2x

    def workdir_of(self, host: Host) -> str | None:
        """A relative one starts where the run was started. A leading ~ is left for that host to expand."""
        workdir = host.workdir or self.workdir
        return workdir if not workdir or workdir.startswith("~") else os.path.join(self.directory, workdir)
