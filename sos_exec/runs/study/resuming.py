"""What an earlier epoch's results are worth now that the spec and the files may have changed."""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from typing import NamedTuple

from sos_exec.core.graph import Graph
from sos_exec.runs.history import History
from sos_exec.runs.records import ACTIVE, Task
from sos_exec.runs.study.directory import writing
from sos_exec.runs.study.files import Inputs, declared, first_missing
from sos_exec.runs.study.memory import owner
from sos_exec.workflow.plan import Instance, Plan

ASIDE = ".stale"  # hidden, so that no step's `*` finds it


class Evidence:
    """What a success rests on, as the journal keeps it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._inputs = Inputs(plan)
        self._funnelled: dict[range, int] = {}  # a step is out of date once one that it gathers has shrunk
        for parents, waiting in plan.funnels.items():
            members = _checksum([owner(plan, plan.instances[number]) for number in parents])
            for children in waiting:
                self._funnelled[children] = self._funnelled.get(children, 0) ^ members

    def of(self, instance: Instance) -> dict[str, str]:
        plan, step = self._plan, instance.step
        scripts = step.shell + step.preamble + step.cmd.render(instance.row)
        post = step.post and step.post.render(instance.row)
        rest = owner(plan, instance), instance.workspace, post, self._funnelled.get(step.instances)
        evidence = {"fingerprint": f"{_checksum(scripts):08x}{_checksum(rest):08x}"}
        if step.inputs:
            evidence["inputs"] = self._inputs.signature(instance)
        return evidence


def _checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


class Verdict(NamedTuple):
    done: dict[int, Task]  # successes that stand
    stale: dict[int, str]  # results that no longer do, and why
    interrupted: set[int]  # to go on with `restart`
    begun: set[int]  # every other instance that has had an attempt


def judge(plan: Plan, graph: Graph, history: History, evidence: Evidence) -> Verdict:
    verdict = Verdict({}, {}, set(), set())
    has_files = os.path.isdir(plan.directory)
    for number, instance in enumerate(plan.instances):
        task = history.task(instance.name)
        if not task.attempts or (task.job_id and task.state in ACTIVE):  # a job may still be at work
            continue
        change = _change(plan, instance, task, evidence) if has_files else "the study's directory is gone"
        if task.state == "completed" and not change:
            verdict.done[number] = task
        elif task.state == "completed":
            verdict.stale[number] = change or ""
        elif instance.step.restart and not change and (task.interrupted or task.cause == "timeout"):
            verdict.interrupted.add(number)
        else:
            verdict.begun.add(number)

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
    if task.state == "completed" and first_missing(plan, instance, instance.step.outputs):
        return "an output is missing"
    return None


class Attic:
    """Where one epoch puts what no step should read any more. Nothing is deleted."""

    def __init__(self, plan: Plan, epoch: int) -> None:
        self._plan = plan
        self.path = os.path.join(plan.directory, ASIDE, str(epoch))

    def take_workspace(self, workspace: str) -> bool:
        path = os.path.join(self._plan.directory, workspace)
        found = self._take(path)
        if "/" in workspace:
            with contextlib.suppress(OSError):  # unless the step still has instances
                os.rmdir(os.path.dirname(path))
        return found

    def take_results(self, instance: Instance) -> None:
        """A funnel may read every log, and an old output would pass for a new one."""
        workspace = self._plan.workspace(instance)
        if not os.path.isdir(workspace):
            return
        is_log = re.compile(r"(\.post)?(\.[0-9]+)?\.(out|err)").fullmatch
        stem = instance.stem
        paths = [
            f"{workspace}/{name}"
            for name in os.listdir(workspace)
            if name.startswith(stem) and is_log(name, len(stem))
        ]
        for _, found in declared(self._plan, instance, instance.step.outputs):
            paths += found
        for path in paths:
            if path.startswith(f"{workspace}/"):
                self._take(path)

    def _take(self, path: str) -> bool:
        if not os.path.lexists(path):
            return False
        destination = self.path + path[len(self._plan.directory) :]
        with writing(self._plan.directory):
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            os.rename(path, destination)
        return True
