"""What a function's code does with its globals and its closure.

The reading is cautious: a use that it does not recognise counts as one that may change the value.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import NamedTuple

DEEPEST = 3  # look-ups followed
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_TOWARDS_A_STORE = ("STORE_ATTR", "DELETE_ATTR", "COPY", "DUP_TOP")  # the last two begin `name.count += 1`
_OPERANDS = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF")
_SETTERS = frozenset({"setattr", "delattr", "vars", "__dict__"})
_READING_METHODS = ("get", "items", "keys", "values", "index", "count")


class Usage(NamedTuple):
    globals: frozenset[str]
    assigns: bool  # to a global, a variable of its closure, or an attribute of either or of `cls`
    sets_attributes: bool  # of anything but `self`
    passed_on: frozenset[str]  # the names that it does more with than call them
    depths: dict[str, int]  # for each name: how many look-ups into its value every use makes, at least


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> Usage:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    names, passed_on, assigns = set(), set(), False
    sets_attributes = not _SETTERS.isdisjoint(code.co_names)
    depths: dict[str, int] = {}
    for at, step in enumerate(steps):
        outer = step.opname in _LOADS and ("DEREF" not in step.opname or step.argval in code.co_freevars)
        if outer or (step.opname.startswith("LOAD_FAST") and "cls" in str(step.argval)):
            assigns |= steps[at + 1].opname in _TOWARDS_A_STORE
        if outer:
            if not _is_called(steps, at):
                passed_on.add(step.argval)
            depths[step.argval] = min(_depth(steps, at), depths.get(step.argval, DEEPEST))
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(step.argval)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            assigns = True
        elif _takes_target_of_a_store(steps, at):
            target = steps[at - 1].argval  # from Python 3.13, one step may load two variables
            sets_attributes |= (target[-1] if type(target) is tuple and target else target) != "self"
        elif step.opname in ("STORE_DEREF", "DELETE_DEREF"):
            assigns |= step.argval in code.co_freevars
    for inner in (usage_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        names |= inner.globals
        passed_on |= inner.passed_on
        assigns |= inner.assigns
        sets_attributes |= inner.sets_attributes
        depths.update({name: min(depth, depths.get(name, DEEPEST)) for name, depth in inner.depths.items()})
    return Usage(
        frozenset(names), assigns or "globals" in names, sets_attributes, frozenset(passed_on), depths
    )


def _takes_target_of_a_store(steps: list[dis.Instruction], at: int) -> bool:
    """`target.name += 1` copies its target first, and swaps it back to the top just before the store."""
    if steps[at].opname in ("COPY", "DUP_TOP"):
        return at + 1 < len(steps) and steps[at + 1].opname == "LOAD_ATTR"
    swapped = steps[at - 1].opname in ("SWAP", "ROT_TWO")
    return steps[at].opname in ("STORE_ATTR", "DELETE_ATTR") and not swapped


def _is_called(steps: list[dis.Instruction], load: int) -> bool:
    """A NULL beside it shows that, from Python 3.11."""
    beside = steps[load + 1 if sys.version_info >= (3, 13) else load - 1]
    has_null = "NULL" in steps[load].argrepr.split() or beside.opname == "PUSH_NULL"
    return has_null and steps[load + 1].opname not in ("LOAD_ATTR", "LOAD_METHOD")


def _depth(steps: list[dis.Instruction], load: int) -> int:
    """`table[i]` and `table.get(i)` make one look-up, `table[i][j]` two, and `f(table)` none."""
    depth = above = 0  # `above` counts what lies on the stack over the value
    for step in steps[load + 1 :]:
        name = step.opname
        subscript = name == "BINARY_SUBSCR" or (name == "BINARY_OP" and step.argrepr == "[]")
        if subscript and above == 1:
            depth, above = depth + 1, 0
        elif name.startswith(_OPERANDS) or (
            above >= 2 and name.startswith("BINARY_") and name != "BINARY_SLICE"
        ):
            above += dis.stack_effect(step.opcode, step.arg)
        elif above:
            return depth
        else:
            reads = name in ("CONTAINS_OP", "GET_ITER")
            reads |= name in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _READING_METHODS
            measures = steps[load - 1].opname == "LOAD_GLOBAL" and steps[load - 1].argval == "len"
            return DEEPEST if measures and name.startswith("CALL") else depth + reads
    return depth
