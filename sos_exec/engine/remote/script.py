"""The bash script that starts our Python on another host.

It travels by stdin or an owner-only file, so the user's login shell, whatever it is, parses only `bash -s`.
It enters the directory, sets the environment, runs the prolog, and outlives Python to say how that ended.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from shlex import quote
from typing import Any, NamedTuple

import sos_exec
from sos_exec.engine.remote.environment import MODULE_LOADER
from sos_exec.engine.remote.ticket import STDIN_FD, STDOUT_FD, TICKET_FD, encode_ticket

ENDED = re.compile(rb"\n?sos-exec-ended: (directory|prolog|python) (\d+)\n")
PACKAGE_PARENT = os.path.dirname(sos_exec.__path__[0])  # found there too, if we run from a shared checkout
SAFE_PATH = "import sys; sys.path[:] = [p for p in sys.path if p]"  # a user's random.py is not Python's
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FUNCTION = re.compile(r"BASH_FUNC_([\w.:-]+)%%", re.ASCII)
# Read-only in bash, or they would change how it runs this script.
_RESERVED = {"UID", "EUID", "PPID", "BASHOPTS", "SHELLOPTS", "BASH_VERSINFO", "POSIXLY_CORRECT", "TMOUT"}
# What Python or `module load` may need, and no secret.
_FIT_FOR_DISK = re.compile(
    r"\w*PATH|LANG|LC_\w+|PYTHON(HOME|USERBASE|HASHSEED|NOUSERSITE|UTF8)|VIRTUAL_ENV|LOADEDMODULES|_LMFILES_"
    r"|CONDA_(PREFIX\w*|DEFAULT_ENV|SHLVL|EXE)|_*(MODULES|LMOD|ModuleTable)\w*|BASH_FUNC_(_?module\w*|ml)%%"
)


class Setup(NamedTuple):
    """How one host is prepared."""

    directory: str
    needs_directory: bool  # False: home will do
    environment: Mapping[str, str]
    python: str | None  # None: the path of this one
    prolog: str | None

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable


class Script(NamedTuple):
    text: bytes
    deferred: dict[str, str]  # left unset: to be sent over the link, for those that the prolog has not set


def write_script(setup: Setup, module: str, ticket: Any, *, over_ssh: bool, log: str | None = None) -> Script:
    """Runs `main` of that module. With a `log` for its output, the script is one to be kept in a file."""
    exports, deferred = _exports(setup, on_disk=log is not None)
    # Under sshd the process group is ours alone, so what a prolog left running can be stopped with it.
    tidy = "trap '' TERM; kill 0; " if over_ssh else ""
    preamble = ""
    if not log:  # from stdin, bash reads a script one byte at a time, and an environment may be long
        bulk = "\n".join(exports) + "\n"
        preamble = f"LC_ALL=C read -rN {len(os.fsencode(bulk))} __exports\n{bulk}"
        exports = ['eval "unset __exports; $__exports"']
    lines = [
        preamble + "{",  # bash reads it all before anything can eat stdin
        *([f'umask 77; exec 2>{quote(log)}; rm -f -- "$0"'] if log else []),
        f"exec {STDIN_FD}<&0 {STDOUT_FD}>&1 </dev/null >&2",
        # Grid Engine ends the whole job if a signal seems to have ended us.
        f"__ended() {{ printf '\\nsos-exec-ended: %s %s\\n' $1 $2 >&2; {tidy}exit $(($2 > 0)); }}",
        "trap : USR1 USR2 ALRM XCPU",
        "trap '__ended directory $?' EXIT",
        f"cd -- {_path(setup.directory)} " + ("|| exit" if setup.needs_directory else "2>/dev/null || cd"),
        f"umask {_umask()}",
        *exports,
        "export SHLVL=2",  # or each task's bash would take itself for sshd's, and read ~/.bashrc
        *(_prolog(setup.prolog, over_ssh) if setup.prolog else []),
        "trap '__ended python $?' EXIT",
        "trap : TERM INT HUP",
        # In functions, because bash quotes the whole pipeline when a part of it is killed.
        f"__ticket() {{ builtin printf %s {encode_ticket(ticket)}; }}",
        f"__python() {{ exec {_path(setup.interpreter)} -c {quote(_python_code(module, setup))}; }}",
        f"__ticket | __python {TICKET_FD}<&0 </dev/null",
        "exit",
        "}\n",
    ]
    return Script(os.fsencode("\n".join(lines)), deferred)


def _umask() -> str:
    """Ours, so that a task's files are as private on every host. `os.umask` cannot read without setting."""
    with open("/proc/self/status", "rb") as status:
        return next((line.split()[1].decode() for line in status if line.startswith(b"Umask:")), "")


def _path(path: str) -> str:
    return "~/" + quote(path[2:]) if f"{path}/".startswith("~/") else quote(path)


def _exports(setup: Setup, on_disk: bool) -> tuple[list[str], dict[str, str]]:
    lines, deferred = [], {}
    named_by_prolog = set(_VARIABLE.findall(setup.prolog or ""))
    for name, value in setup.environment.items():
        writable = not on_disk or name in named_by_prolog or _FIT_FOR_DISK.fullmatch(name)
        variable = _VARIABLE.fullmatch(name) and name not in _RESERVED
        if variable and writable:
            lines.append(f"export {name}={quote(value)}")
        elif setup.prolog and writable and (function := _FUNCTION.fullmatch(name)):
            lines.append(f"eval {quote(f'{function[1]} {value}')}; export -f -- {function[1]}")
        else:
            deferred[name] = value
            lines += [f"unset -v {name}"] if variable else []
    return lines, deferred


def _prolog(prolog: str, over_ssh: bool) -> list[str]:
    # sshd leaves a command running when its client has gone, and a prolog may hang.
    watch = f"{{ read -r <&{STDIN_FD}; kill 0; }} & __watcher=$!; disown"
    return [
        "trap '__ended prolog $?' EXIT",
        f"declare -F module >/dev/null || module{MODULE_LOADER}",
        *([watch] if over_ssh else []),
        f"__prolog() {{ eval {quote(prolog)}; }}",
        "__directory=$PWD",
        f"__prolog {STDIN_FD}<&- {STDOUT_FD}>&- || exit",
        "{ set +aeuxv; export -nf __prolog; } 2>/dev/null",  # a trace would show the keys
        'builtin cd -- "$__directory" || exit',
        *(["kill -KILL $__watcher"] if over_ssh else []),
    ]


def _python_code(module: str, setup: Setup) -> str:
    """It must make sense to any version of Python and of sos-exec."""
    return (
        f"{SAFE_PATH} + {[] if setup.python else [PACKAGE_PARENT]!a}; "
        "sys.version_info >= (3, 10) or sys.exit('this Python is too old: ' + sys.version.split()[0]); "
        f"import sos_exec as s; s.__version__ == {sos_exec.__version__!r} "
        "or sys.exit('this is sos-exec ' + s.__version__); "
        f"from sos_exec.engine.remote.{module} import main; main()"
    )
