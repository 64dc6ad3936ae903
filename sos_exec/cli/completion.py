"""`sos-exec completion`."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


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
    """Print the script that completes commands, options and run ids in a shell."""
    click.echo(_SHELLS[shell](context.find_root().command, {}, "sos-exec", "_SOS_EXEC_COMPLETE").source())
