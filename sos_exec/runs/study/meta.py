"""Maestro's `meta/parameters.yaml`, from which users' scripts learn the sweep."""

from __future__ import annotations

import os
import re

from sos_exec.runs.study.directory import writing
from sos_exec.workflow.plan import Plan

_BARE = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|True|False")
_SMALL_OR_LARGE = re.compile(r"-?[0-9](\.[0-9]+)?e[-+][0-9]{2,3}")  # as Python prints a float
_LONGEST_PLAIN_KEY = 1000  # YAML wants a longer one marked


def write_parameters(plan: Plan) -> None:
    """Put together by hand, since a YAML emitter would take longer than all the rest of a dry run."""
    if not plan.maestro_shape:
        return
    table = plan.sweep.table
    labels, values = [], []
    for key, column in table.items():
        token = _quoted(f"$({key}.label)")
        lines = {label: f"    - [{token}, {_quoted(label)}]\n" for label in set(column.labels)}
        labels.append(map(lines.__getitem__, column.labels))
    for key, column in sorted(table.items()):
        token = _quoted(f"$({key})")
        lines = {value: f"    {token}: {_typed(value)}\n" for value in set(column.values)}
        values.append(map(lines.__getitem__, column.values))
    names = map(".".join, zip(*(column.labels for column in table.values()), strict=True))
    rows = dict(
        zip(names, zip(zip(*labels, strict=True), zip(*values, strict=True), strict=True), strict=True)
    )
    with writing(plan.directory):
        os.makedirs(f"{plan.directory}/meta", exist_ok=True)
        with open(f"{plan.directory}/meta/parameters.yaml", "w", encoding="ascii") as file:
            file.writelines(_entry(name, *rows[name]) for name in sorted(rows))
            file.write("" if rows else "{}\n")


def _entry(name: str, labels: tuple[str, ...], values: tuple[str, ...]) -> str:
    key = _quoted(name)
    return (
        (f"? {key}\n:\n" if len(key) > _LONGEST_PLAIN_KEY else f"{key}:\n")
        + "  labels: !!python/object/apply:collections.OrderedDict\n  -\n"
        + "".join((*labels, "  params:\n", *values))
    )


def _typed(value: str) -> str:
    if _BARE.fullmatch(value):
        return value
    return f"!!float {value}" if _SMALL_OR_LARGE.fullmatch(value) else _quoted(value)


def _quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'
