"""From what a failed start printed, to what is wrong and how to mend it."""

from __future__ import annotations

import re

from sos_exec import __version__
from sos_exec.core.errors import HostError
from sos_exec.engine.remote.launchers import Launcher
from sos_exec.engine.remote.script import ENDED, Setup

_SHOWN_LINES = 12
_OTHER_PYTHON = "or name another interpreter with --python PATH (python=PATH in a host file)."
_WORKDIR = "name a directory on that host with --workdir DIR (workdir=DIR in a host file)."

_DROPPED = "_exchange_identification|Error reading SSH protocol banner|Connection (closed|reset) by \\S+ port"

_LOGIN_FAILURES = (
    (
        "IDENTIFICATION HAS CHANGED|does not match",
        "its host key has changed",
        "Find out why. If the change is expected, remove the old key with `ssh-keygen -R {host}`.",
    ),
    (
        "Host key verification failed",
        "its host key is not known",
        "Log in once with `ssh {host}` and check the key, or add it to your known_hosts file.",
    ),
    (
        "Permission denied \\(|Too many authentication failures|Authentication failed",
        "the login was refused",
        "Make `ssh {host}` work with no prompt: install your key with `ssh-copy-id {host}`, "
        "load it with `ssh-add`, or name the account as USER@{host}.",
    ),
    (
        "Could not resolve hostname",
        "no such host is known",
        "Check its spelling, or give it a HostName in ~/.ssh/config.",
    ),
    (
        "Connection refused|timed out|No route to host|Network is unreachable",
        "it does not answer SSH",
        "Check that it is up and runs sshd, and any Port or ProxyJump that it needs in ~/.ssh/config.",
    ),
    (
        "Cannot execute command-line and remote command",
        "ssh_config gives it a RemoteCommand",
        "Use a Host entry without that line.",
    ),
    ("bash: (command )?not found", "it has no bash", "Install bash there."),
)

_PYTHON_FAILURES = (
    (
        "this is sos-exec (?P<found>\\S+)",
        "it has sos-exec {found}, but this host has {version}",
        "Install {version} there, " + _OTHER_PYTHON,
    ),
    (
        "this Python is too old: (?P<found>\\S+)",
        "its Python is {found}, and sos-exec needs 3.10 or later",
        "Load a newer one with --prolog, " + _OTHER_PYTHON,
    ),
    (
        "No module named '?(?P<found>\\w+)",
        "its Python has no module {found}",
        "Install sos-exec {version} and its dependencies for {python} there, " + _OTHER_PYTHON,
    ),
    (
        "cannot reach the master",
        "it cannot connect back to the master",
        "Name the network that the hosts share with --interface, or let it through the firewall. "
        "With --launcher ssh, a tunnel is used instead.",
    ),
)


class StartError(HostError):
    def __init__(self, host: str, problem: str, remedy: str, evidence: str = "") -> None:
        super().__init__("\n".join(filter(None, [f"{host}: {problem}", evidence, remedy])))
        self.host, self.problem, self.remedy, self.evidence = host, problem, remedy, evidence

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.host, self.problem, self.remedy, self.evidence)


class LoginError(StartError):
    """Nothing is known to have run there."""


class DirectoryError(StartError):
    """All else may be well with the host."""


def server_was_busy(printed: bytes) -> bool:
    """sshd drops logins at random while too many are under way (MaxStartups)."""
    text = printed.decode(errors="replace")
    explained = any(re.search(pattern, text) for pattern, _, _ in _LOGIN_FAILURES)
    return bool(re.search(_DROPPED, text)) and not explained


def evidence(launcher: Launcher, setup: Setup, printed: bytes) -> str:
    lines = ENDED.sub(b"\n", printed).decode(errors="replace").splitlines()
    shown = [line for line in lines if line.strip()][-_SHOWN_LINES:] or ["(nothing)"]
    prolog = f"  prolog: {setup.prolog}\n" if setup.prolog else ""
    return f"  ran:    {launcher.shown} {setup.interpreter}\n{prolog}  stderr: " + "\n          ".join(shown)


def diagnose(host: str, launcher: Launcher, setup: Setup, printed: bytes, status: int | None) -> StartError:
    """`status` is the launcher's, if it has exited."""
    text, shown = printed.decode(errors="replace"), evidence(launcher, setup, printed)
    stage = ""
    if ended := ENDED.search(printed):
        stage, status = ended[1].decode(), int(ended[2])
    if stage == "directory":
        remedy = f"Create or mount it there, or {_WORKDIR}"
        return DirectoryError(host, f"cannot enter the directory {setup.directory}", remedy, shown)
    if stage == "prolog":
        remedy = "Mend --prolog, or prolog= in the host file. It runs in bash, and must not exit."
        return StartError(host, f"the prolog failed with status {status}", remedy, shown)
    if stage == "python" and status in (126, 127):
        remedy = f"Install Python at that path there, {_OTHER_PYTHON}"
        return StartError(host, f"cannot run Python as {setup.interpreter}", remedy, shown)
    for pattern, problem, remedy in _PYTHON_FAILURES if stage else _LOGIN_FAILURES * launcher.over_ssh:
        if match := re.search(pattern, text):
            words = {"host": host, "version": __version__, "python": setup.interpreter, **match.groupdict()}
            return (StartError if stage else LoginError)(
                host, problem.format(**words), remedy.format(**words), shown
            )
    if stage:
        remedy = f"Check that {setup.interpreter} works there, {_OTHER_PYTHON}"
        return StartError(host, f"Python exited with status {status} before connecting", remedy, shown)
    problem = f"{launcher.name} exited with status {status} before the agent started"
    return LoginError(host, problem, _try_by_hand(host, launcher), shown)


def overdue(host: str, launcher: Launcher, setup: Setup, printed: bytes, seconds: float) -> StartError:
    remedy = f"Look for a prolog or a shell start-up file that waits. {_try_by_hand(host, launcher)}"
    problem = f"its agent had not started after {seconds:g} s"
    return LoginError(host, problem, remedy, evidence(launcher, setup, printed))


def cannot_launch(host: str, launcher: Launcher, error: OSError) -> StartError:
    remedy = "Check that it is installed, or choose another --launcher."
    return LoginError(host, f"cannot run {launcher.name}: {error}", remedy)


def not_shared(host: str, launcher: Launcher, setup: Setup, printed: bytes) -> DirectoryError:
    problem = f"its {setup.directory} is not the same directory as the master's"
    remedy = f"Run from a directory that every host shares, or {_WORKDIR}"
    return DirectoryError(host, problem, remedy, evidence(launcher, setup, printed))


def _try_by_hand(host: str, launcher: Launcher) -> str:
    if launcher.over_ssh:
        return f"Check that `ssh {host} bash -c true` works with no prompt."
    return f"Check that {launcher.name} works in this job, or try --launcher ssh."
