"""A stored single command: a list of one, which holds every slot of the run."""

from __future__ import annotations

from array import array

from sos_exec.core.resources import Placement, Resources
from sos_exec.engine.commands import Command, Outcome
from sos_exec.runs.command_table import CommandTable
from sos_exec.runs.history import History
from sos_exec.runs.lists.load import CommandList, earlier_results
from sos_exec.runs.lists.work import ListWork
from sos_exec.runs.store import Run, command_text


class SingleCommand(ListWork):
    def __init__(self, run: Run, history: History | None) -> None:
        order = array("q", [1])
        super().__init__(CommandList(CommandTable(run), order, earlier_results(run, history, order)))
        self._command = command_text(run)
        self._status: int | None = None

    def needs(self) -> Resources:
        driver = self._driver
        driver.loop.run_until(lambda: driver.stop_reason or driver.master.all_started)
        each = driver.options.resources
        ranks = sum(capacity.slots // each.cores for capacity in driver.master.capacities.values())
        self._needs = each._replace(ranks=max(ranks, 1), exclusive=True)
        return self._needs

    def command(self, index: int, attempt: int, placement: Placement) -> Command:
        text = self._command
        if "$(LAUNCHER)" in text:
            from sos_exec.systems.config import load_config
            from sos_exec.systems.mpi.launchers import Launchers
            from sos_exec.workflow.launch import fill_launches

            driver = self._driver
            launchers = Launchers(load_config(driver.options.config), driver.allocation, driver.environment)
            text = fill_launches(text, launchers.placed(self._needs, placement, {}))
        return self.attempt_of(1, text, attempt)

    def on_end(self, index: int, outcome: Outcome) -> None:
        self._status = outcome.exit_code if outcome.cause == "exit" else None
        super().on_end(index, outcome)

    def exit_status(self) -> int | None:
        return self._status

    def _text(self, number: int) -> str:
        return self._command
