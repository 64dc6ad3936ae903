"""Pieces of messages."""

from __future__ import annotations

from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is probably a slip for. `cutoff` runs from 0 (any) to 1 (the same letters)."""
    from difflib import get_close_matches

    spellings = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower()[:100], spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suffix for a message: ` (did you mean 'depends'?)`, or nothing if no choice is near."""
    match = nearest(word, choices)
    return f" (did you mean {match!r}?)" if match else ""


def counted(count: int, noun: str) -> str:
    """`1 host`, `1,200 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
