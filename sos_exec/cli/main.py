"""The `sos-exec` command. Each subcommand is `command` in the module of its name, imported when called."""

from __future__ import annotations

import errno
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from sos_exec import __version__
from sos_exec.core.collector import collect_rarely
from sos_exec.core.errors import InputError, SosExecError, StorageError
from sos_exec.core.words import did_you_mean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

SUMMARIES = {
    "run": "Run a workflow, a list of commands or a Python program.",
    "resume": "Continue a run that failed or was stopped.",
    "submit": "Store work and hand it to a batch system.",
    "execute": "Run stored work here, as a job script does.",
    "status": "List runs, or show the steps and tasks of one.",
    "logs": "Show or follow the output of tasks.",
    "wait": "Wait for a run to end.",
    "kill": "Stop a run.",
    "purge": "Delete the records of old runs.",
    "report": "Write a run's timeline as one HTML page.",
    "hosts": "Show or check the hosts that a run would use.",
    "check": "Look for mistakes in a workflow without running it.",
    "schema": "Print the JSON Schema of workflows, for editors.",
    "completion": "Print the script that completes commands in a shell.",
}
_OTHER_TOOLS_WORDS = {
    **dict.fromkeys(("cancel", "stop", "abort"), "kill"),
    **dict.fromkeys(("list", "ls", "ps", "show"), "status"),
    **dict.fromkeys(("clean", "delete", "rm"), "purge"),
    **dict.fromkeys(("continue", "restart", "retry"), "resume"),
    "help": "--help",
    "version": "--version",
}
_OUTSIDE_CAUSES = (
    errno.EPIPE,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EACCES,
    errno.EROFS,
    errno.EIO,
    errno.ESTALE,
)
INTERRUPTED, BROKEN_PIPE = 130, 141


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"sos_exec.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in SUMMARIES and not name.startswith("-") and not ctx.resilient_parsing:
            if os.path.isfile(name):
                ctx.fail(f"no command {name!r}: to run that file, write `sos-exec run {name}`")
            if name in _OTHER_TOOLS_WORDS:
                ctx.fail(f"no command {name!r}: write `sos-exec {_OTHER_TOOLS_WORDS[name]}`")
            ctx.fail(f"no command {name!r}{did_you_mean(name, SUMMARIES)}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.possibilities:
                raise
            ctx.fail(f"{error.option_name} belongs after a command, as in `sos-exec run FILE -j 4`")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = [name for name in SUMMARIES if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=SUMMARIES[name]) for name in names] + options

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                if sys.stdout and not sys.stdout.closed:
                    sys.stdout.flush()
        except click.UsageError as error:
            if hint := _usage_hint(ctx.invoked_subcommand, error):
                raise click.UsageError(f"{error.format_message()}\n{hint}", error.ctx) from None
            raise
        except SosExecError as error:
            click.echo(f"sos-exec: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except OSError as error:
            if error.errno == errno.ENOENT and not os.stat(".").st_nlink:
                click.echo(
                    "sos-exec: the working directory has been removed: `cd` to one that exists", err=True
                )
                ctx.exit(InputError.exit_status)
            if error.errno not in _OUTSIDE_CAUSES:
                raise
            # Python flushes stdout once more on its way out, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if error.errno == errno.EPIPE:
                ctx.exit(BROKEN_PIPE)
            click.echo(
                f"sos-exec: {f'{error.filename}: ' if error.filename else ''}{error.strerror}", err=True
            )
            ctx.exit(StorageError.exit_status)


def _usage_hint(name: str | None, error: click.UsageError) -> str | None:
    """For words that were meant for something else."""
    extra = error.message.startswith("Got unexpected extra argument")
    unknown = isinstance(error, click.NoSuchOption) and not error.possibilities
    if name == "hosts" and extra:
        return "Hosts follow -j: sos-exec hosts -j node1 node2"
    if name == "run" and (extra or unknown):
        return (
            "A Python program's own arguments follow --:  sos-exec run prog.py -- ARGS\n"
            "Shell commands come from a file or a pipe:   echo 'COMMAND' | sos-exec run -"
        )
    if name == "submit" and (extra or unknown):
        return "A command and its arguments follow --: sos-exec submit -q QUEUE -- COMMAND ARGS"
    return None


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  sos-exec run study.yaml -j node1:4 node2:4
  sos-exec run commands.txt -j @hostfile
  sos-exec submit study.yaml -q slurm --nodes 5 --walltime 4h

`sos-exec COMMAND --help` describes each command.""",
)
@click.version_option(__version__, message="sos-exec %(version)s")
def group() -> None:
    """Run workflows, command lists and Python functions on one host or many."""


def main() -> None:
    collect_rarely()
    group(prog_name="sos-exec")
