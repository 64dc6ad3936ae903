"""Moving aside what no step should read any more. Nothing is deleted."""

from __future__ import annotations

import contextlib
import csv
import os
import re

from sos_exec.runs.study.directory import writing
from sos_exec.runs.study.files import declared, matches
from sos_exec.workflow.plan import STATUS_FILE, Instance, Plan

_ASIDE = ".stale"  # hidden, so that no step's `*` finds it
_LOG_ENDING = r"(\.[0-9]+)?\.(out|err)"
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

    def take_results(self, instance: Instance) -> None:
        """A funnel may read every log, and an old output would pass for a new one."""
        workspace, stem = self._plan.workspace(instance), instance.stem
        if not os.path.isdir(workspace):
            return
        for name in os.listdir(workspace):
            if name.startswith(stem) and re.fullmatch(_LOG_ENDING, name[len(stem) :]):
                self._take(f"{workspace}/{name}")
        for output in declared(self._plan, instance, instance.step.outputs):
            for path in matches(output, self._plan):
                if path.startswith(f"{workspace}/"):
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
