"""Which script an instance's next attempt runs, and whether a timeout earns it another."""

from __future__ import annotations

from collections import Counter

from sos_exec.engine.commands import Outcome

_DEFAULT_LIMIT = 1


class Restarts:
    """Only for instances that have a `restart`."""

    def __init__(self, limit: int | None) -> None:
        """A limit of 0 is none."""
        self.due: set[int] = set()  # their next attempt runs `restart`
        self.counts: Counter[int] = Counter()  # after timeouts, in this epoch
        self.attempts_before: dict[int, int] = {}  # the master counts afresh for each restart that we add
        self._limit = _DEFAULT_LIMIT if limit is None else limit

    def after(self, number: int, outcome: Outcome, had_started: bool) -> bool:
        """Returns whether to add it again, which a retry of the master's own makes needless."""
        if outcome.cause == "timeout":
            if outcome.final and 0 < self._limit <= self.counts[number]:
                return False
            self.counts[number] += 1
            self.due.add(number)
            if outcome.final:
                self.attempts_before[number] = outcome.attempt
            return outcome.final
        if outcome.cause != "lost":
            self.due.discard(number)
        elif had_started:
            self.due.add(number)
        return False
