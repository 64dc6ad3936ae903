"""Trying each host for real, by the same path that a run takes."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sos_exec.core.errors import HostError
from sos_exec.engine.blobs import Blob
from sos_exec.engine.facts import Facts, gather_facts
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.diagnosis import DirectoryError, LoginError, StartError
from sos_exec.engine.remote.fleet import Fleet
from sos_exec.engine.remote.hub import MasterLink
from sos_exec.engine.remote.visit import describe_python
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import starts_here

if TYPE_CHECKING:
    from sos_exec.engine.channel import Message

_ECHOES = 9


class Problem(NamedTuple):
    what: str
    remedy: str
    evidence: str = ""  # the command and its last lines of stderr


class HostReport(NamedTuple):
    """None stands for what could not be found out."""

    name: str
    login: str  # "local", the launcher's name, or "failed"
    problems: tuple[Problem, ...] = ()
    python: str | None = None
    executable: str | None = None
    packages: dict[str, str] | None = None
    shared: bool | None = None  # also None for a host with a workdir of its own
    route: str | None = None  # the master's address that it reached, "tunnel" or "local"
    latency: float | None = None  # seconds for a round trip
    facts: Facts | None = None


def check_hosts(hosts: Sequence[Host], settings: Settings) -> list[HostReport]:
    """One report for each host, in order. All are tried at once."""
    here = {n for n, host in enumerate(hosts) if starts_here(host, settings.allocation, settings.launcher)}
    reports = {number: _check_this_host(hosts[number], settings) for number in here}
    others = {number: host for number, host in enumerate(hosts) if number not in here}
    first = _Probe(others, settings._replace(needs_shared_directory=True))
    reports |= first.reports
    # A host that lacks the directory can still run functions, so find out the rest.
    again = {number: others[number]._replace(workdir="~") for number in first.lacking_directory}
    for number, report in _Probe(again, settings).reports.items():
        reports[number] = report._replace(shared=False, problems=reports[number].problems + report.problems)
    return [reports[number] for number in range(len(hosts))]


def _check_this_host(host: Host, settings: Settings) -> HostReport:
    python, prolog = host.python or settings.python, host.prolog or settings.prolog
    report = HostReport(host.name, "local", shared=True, route="local", facts=gather_facts(os.environ))
    workdir = settings.workdir_of(host)
    if workdir and not os.path.isdir(os.path.expanduser(workdir)):
        report = report._replace(problems=(Problem(f"there is no directory {workdir}", "Create it."),))
    if not python and not prolog:
        return _with_python(report, *describe_python())
    import ast
    import subprocess

    from sos_exec.engine.prolog import with_prolog
    from sos_exec.engine.remote.environment import module_function

    code = "from sos_exec.engine.remote.visit import describe_python as d; print(); print(ascii(d()))"
    argv = with_prolog(prolog, [python or sys.executable, "-c", code])
    environment = settings.environment | module_function(settings.environment)
    try:
        done = subprocess.run(
            argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=True
        )
    except subprocess.SubprocessError as error:
        printed = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        what = "its prolog or its Python fails"
        problem = Problem(what, "Mend --prolog or --python.", f"  stderr: {printed[-1000:]}")
        return report._replace(problems=(*report.problems, problem))
    return _with_python(report, *ast.literal_eval(done.stdout.splitlines()[-1].decode()))


def _with_python(report: HostReport, version: str, executable: str, packages: dict[str, str]) -> HostReport:
    problems = list(report.problems)
    ours = "{}.{}".format(*sys.version_info)
    if not version.startswith(f"{ours}."):
        what = f"it has Python {version}, so it can run commands but not the functions of Python {ours}"
        problems.append(Problem(what, f"Name a Python {ours} there with --python PATH."))
    for name, found in packages.items():
        if found == "missing":
            problems.append(Problem(f"it lacks {name}", f"Run `{executable} -m pip install {name}` there."))
    return report._replace(python=version, executable=executable, packages=packages, problems=tuple(problems))


class _Probe:
    """Listens to a fleet whose agents only describe themselves and echo."""

    def __init__(self, hosts: dict[int, Host], settings: Settings) -> None:
        self._hosts, self._settings = hosts, settings
        self.reports = {number: HostReport(host.name, "failed") for number, host in hosts.items()}
        self.lacking_directory: list[int] = []
        self._links: dict[int, MasterLink] = {}
        self._echoes: dict[int, list[float]] = {number: [] for number in hosts}
        self._unfinished = set(hosts)
        if not hosts:
            return
        loop = Loop()
        self._fleet = Fleet(loop, hosts, settings, self, probing=True)
        try:
            self._fleet.start()
            loop.run_until(lambda: not self._unfinished)
        finally:
            self._fleet.close()
            loop.close()

    def host_up(self, number: int, link: MasterLink, facts: Facts) -> None:
        host, login = self._hosts[number], self._fleet.members[number].launcher.name
        shared = None if self._settings.workdir_of(host) else True
        self._links[number] = link
        self.reports[number] = HostReport(host.name, login, shared=shared, route=link.route, facts=facts)

    def received(self, number: int, message: Message, blobs: list[Blob]) -> None:
        times = self._echoes[number]
        if message[0] == "described":
            self.reports[number] = _with_python(self.reports[number], *message[1])
            times.clear()
        times.append(time.perf_counter())
        if len(times) <= _ECHOES:
            return self._links[number].send(("echo",))
        latency = statistics.median(after - before for before, after in itertools.pairwise(times))
        self.reports[number] = self.reports[number]._replace(latency=latency)
        self._unfinished.discard(number)

    def host_lost(self, number: int, why: str) -> None:
        self._add(number, Problem(f"it was lost: {why}", "Check the host and its network, and try again."))

    def host_failed(self, number: int, error: HostError) -> None:
        assert isinstance(error, StartError)
        if isinstance(error, DirectoryError):
            self.lacking_directory.append(number)
        elif not isinstance(error, LoginError):
            self.reports[number] = self.reports[number]._replace(
                login=self._fleet.members[number].launcher.name
            )
        self._add(number, Problem(error.problem, error.remedy, error.evidence))

    def _add(self, number: int, problem: Problem) -> None:
        report = self.reports[number]
        self.reports[number] = report._replace(problems=(*report.problems, problem))
        self._unfinished.discard(number)
