"""Moving aside what no step should read any more. Nothing is deleted."""

from __future__ import annotations

import contextlib
import csv
import os
import re

from sos_exec.runs.study.directory import writing
from sos_exec.runs.study.files import declared, logs, matches
from sos_exec.workflow.plan import STATUS_FILE, Instance, Plan
from sos_exec.workflow.tokens import Template

_ASIDE = ".stale"  # hidden, so that no step's `*` finds it
_WORKSPACE = r"[\w()-][\w.()-]*(/[\w()-][\w.()-]*)?"


class Attic:
    def __init__(self, plan: Plan, name: str) -> None:
        self._plan = plan
        self.path = os.path.join(plan.directory, _ASIDE, name)

    def take_workspace(self, workspace: str) -> bool:
        path = os.path.join(self._plan.directory, workspace)
        found = self._take(path)
        if "/" in workspace:
            with contextlib.suppress(OSError):  # unless the step still has instances
                os.rmdir(os.path.dirname(path))
        return found

    def take_dry_workspaces(self) -> None:
        """Those of an earlier dry run that this plan lacks, if they hold nothing but scripts."""
        directory = self._plan.directory
        try:
            with open(os.path.join(directory, STATUS_FILE), encoding="latin-1", newline="") as file:
                earlier = {row[2].lstrip("'") for row in csv.reader(file) if row[3:4] == ["DRYRUN"]}
        except (FileNotFoundError, csv.Error):
            return
        for workspace in earlier.difference(instance.workspace for instance in self._plan.instances):
            path = os.path.join(directory, workspace)
            is_ours = re.fullmatch(_WORKSPACE, workspace) and os.path.isdir(path)
            if is_ours and all(name.endswith(".sh") for name in os.listdir(path)):
                self.take_workspace(workspace)

    def take_everything(self, instance: Instance) -> None:
        """Files that another command made, or that came from other data, would pass for new ones."""
        workspace, given = self._plan.workspace(instance), self._given(instance)
        if not given:
            self._take(workspace)
            return
        for name in os.listdir(workspace):
            self._take_unless(f"{workspace}/{name}", given)

    def take_results(self, instance: Instance) -> None:
        """Before it starts over. A funnel may read every log."""
        for path in logs(self._plan, instance):
            self._take(path)
        self.take_outputs(instance)

    def take_outputs(self, instance: Instance) -> None:
        """Before any further attempt, or an old output would pass for a new one."""
        if outputs := self._inside(instance, instance.step.outputs):
            given = self._given(instance)
            for path in outputs:
                self._take_unless(path, given)

    def _given(self, instance: Instance) -> list[str]:
        """What others have put in its workspace for it."""
        workspace = self._plan.workspace(instance)
        clones = (f"{repository.destination}/" for repository in self._plan.repositories)
        inputs = (f"{path}/" for path in self._inside(instance, instance.step.inputs))
        return [*inputs, *(path for path in clones if path.startswith(f"{workspace}/"))]

    def _inside(self, instance: Instance, paths: tuple[Template, ...]) -> list[str]:
        inside = f"{self._plan.workspace(instance)}/"
        patterns = (path for path in declared(self._plan, instance, paths) if path.startswith(inside))
        return [path for pattern in patterns for path in matches(pattern, self._plan)]

    def _take_unless(self, path: str, given: list[str]) -> None:
        own = f"{path}/"
        if not any(kept.startswith(own) or own.startswith(kept) for kept in given):
            self._take(path)

    def _take(self, path: str) -> bool:
        if not os.path.lexists(path):
            return False
        first = destination = self.path + path[len(self._plan.directory) :]
        number = 1
        while os.path.lexists(destination):
            number += 1
            destination = f"{first}.{number}"
        with writing(self._plan.directory):
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            os.rename(path, destination)
        return True
