"""What an earlier epoch's results are worth now that the spec and the files may have changed."""

from __future__ import annotations

import bisect
import os
from typing import NamedTuple

from sos_exec.core.graph import Graph
from sos_exec.runs.history import History
from sos_exec.runs.records import ACTIVE, Task
from sos_exec.runs.study.files import Inputs, checksum, missing_output
from sos_exec.runs.study.memory import owner
from sos_exec.workflow.plan import Instance, Plan


class Evidence:
    """What a success rests on, as the journal keeps it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.inputs = Inputs(plan)
        # A funnel is out of date once a step that it gathers has lost an instance.
        self._funnelled: dict[range, list[str]] = {}
        for parents, waiting in plan.funnels.items():
            members = checksum([owner(plan, plan.instances[number]) for number in parents])
            for children in waiting:
                bisect.insort(self._funnelled.setdefault(children, []), members)

    def of(self, instance: Instance) -> dict[str, str]:
        plan, step = self._plan, instance.step
        scripts = step.shell + step.preamble + step.cmd.render(instance.row)
        post = step.post and step.post.render(instance.row)
        rest = owner(plan, instance), instance.workspace, post, self._funnelled.get(step.instances)
        evidence = {"fingerprint": checksum(scripts) + checksum(rest)}
        if step.inputs:
            evidence["inputs"] = self.inputs.signature(instance)
        return evidence


class Verdict(NamedTuple):
    done: dict[int, Task]  # successes that stand
    stale: dict[int, str]  # results that no longer do, and why
    interrupted: set[int]  # to go on with `restart`
    in_jobs: set[int]  # a job may still be at work on them


def judge(plan: Plan, graph: Graph, history: History, evidence: Evidence) -> Verdict:
    verdict = Verdict({}, {}, set(), set())
    has_files = os.path.isdir(plan.directory)
    for number, instance in enumerate(plan.instances):
        task = history.task(instance.name)
        if task.job_id and task.state in ACTIVE:
            verdict.in_jobs.add(number)
        if not task.attempts or number in verdict.in_jobs:
            continue
        change = _change(plan, instance, task, evidence) if has_files else "the study's directory is gone"
        if task.state == "completed" and not change:
            verdict.done[number] = task
        elif task.state == "completed":
            verdict.stale[number] = change or ""
        elif instance.step.restart and not change and (task.interrupted or task.cause == "timeout"):
            verdict.interrupted.add(number)

    undone = (number for number in range(graph.size) if number not in verdict.done)
    downstream = graph.descendants(undone)
    for number in sorted(downstream & (verdict.done.keys() | verdict.interrupted)):
        verdict.done.pop(number, None)
        verdict.interrupted.discard(number)
        verdict.stale[number] = "a step that it depends on runs again"
    return verdict


def _change(plan: Plan, instance: Instance, task: Task, evidence: Evidence) -> str | None:
    before, now = task.details or {}, evidence.of(instance)
    if before.get("fingerprint") != now["fingerprint"]:
        return "its command or parameters changed"
    if before.get("inputs") != now.get("inputs"):
        return "an input changed"
    if task.state == "completed" and missing_output(plan, instance):
        return "an output is missing"
    return None
