"""An instance's script as a command for the master."""

from __future__ import annotations

from sos_exec.engine.commands import Command
from sos_exec.workflow.launch import Launcher
from sos_exec.workflow.plan import Instance, Plan
from sos_exec.workflow.tokens import Template


def script_command(
    plan: Plan, instance: Instance, body: Template, launcher: Launcher | None = None
) -> Command:
    """`body` is the step's `cmd`, `restart` or `post`. Without `launcher`, its tokens stay open."""
    step, workspace = instance.step, plan.workspace(instance)
    path = plan.script_path(instance, body)
    log = plan.post_log(instance) if body is step.post else plan.log(instance)
    # What the kernel would make of the first line, but this also works on a disk mounted noexec.
    program = (*step.shell.split(None, 1), path)
    return Command(
        instance.stem, program, workspace, None, {path: plan.script(instance, body, launcher)}, log
    )
