"""Shared by the tests of other hosts."""

import json

import pytest

from tests.support.processes import live_processes

FENCE = 4  # short, yet far longer than a loaded machine keeps a process waiting
QUICK = {"SOS_EXEC_FENCE": FENCE}
both_launchers = pytest.mark.parametrize("launcher", ["ssh", "paramiko"])


def write_list(directory, *lines):
    (directory / "list.txt").write_text("".join(f"{line}\n" for line in lines))
    return "list.txt"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def run_id(home):
    [journal_directory] = {path.parent for path in home.rglob("journal*")}
    return next(part for part in journal_directory.relative_to(home).parts if part != "runs")


def tasks_of(shell, home):
    return json.loads(shell.sos("status", run_id(home), "--json").stdout)["tasks"]


def keeper_and_agent(cluster, node):
    """Of the one run there. The keeper is the start-up script's child, and the agent has ZeroMQ's threads."""
    [agent] = live_processes(
        lambda process: "remote.entry" in " ".join(process.cmdline()) and process.num_threads() > 1,
        [process.pid for process in cluster.processes(node)],
    )
    return agent.parent(), agent


def prepend(path, text):
    """In place, since the hosts have these files mounted."""
    path.write_text(text + path.read_text())
