"""What the readers of the several systems' allocations share."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterable, Mapping

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.local import is_local
from sos_exec.hosts.word import MOST_SLOTS
from sos_exec.systems.allocation import HOST_VARIABLE_PREFIXES, step_variables

PATIENCE = 15.0  # a busy controller answers in seconds; LSF's commands would retry for ever

# SGE and LSF end the whole job when a task dies of a signal, so this shell outlives the agent.
SHIELD = ("/bin/sh", "-c", 'trap : HUP INT TERM USR1 USR2 XCPU; "$@" || exit 1', "sh")


def find_program(name: str, environment: Mapping[str, str]) -> str | None:
    return shutil.which(name, path=environment.get("PATH"))


def ask(environment: Mapping[str, str], *argv: str, **variables: str) -> str | None:
    """What a scheduler's command prints, or None if it is missing, fails or hangs."""
    try:
        done = subprocess.run(
            argv,
            env={**environment, "LC_ALL": "C", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def read_rows(variable: str, environment: Mapping[str, str]) -> list[list[str]]:
    """The words of each line of the node file that a variable names."""
    path = environment[variable]
    try:
        with open(path, encoding="utf-8-sig") as file:
            rows = [words for line in file if (words := line.partition("#")[0].split())]
    except OSError as error:
        raise unreadable(variable, f"{path!r}, which cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise unreadable(variable, f"{path!r}, which is not UTF-8 text") from None
    if not rows:
        raise unreadable(variable, f"{path!r}, which is empty")
    return rows


def unreadable(variable: str, what: str) -> InputError:
    return InputError(
        f"${variable} is {what}. Name the hosts with -j, or unset {variable} if this is not inside that job."
    )


def is_slot_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 10 and 0 < int(word) <= MOST_SLOTS


def add_up(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Totals by host, in the order first named."""
    totals: dict[str, int] = {}
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount
    return totals


def local_name(hosts: Iterable[Host]) -> str | None:
    return next((host.name for host in hosts if is_local(host)), None)


def portable(environment: Mapping[str, str], *needed: str) -> dict[str, str]:
    """For a launcher that copies its environment to another host: only what is true there too."""
    dropped = set(step_variables(environment))
    return {
        name: value
        for name, value in environment.items()
        if name in needed or not (name in dropped or name.startswith(HOST_VARIABLE_PREFIXES))
    }


def no_answer(command: str) -> str:
    return (
        f"`{command}` gave no answer, so the run cannot stop before the job's end, "
        "and may not know how much of each host's memory and GPUs is the job's."
    )
