"""Running the user's prolog before this host's keeper."""

from __future__ import annotations


def with_prolog(prolog: str | None, argv: list[str]) -> list[str]:
    """The prolog runs in a function, so that it cannot disturb the arguments and may `return`."""
    script = '__prolog() { eval "$1"; }; __prolog "$1" || exit; unset -f __prolog; shift; exec "$@"'
    return ["bash", "-c", script, "prolog", prolog or "", *argv]
