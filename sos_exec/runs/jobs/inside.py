"""The job's side: a child run in the job's directory, which takes its tasks through the engine."""

from __future__ import annotations

import os
import sys
from typing import Any

from sos_exec.core.errors import SosExecError
from sos_exec.core.resources import Placement, Policy, Resources
from sos_exec.engine.commands import Command, CommandSource, Outcome
from sos_exec.hosts.host import Host
from sos_exec.runs.driver import Driver, drive
from sos_exec.runs.jobs.sent import FINAL
from sos_exec.runs.lists.kept import KeptOutput
from sos_exec.runs.recording import Launch
from sos_exec.runs.records import Step
from sos_exec.runs.store import load_run
from sos_exec.runs.work import Display, Work
from sos_exec.systems.allocation import HostChoice, find_allocation
from sos_exec.systems.batch.spool import Spool


class JobWork(Work):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def start(self, driver: Driver) -> None:
        order = self._spool.read_json("order.json")
        names, history = list(order["commands"]), driver.history  # a scheduler may run a job again
        left = [name for name in names if not (history and history.task(name).state in FINAL)]
        driver.journal.plan(Step("", names), len(names) - len(left))
        # It may have been given up while Python started.
        is_wanted = {"cancelled", "closed"}.isdisjoint(self._spool.names())
        self._tasks = _Tasks(driver, self._spool, order, left if is_wanted else [])
        driver.master.add(self._tasks, self._tasks.left)

    def finished(self) -> bool:
        return not self._tasks.left

    def tick(self) -> None:
        self._tasks.kept.spill()


class _Tasks(CommandSource):
    """Each gets one attempt: the parent decides about any other."""

    def __init__(self, driver: Driver, spool: Spool, order: dict[str, Any], names: list[str]) -> None:
        policy = Policy(timeout=order["timeout"])
        super().__init__(Resources(*order["resources"]), policy, shell=order["shell"], send_ahead=False)
        self._driver, self._order, self._names = driver, order, names
        self._commands = [_command(order["commands"][name]) for name in names]
        self.kept = KeptOutput(spool.path, driver.journal.epoch, 0o600, driver.keep_open)
        self.left = len(names)

    def command(self, index: int, attempt: int, placement: Placement) -> Command:
        command = self._commands[index]
        if not any("$(LAUNCHER)" in script for script in (command.scripts or {}).values()):
            return command
        from sos_exec.systems.config import load_config
        from sos_exec.systems.mpi.launchers import Launchers
        from sos_exec.workflow.launch import fill_launches

        driver = self._driver
        launchers = Launchers(load_config(driver.options.config), driver.allocation, driver.environment)
        asked = Resources(*self._order["written"]), placement, self._order["settings"]
        scripts = (command.scripts or {}).items()
        return command._replace(
            scripts={path: fill_launches(text, launchers.placed(*asked)) for path, text in scripts}
        )

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        log = self._commands[index].log or self.kept.log(index)
        self._driver.journal.started(self._names[index], "", attempt, placement[0].host, log=log)

    def on_output(self, index: int, stream: int, data: bytes) -> None:
        self.kept.add(index, stream, data)

    def on_end(self, index: int, outcome: Outcome) -> None:
        pieces = self.kept.finish(index)
        self._driver.journal.ended(self._names[index], "", outcome, *pieces, log=self._commands[index].log)
        self.left -= outcome.final


def _command(fields: dict[str, Any]) -> Command:
    run = fields["run"]
    return Command(**{**fields, "run": run if isinstance(run, str) else tuple(run)})


def _choose_hosts(description: dict[str, Any]) -> HostChoice:
    allocation = None if description["settings"]["type"] == "local" else find_allocation(os.environ)
    if allocation:
        return HostChoice(list(allocation.hosts), allocation.system, allocation)
    job = description["job"]
    return HostChoice([Host("localhost", job["ranks"] * job["cores"])], "-j", None)


def main(path: str) -> int:
    spool = Spool(path)
    try:
        launch = Launch(load_run(path), _choose_hosts(spool.read_json("job.json")), Display())
        return drive(launch, lambda run, history: JobWork(spool)).status
    except SosExecError as error:
        print(f"sos-exec: {error}", file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
