"""Git dependencies, cloned before any step. Each appears whole or not at all."""

from __future__ import annotations

import os
import shlex
import shutil
from typing import TYPE_CHECKING

from sos_exec.core.resources import Placement, Policy, Resources
from sos_exec.engine.commands import Command, CommandSource, Outcome
from sos_exec.runs.study.directory import writing
from sos_exec.workflow.plan import Plan, Repository
from sos_exec.workflow.problems import Problems

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver


def clone_repositories(plan: Plan, driver: Driver, *, first_time: bool) -> None:
    """They run as tasks of the master's host, so that they stop with the run."""
    problems = Problems(plan.path)
    wanted = []
    for repository in plan.repositories:
        if not os.path.lexists(repository.destination):
            wanted.append(repository)
        elif first_time:
            advice = "remove it, or use `path: $(OUTPUT_PATH)` to give each study its own clone"
            problems.error(repository.line, f"{repository.destination} already exists; {advice}")
    problems.raise_errors()
    if not wanted:
        return
    source = _Clones(wanted, driver.run.id)
    try:
        for draft, repository in zip(source.drafts, wanted, strict=True):
            driver.notice(f"cloning {repository.destination}")
            shutil.rmtree(draft, ignore_errors=True)
        driver.master.add(source, len(wanted))
        driver.loop.run_until(lambda: len(source.outcomes) == len(wanted) or driver.stop_reason)
        if driver.stop_reason:
            return
        for index, outcome in source.outcomes.items():
            if not outcome.succeeded:
                words = outcome.stderr_tail.decode(errors="replace").strip().replace("\n", "\n  | ")
                problems.error(wanted[index].line, f"this dependency could not be cloned:\n  | {words}")
        problems.raise_errors()
        for draft, repository in zip(source.drafts, wanted, strict=True):
            with writing(repository.destination):
                os.rename(draft, repository.destination)
    finally:
        for draft in source.drafts:
            shutil.rmtree(draft, ignore_errors=True)


class _Clones(CommandSource):
    def __init__(self, repositories: list[Repository], run_id: str) -> None:
        super().__init__(Resources(), Policy(), on_master=True)
        self.drafts = [f"{repository.destination}.{run_id}.draft" for repository in repositories]
        self.outcomes: dict[int, Outcome] = {}
        self._repositories = repositories

    def command(self, index: int, attempt: int, placement: Placement) -> Command:
        repository, draft = self._repositories[index], self.drafts[index]
        line = shlex.join(["git", "clone", "--quiet", "--", repository.url, draft])
        if repository.revision:
            line += " && " + shlex.join(
                ["git", "-C", draft, "checkout", "--quiet", repository.revision, "--"]
            )
        return Command(f"clone-{index}", line, environment={"GIT_TERMINAL_PROMPT": "0"})

    def on_end(self, index: int, outcome: Outcome) -> None:
        if outcome.final:
            self.outcomes[index] = outcome
