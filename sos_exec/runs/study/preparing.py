"""Getting a study's directory ready for an epoch, or its record ready for `execute`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sos_exec.core.graph import Graph
from sos_exec.core.words import counted
from sos_exec.runs.records import Step, Task
from sos_exec.runs.store import Run, take_directory
from sos_exec.runs.study.attic import Attic
from sos_exec.runs.study.directory import keep_sources, refuse_earlier_study
from sos_exec.runs.study.files import logs
from sos_exec.runs.study.memory import Memory, owner, remember
from sos_exec.runs.study.meta import write_parameters
from sos_exec.runs.study.planning import journal_steps, plan_run
from sos_exec.runs.study.resuming import Evidence, Verdict, judge
from sos_exec.runs.study.routes import Routes
from sos_exec.workflow.plan import Plan

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver

_MOST_REASONS = 10


def store_study(run: Run) -> list[Step]:
    """For `submit`: check the study, and keep the rows that come from outside its file as they are now."""
    if run.options.output:
        refuse_earlier_study(run.options.output, run)
    plan = plan_run(run, run.file, Memory(), Routes(run.options._replace(queue="none")))
    if os.path.isdir(run.path):
        if run.options.pgen:  # it has been told the study's directory
            take_directory(run, plan.directory)
            keep_sources(plan, run.options.pgen)
        directory = plan.directory if run.options.pgen else None
        remember(run, Memory(directory, None, plan.sweep))
    return journal_steps(plan)


def prepare(plan: Plan, graph: Graph, evidence: Evidence, memory: Memory, driver: Driver) -> Verdict:
    """Decide what runs, and clear its way. What is stale is recorded as such before any file moves."""
    run, journal = driver.run, driver.journal
    owners = {instance.workspace: owner(plan, instance) for instance in plan.instances}
    verdict = judge(plan, graph, driver.history, evidence)
    take_directory(run, plan.directory)
    is_generated_now = plan.sweep is not memory.sweep
    keep_sources(plan, run.options.pgen if is_generated_now else None)

    for step, described in zip(plan.steps, journal_steps(plan), strict=True):
        earlier = sum(number in verdict.done for number in step.instances) if verdict.done else 0
        journal.plan(described, earlier)
    journal.event("study", directory=plan.directory)
    if memory.owners is None:
        Attic(plan, str(journal.epoch)).take_dry_workspaces()
    else:
        gone = {workspace: old[0] for workspace, old in memory.owners.items() if owners.get(workspace) != old}
        _clear_away(plan, verdict, gone, driver)
    write_parameters(plan)
    kept = plan.sweep if run.options.pgen else memory.sweep
    remember(run, Memory(plan.directory, owners, kept))
    return verdict


def _clear_away(plan: Plan, verdict: Verdict, gone: dict[str, str], driver: Driver) -> None:
    journal = driver.journal
    for name in gone.values():  # should it come back, its files will not
        journal.record(Task(name))
    reasons: dict[tuple[str, str], int] = {}
    for number, why in verdict.stale.items():
        instance = plan.instances[number]
        journal.record(Task(instance.name, step=instance.step.name))
        reasons[instance.step.name, why] = reasons.get((instance.step.name, why), 0) + 1
    journal.flush()
    for (step, why), count in list(reasons.items())[:_MOST_REASONS]:
        driver.notice(f"{step} runs again{f' ({count:,} instances)' if count > 1 else ''}: {why}")
    if len(reasons) > _MOST_REASONS:
        driver.notice(f"{counted(len(verdict.stale), 'instance')} in all will run again")

    attic = Attic(plan, str(journal.epoch))
    if verdict.stale:
        driver.notice(f"the earlier files of what runs again are in {attic.path}")
    if moved := sum(map(attic.take_workspace, gone)):
        driver.notice(
            f"moved {counted(moved, 'workspace')} of instances that no longer exist to {attic.path}"
        )
    for number, instance in enumerate(plan.instances):
        if number in verdict.done or number in verdict.continued:
            continue
        assert driver.history
        # Logs without a record are of unknown work, such as what an earlier resume was about to move.
        if number in verdict.stale or (
            logs(plan, instance) and not driver.history.task(instance.name).attempts
        ):
            attic.take_everything(instance)
        else:
            attic.take_results(instance)
