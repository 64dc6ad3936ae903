"""`sos-exec hosts`."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from sos_exec.cli.options import REACHING_HOSTS, HostWordsCommand, given_options, with_options
from sos_exec.core.errors import HostError
from sos_exec.runs.options import Options
from sos_exec.systems.allocation import HostChoice, choose_hosts
from sos_exec.views.hosts import check_lines, hosts_json, hosts_lines

if TYPE_CHECKING:
    from sos_exec.engine.remote.check import HostReport


@click.command(
    "hosts",
    cls=HostWordsCommand,
    epilog="""\b
Examples:
  sos-exec hosts                       # in a batch job: what it was given
  sos-exec hosts -j @hostfile --check""",
)
@with_options(REACHING_HOSTS)
@click.option("--check", is_flag=True, help="Try each host for real, and say how to mend what fails.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(check: bool, as_json: bool, **values: Any) -> None:
    """Show the hosts and slots that a run would use, and where they came from.

    No host is contacted without --check.
    """
    options = given_options(values)
    choice = choose_hosts(options.hosts, os.environ)
    reports: list[HostReport] = []
    if check:
        choice, reports = _check_from_first_host(options, choice)
    for notice in choice.allocation.notices if choice.allocation else ():
        click.echo(f"sos-exec: {notice}", err=True)
    if as_json:
        print(json.dumps(hosts_json(choice, reports)))
    else:
        print("\n".join(check_lines(reports) if check else hosts_lines(choice)))
    if any(report.problems for report in reports):
        sys.exit(HostError.exit_status)


def _check_from_first_host(options: Options, choice: HostChoice) -> tuple[HostChoice, list[HostReport]]:
    """As a run would. If that host cannot start, all are tried from here, to report on the others too."""
    from sos_exec.cli.launching import choose_or_move
    from sos_exec.engine.remote.check import Problem
    from sos_exec.engine.remote.diagnosis import StartError

    try:
        choice = choose_or_move(options)
    except StartError as error:
        first, *others = _check(options, choice)
        problems = first.problems or (Problem(error.problem, error.remedy, error.evidence),)
        return choice, [first._replace(problems=problems), *others]
    return choice, _check(options, choice)


def _check(options: Options, choice: HostChoice) -> list[HostReport]:
    import tempfile

    from sos_exec.engine.remote.check import check_hosts
    from sos_exec.runs.recording import pool_settings
    from sos_exec.runs.store import storing
    from sos_exec.systems.config import home_directory

    settings = pool_settings(options, choice, os.getcwd())
    with storing(home_directory()):
        os.makedirs(home_directory(), 0o700, exist_ok=True)
        private = tempfile.TemporaryDirectory(prefix="check-", dir=home_directory())
    with private:
        return check_hosts(choice.hosts, settings._replace(private_directory=private.name))
