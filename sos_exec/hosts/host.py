"""One host, as the user or the allocation describes it."""

from __future__ import annotations

from typing import NamedTuple


class Host(NamedTuple):
    """None leaves a value to the host itself, or to the run's settings."""

    name: str
    slots: int | None = None
    user: str | None = None
    python: str | None = None
    prolog: str | None = None
    workdir: str | None = None
    memory: int | None = None  # bytes
    gpus: int | None = None
