"""Putting named things after those they need, without recursion."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

_MOST_CYCLES = 10
_MOST_NAMED = 8


def in_dependency_order(needs: Mapping[str, Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """Every name, and some of the cycles among them. graphlib gives no order once it meets a cycle."""
    order: list[str] = []
    cycles: list[list[str]] = []
    seen: set[str] = set()
    for root in needs:
        if root in seen:
            continue
        seen.add(root)
        path, on_path = [(root, iter(needs[root]))], {root: 0}
        while path:
            needed = next(path[-1][1], None)
            if needed is None:
                name = path.pop()[0]
                del on_path[name]
                order.append(name)
            elif needed not in seen:
                seen.add(needed)
                on_path[needed] = len(path)
                path.append((needed, iter(needs[needed])))
            elif needed in on_path and len(cycles) < _MOST_CYCLES:
                cycles.append([name for name, _ in path[on_path[needed] :]])
    return order, cycles


def describe_cycle(cycle: list[str]) -> str:
    named = cycle if len(cycle) <= _MOST_NAMED else [*cycle[: _MOST_NAMED - 1], "...", cycle[-1]]
    return " -> ".join([*named, cycle[0]])
