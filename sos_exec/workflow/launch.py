"""`$(LAUNCHER)` tokens, which stay open in a script until its task has been placed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from sos_exec.core.errors import InputError

TOKEN = "$(LAUNCHER)"

_LAUNCHER = re.compile(r"\$\(LAUNCHER\)(?:\[([^\]\n]*)(\]?))?")
_COUNT = re.compile(r"([0-9]{1,9}) ?([npNP]?)")
_RECIPE = re.compile(r"[A-Za-z_][\w.+ -]*")
_FORMS = "write it as $(LAUNCHER)[8p], [2n,8p] or [2n,8p,mpirun]"


class Launch(NamedTuple):
    """One token. None leaves a value to the step's own resources, or to the default recipe."""

    nodes: int | None = None
    ranks: int | None = None
    recipe: str | None = None


Launcher = Callable[[Launch], str]  # gives the shell text that stands for a token


def find_launches(script: str) -> list[Launch]:
    """Raises InputError for a malformed token."""
    return [_parse(match) for match in _LAUNCHER.finditer(script)]


def fill_launches(script: str, launcher: Launcher) -> str:
    return _LAUNCHER.sub(lambda match: launcher(_parse(match)), script)


def _parse(match: re.Match[str]) -> Launch:
    inside, closed = match.groups()
    if inside is None:
        return Launch()
    written = match[0][:60]
    if not closed:
        raise InputError(f"{written} has no closing ']'; {_FORMS}")
    counts: dict[str, int] = {}
    unmarked: list[int] = []
    recipe = None
    for item in map(str.strip, inside.split(",")):
        count = _COUNT.fullmatch(item)
        if count and not int(count[1]):
            raise InputError(f"{written} asks for none; counts start at 1")
        if count and not count[2]:
            unmarked.append(int(count[1]))
        elif count and count[2].lower() not in counts:
            counts[count[2].lower()] = int(count[1])
        elif recipe is None and _RECIPE.fullmatch(item):
            recipe = item
        else:
            raise InputError(f"{written}: '{item[:60]}' does not belong there; {_FORMS}")
    if len(unmarked) == 2 and not counts:  # the older form: nodes, then ranks
        counts = {"n": unmarked[0], "p": unmarked[1]}
    elif unmarked:
        raise InputError(f"{written} does not say whether {unmarked[0]} is nodes or ranks; {_FORMS}")
    if "n" in counts and "p" not in counts:
        raise InputError(f"{written} gives nodes but no ranks; {_FORMS}")
    if counts.get("n", 0) > counts.get("p", 0):
        raise InputError(f"{written} has more nodes than ranks")
    return Launch(counts.get("n"), counts.get("p"), recipe)
