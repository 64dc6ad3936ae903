"""What an earlier epoch's results are worth now that the spec and the files may have changed."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import NamedTuple

from sos_exec.core.graph import Graph
from sos_exec.runs.history import History
from sos_exec.runs.records import ACTIVE, Task
from sos_exec.runs.study.files import Inputs, checksum, logs, missing_output
from sos_exec.runs.study.memory import owner
from sos_exec.runs.study.posts import awaits_post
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


def in_one_word(evidence: Mapping[str, str]) -> str:
    return evidence["fingerprint"] + evidence.get("inputs", "")


class Verdict(NamedTuple):
    done: dict[int, Task]  # successes that stand
    stale: dict[int, str]  # work, finished or not, that no longer does, and why
    continued: dict[int, Task]  # to go on from its files: with its job, its `post` or its `restart`


def judge(plan: Plan, graph: Graph, history: History | None, evidence: Evidence) -> Verdict:
    verdict = Verdict({}, {}, {})
    if history is None:
        return verdict
    sound = []
    for number, instance in enumerate(plan.instances):
        task = history.task(instance.name)
        if not (task.attempts or _is_in_job(task)):
            continue
        if change := _change(plan, instance, task, evidence):
            verdict.stale[number] = change
            continue
        sound.append(number)
        if task.state == "completed":
            verdict.done[number] = task
        elif _is_in_job(task) or awaits_post(task) or can_restart(plan, instance, task):
            verdict.continued[number] = task

    undone = (number for number in range(graph.size) if number not in verdict.done)
    for number in sorted(graph.descendants(undone).intersection(sound)):
        verdict.done.pop(number, None)
        verdict.continued.pop(number, None)
        verdict.stale[number] = "a step that it depends on runs again"
    return verdict


def can_restart(plan: Plan, instance: Instance, task: Task) -> bool:
    return bool(
        instance.step.restart
        and (task.interrupted or task.cause == "timeout")
        and not (_is_in_job(task) or awaits_post(task))
        and logs(plan, instance)  # else there is no attempt to go on from
    )


def _is_in_job(task: Task) -> bool:
    return bool(task.job_id) and task.state in ACTIVE


def _change(plan: Plan, instance: Instance, task: Task, evidence: Evidence) -> str | None:
    now, before = evidence.of(instance), task.details or {"fingerprint": ""}
    if not before["fingerprint"].startswith(now["fingerprint"]):  # a job's is `in_one_word`
        return "its command or parameters changed"
    if in_one_word(before) != in_one_word(now):
        return "an input changed"
    if task.state == "completed" and missing_output(plan, instance):
        return "an output is missing"
    return None
