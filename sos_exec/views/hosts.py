"""The hosts that a run would use, and what trying them showed."""

from __future__ import annotations

import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.core.units import format_duration, format_size
from sos_exec.core.words import counted
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import HostChoice
from sos_exec.views.text import columns, paint, printable

if TYPE_CHECKING:
    from sos_exec.engine.remote.check import HostReport


def hosts_json(choice: HostChoice, reports: Sequence[HostReport] = ()) -> dict[str, Any]:
    hosts: list[dict[str, Any]] = [{"name": host.name, "slots": host.slots} for host in choice.hosts]
    for fields, report in zip(hosts, reports, strict=False):
        facts = report.facts
        fields["check"] = {
            "ok": not report.problems,
            **{key: value for key, value in report._asdict().items() if key not in ("name", "facts")},
            **{key: facts and getattr(facts, key) for key in ("cores", "memory", "gpus")},
            "problems": [problem._asdict() for problem in report.problems],
        }
    return {"source": choice.source, "hosts": hosts}


def hosts_lines(choice: HostChoice) -> Iterator[str]:
    rows = [["HOST", "SLOTS", "MEMORY", "GPUS", "USER", "PYTHON", "WORKDIR", "PROLOG"]]
    for host in choice.hosts:
        slots = "all cores" if host.slots is None else str(host.slots)
        memory = format_size(host.memory) if host.memory else ""
        settings = (printable(text or "") for text in (host.user, host.python, host.workdir, host.prolog))
        rows.append([printable(host.name), slots, memory, str(host.gpus or ""), *settings])
    yield from columns(rows, right=(1, 2, 3))
    yield ""
    yield f"{_total(choice.hosts)}, {_origin(choice)}."
    if allocation := choice.allocation:
        if allocation.launcher:
            yield f"Agents on the job's hosts start through {allocation.launcher.program}."
        if allocation.end_time:
            yield f"The job ends in {format_duration(allocation.end_time - time.time())}."


def _total(hosts: Sequence[Host]) -> str:
    uncounted = sum(host.slots is None for host in hosts)
    slots = counted(sum(host.slots or 0 for host in hosts), "slot")
    if uncounted == len(hosts):
        return f"All the cores of {counted(uncounted, 'host')}"
    known = f"{slots} on {counted(len(hosts) - uncounted, 'host')}"
    return f"{known} and all the cores of {uncounted:,} more" if uncounted else known


def _origin(choice: HostChoice) -> str:
    if choice.source == "default":
        return "by default: half of this host's cores, from 2 to 8"
    if choice.source == "-j" or not choice.allocation:
        return "from -j"
    return f"from {choice.source} job {choice.allocation.job_id} ({choice.allocation.source})"


def check_lines(reports: Sequence[HostReport]) -> Iterator[str]:
    rows = [["HOST", "LOGIN", "PYTHON", "SHARED", "ROUTE", "LATENCY", "CORES", "MEMORY", "GPUS"]]
    by_packages: dict[str, list[str]] = {}
    for report in reports:
        facts = report.facts
        shared = {True: "yes", False: "no", None: ""}[report.shared]
        latency = "" if report.latency is None else f"{report.latency * 1000:.2f}ms"
        sizes = [str(facts.cores), format_size(facts.memory), str(len(facts.gpus))] if facts else [""] * 3
        rows.append(
            [report.name, report.login, report.python or "", shared, report.route or "", latency, *sizes]
        )
        if report.packages:
            versions = ", ".join(f"{name} {version}" for name, version in report.packages.items())
            by_packages.setdefault(versions, []).append(report.name)
    yield from columns(rows, right=range(5, 9))
    yield ""
    for versions, names in by_packages.items():
        where = ", ".join(names) if len(by_packages) > 1 else "each host that answered"
        yield from textwrap.wrap(
            f"On {where}: {versions}", 78, subsequent_indent="  ", break_on_hyphens=False
        )
    for report in reports:
        for problem in report.problems:
            yield f"\n{paint(report.name, 'failed', sys.stdout)}: {problem.what}"
            yield from (f"  {printable(line.strip())}" for line in problem.evidence.splitlines())
            yield from textwrap.wrap(problem.remedy, 78, initial_indent="  ", subsequent_indent="  ")
    ready = sum(not report.problems for report in reports)
    verdict = f"{ready:,} of {counted(len(reports), 'host')} ready."
    yield "\n" + paint(verdict, "completed" if ready == len(reports) else "failed", sys.stdout)
