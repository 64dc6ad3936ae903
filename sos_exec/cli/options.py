"""The options that several commands share. Each is named after its field in `Options`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click

from sos_exec.core.errors import InputError
from sos_exec.core.units import parse_duration, parse_size, parse_walltime
from sos_exec.runs.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])


class Quantity(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, name: str, parse: Callable[[str], float], zero: bool = False) -> None:
        self.name, self._parse, self._zero = name, parse, zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = self._parse(value)
        except InputError as error:
            self.fail(str(error), param, ctx)
        if not number and not self._zero:
            self.fail("it must be more than 0; leave it out to set no limit", param, ctx)
        return number


TIME = Quantity("time", parse_duration)


def _count(text: str, least: int = 1) -> dict[str, Any]:
    def parse(word: str) -> int:
        if not (word.isdecimal() and len(word) < 10 and int(word) >= least):
            raise InputError(f"{word!r} is not a whole number from {least} to 999999999")
        return int(word)

    return {"type": Quantity("number", parse, zero=True), "metavar": "N", "help": text}


def _text(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


def _flag(text: str) -> dict[str, Any]:
    return {"is_flag": True, "help": text}


def _path(metavar: str, text: str, **checks: Any) -> dict[str, Any]:
    return _text(metavar, text, type=click.Path(**checks), callback=_absolute)


def _absolute(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    if path == "":
        raise click.BadParameter("the path is empty; is a variable unset?")
    return path and os.path.abspath(path)


def _complete_host_file(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    import glob

    paths = glob.glob(f"{glob.escape(start[1:])}*") if start.startswith("@") else []
    return [f"@{path}" for path in sorted(paths)]


_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "hosts": (
        "-j --hosts",
        _text(
            "HOSTS...",
            "Slots here, hosts or host files: 4, node1:8 node2, @file.",
            multiple=True,
            shell_complete=_complete_host_file,
        ),
    ),
    "queue": ("-q --queue", _text("QUEUE", "SYSTEM, SYSTEM:QUEUE, auto (the dispatch table) or none.")),
    "output": (
        "-o --output",
        _path("DIR", "Where a study's files, or a list's output, stay.", file_okay=False),
    ),
    "config": ("-c --config", _path("FILE", "Further configuration.", exists=True, dir_okay=False)),
    "cores": ("--cores", _count("Cores for each task.")),
    "memory": (
        "--mem",
        _text("SIZE", "Memory for each task, and its limit: 4G.", type=Quantity("size", parse_size)),
    ),
    "gpus": ("--gpus", _count("GPUs for each task.", 0)),
    "retries": ("--retries", _count("Further attempts for a task that fails.", 0)),
    "timeout": ("--timeout", _text("TIME", "Limit for one attempt: 90 (seconds), 15m, 1:30:00.", type=TIME)),
    "fail_fast": ("--fail-fast", _flag("Stop everything at the first failure.")),
    "keep_order": ("-k --keep-order", _flag("Print output in the order of the list.")),
    "shell": ("--shell", _text("PATH", "The shell for commands and steps, instead of bash.")),
    "throttle": ("--throttle", _count("At most this many tasks under way; 0 sets no limit.", 0)),
    "nodes": ("--nodes", _count("Hosts for a batch job.")),
    "cores_per_node": ("--cores-per-node", _count("Cores on each host of a batch job.")),
    "walltime": (
        "--walltime",
        _text(
            "TIME",
            "Limit for a batch job, or else the run: 90 (minutes), 4h.",
            type=Quantity("time", parse_walltime),
        ),
    ),
    "trunk_size": ("--trunk-size", _count("Tasks to pack into one batch job.")),
    "grace": (
        "--grace",
        _text(
            "TIME",
            "Stop this long before the walltime ends (60s, less in a short job).",
            type=Quantity("time", parse_duration, True),
        ),
    ),
    "pgen": ("--pgen", _path("FILE", "A Maestro parameter generator.", exists=True, dir_okay=False)),
    "pargs": ("--pargs", _text("KEY:VALUE", "An argument for the generator; repeatable.", multiple=True)),
    "rlimit": ("--rlimit", _count("Restarts for a step that runs out of time; 0 sets no limit.", 0)),
    "hashws": ("--hashws", _flag("Name workspaces by a hash of their parameters.")),
    "launcher": (
        "--launcher",
        {
            "type": click.Choice(["auto", "ssh", "paramiko", "scheduler"]),
            "help": "How other hosts are reached.",
        },
    ),
    "python": ("--python", _text("PATH", "The Python that has sos-exec on the hosts.")),
    "prolog": ("--prolog", _text("TEXT", "Shell commands to run first on each host: 'module load gcc'.")),
    "workdir": ("--workdir", _text("DIR", "Where tasks run, on hosts that do not share this directory.")),
    "interface": ("--interface", _text("NAME", "The interface or address at which hosts reach the master.")),
    "env": (
        "--env",
        _text("NAME", "Record this variable too, for resume and jobs; repeatable.", multiple=True),
    ),
}

REACHING_HOSTS = ("hosts", "launcher", "python", "prolog", "workdir", "interface")
_SWEEP = ("pgen", "pargs", "hashws")
_JOB_SIZE = ("nodes", "cores_per_node", "trunk_size")
EVERY = tuple(_OPTIONS)
FIXED_AT_START = ("output", "env", *_SWEEP)
QUEUEING = ("queue", *_JOB_SIZE)
_MEANINGLESS = {
    "list": ("a command list", (*_SWEEP, "rlimit")),
    "command": ("a single command", (*_SWEEP, "rlimit", "keep_order", "throttle", "trunk_size")),
    "workflow": ("a workflow", ("keep_order", "workdir")),
    "program": (
        "a Python program",
        (
            *_SWEEP,
            "rlimit",
            "output",
            "fail_fast",
            "keep_order",
            "shell",
            "throttle",
            "trunk_size",
        ),
    ),
}


def with_options(names: Iterable[str], without: Iterable[str] = ()) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for name in reversed([name for name in names if name not in without]):
            spellings, settings = _OPTIONS[name]
            function = click.option(name, *spellings.split(), **settings)(function)
        return function

    return decorate


def with_verbosity(function: Function) -> Function:
    function = click.option("--quiet", is_flag=True, help="Show only output and failures.")(function)
    return click.option("-v", "--verbose", is_flag=True, help="Tell of each host and each task.")(function)


def given_options(values: Mapping[str, Any], recorded: Options | None = None) -> Options:
    """The options on the command line, over those that a run has recorded."""
    given = {name: value for name, value in values.items() if _is_given(value)}
    if "hosts" in given:  # `resume` may be typed in another directory
        from sos_exec.hosts.parse import with_absolute_files

        given["hosts"] = with_absolute_files(given["hosts"])
    if "shell" in given and "prolog" not in given:
        import shutil

        if not shutil.which(given["shell"]):
            raise InputError(
                f"--shell {given['shell']}: no such program. Give its name or its path, without options."
            )
    if os.sep in given.get("shell", ""):  # steps run in their workspaces
        given["shell"] = os.path.abspath(given["shell"])
    for name in given.get("env", ()):
        if name not in os.environ:
            variable = name.partition("=")[0]
            raise InputError(
                f"--env names a variable that is set: export {variable}, then give --env {variable}"
            )
    return (recorded or Options())._replace(**given)


def refuse_meaningless(kind: str, values: Mapping[str, Any], queued: bool) -> None:
    """An option that would do nothing is a mistake that the user wants to hear of."""
    what, names = _MEANINGLESS.get(kind, ("", ()))
    for name in names:
        if _is_given(values.get(name)):
            raise InputError(f"{_OPTIONS[name][0].split()[-1]} does not apply to {what}: leave it out")
    for name in _JOB_SIZE if kind != "workflow" and not queued else ():
        if _is_given(values.get(name)):
            raise InputError(f"{_OPTIONS[name][0]} sizes a batch job: add -q QUEUE, or choose hosts with -j")


def _is_given(value: Any) -> bool:
    return value is not None and value is not False and value != ()


class HostWordsCommand(click.Command):
    """`-j` takes words up to the next option, and gives the last one back if an argument is still missing.

    What follows `--` is passed to the callback as `arguments`, if it takes them.
    """

    takes_arguments = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # By their long names: click imports difflib on meeting a short one.
        valued = {
            spelling: max(option.opts, key=len)
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
            for spelling in option.opts
        }
        words: list[str] = []
        rest: list[str] = []
        surplus = None  # where in `words` the last word of a -j stands
        has_argument = in_hosts = False
        remaining = iter(args)
        for word in remaining:
            if word == "--":
                rest = list(remaining)
            elif word in valued:
                words += [valued[word], *itertools.islice(remaining, 1)]
                in_hosts = word in ("-j", "--hosts")
            elif word.startswith("-") and word != "-":
                words.append(word)
                in_hosts = word.startswith(("-j", "--hosts="))
            elif in_hosts and word != "-":
                surplus = len(words)
                words += ["--hosts", word]
            else:
                words.append(word)
                has_argument, in_hosts = True, False
        needs_argument = any(isinstance(param, click.Argument) and param.required for param in self.params)
        if needs_argument and not has_argument and surplus is not None:
            del words[surplus]
        if not self.takes_arguments:
            return super().parse_args(ctx, [*words, "--", *rest] if rest else words)
        left = super().parse_args(ctx, words)
        ctx.params["arguments"] = rest
        return left


class ArgumentsCommand(HostWordsCommand):
    takes_arguments = True
