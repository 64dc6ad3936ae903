"""The program that leads to a host: ssh, our paramiko stand-in for it, or the scheduler's launcher."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.engine.remote.environment import portable_environment
from sos_exec.engine.remote.script import PACKAGE_PARENT, SAFE_PATH, Setup
from sos_exec.engine.remote.timing import Timing
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import launcher_for

LAUNCHERS = ("auto", "ssh", "paramiko", "scheduler")


class Launcher(NamedTuple):
    """For one host."""

    name: str
    command: Callable[[Sequence[str]], list[str]]  # from what is to run there, to what is to run here
    shown: str  # for messages
    environment: Mapping[str, str]
    over_ssh: bool = True
    needs_file: bool = False  # it cannot be trusted with stdin or stderr
    may_be_signalled: bool = True

    def spawn(self, remote_argv: Sequence[str], stdin: int, stdout: int, stderr: int) -> int:
        """Out of reach of Ctrl-C. Without a terminal, a jump host's ssh fails rather than prompts."""
        argv = self.command(remote_argv)
        streams = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate((stdin, stdout, stderr))]
        spawn = functools.partial(
            os.posix_spawnp,
            argv[0],
            argv,
            self.environment,
            file_actions=streams,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGTERM),
        )
        if self.over_ssh:  # a scheduler's launcher keeps our session, by which PBS cleans up
            with contextlib.suppress(NotImplementedError):  # a Python built for an old C library
                return spawn(setsid=True)
        return spawn(setpgroup=0)


def choose_launcher(host: Host, settings: Settings, timing: Timing) -> Launcher:
    choice = settings.launcher
    if choice not in LAUNCHERS:
        raise InputError(f"unknown launcher {choice!r}: choose from {', '.join(LAUNCHERS)}")
    if choice in ("auto", "scheduler") and (found := launcher_for(host, settings.allocation)):
        theirs, name = found
        return Launcher(
            theirs.program,
            lambda argv: theirs.command(name, argv),
            " ".join(theirs.command(name, ["bash"])),
            theirs.environment,
            over_ssh=False,
            needs_file=not (theirs.passes_stdin and theirs.passes_output),
            may_be_signalled=theirs.may_be_signalled,
        )
    if choice == "scheduler":
        why = "its launcher does not lead there" if settings.allocation else "this is not inside a batch job"
        raise InputError(f"--launcher scheduler cannot reach {host.name}: {why}. Leave it out to use SSH.")
    patience = max(round(timing.fence / 2), 10)
    target = f"{host.user}@{host.name}" if host.user else host.name
    if choice == "ssh" or (choice == "auto" and shutil.which("ssh")):
        name, program = "ssh", ["ssh", "-T"]
        for option in (
            "BatchMode=yes",
            "ClearAllForwardings=yes",  # the user's forwarded ports would clash
            f"ConnectTimeout={patience}",
            f"ServerAliveInterval={patience}",
            "ServerAliveCountMax=3",
        ):
            program += ["-o", option]
        program += ["--", target]
    else:
        # A process of its own, as threads in the master would stall whenever the user's script held the GIL.
        code = (
            f"{SAFE_PATH} + [{PACKAGE_PARENT!a}]; "
            "from sos_exec.engine.remote.paramiko_ssh import main; main()"
        )
        name, program = "paramiko", [sys.executable, "-c", code, host.name, host.user or "", str(patience)]
    return Launcher(name, lambda argv: [*program, " ".join(["exec", *argv])], f"{name} {target}", os.environ)


def setup_for(host: Host, settings: Settings) -> Setup:
    workdir = settings.workdir_of(host)
    return Setup(
        directory=workdir or settings.directory,
        needs_directory=bool(workdir) or settings.needs_shared_directory,
        environment=portable_environment(settings.environment),
        python=host.python or settings.python,
        prolog=host.prolog or settings.prolog,
    )
