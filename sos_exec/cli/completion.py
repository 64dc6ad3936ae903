"""`sos-exec completion`, and the names that it offers."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from sos_exec.core.errors import SosExecError
from sos_exec.runs.history import History
from sos_exec.runs.records import Step
from sos_exec.runs.store import find_run


class _Zsh(ZshComplete):
    """A zsh whose completion system is not loaded yet has no `compdef`."""

    source_template = ZshComplete.source_template.replace(
        "\n", "\n(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n", 1
    )


_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": _Zsh, "fish": FishComplete}


def complete_step(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [step.name for step in _steps(context) if step.name.startswith(start)]


def complete_task(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    names = dict.fromkeys(name for step in _steps(context) for name in (step.name, *step.names))
    return [name for name in names if name.startswith(start)]


def _steps(context: click.Context) -> list[Step]:
    """Of the workflow whose run has been typed so far."""
    words = [context.params.get("run"), *context.args]  # click stops at an option that lacks its value
    try:
        run = find_run(next(filter(None, words), ""))
        return list(History(run).steps.values()) if run.kind == "workflow" else []
    except SosExecError:
        return []


@click.command(
    "completion",
    epilog="""\b
Examples:
  sos-exec completion bash >> ~/.bashrc
  sos-exec completion zsh >> ~/.zshrc
  sos-exec completion fish > ~/.config/fish/completions/sos-exec.fish""",
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options, runs and tasks in a shell."""
    click.echo(_SHELLS[shell](context.find_root().command, {}, "sos-exec", "_SOS_EXEC_COMPLETE").source())
