"""Numeric ranges, in decimal arithmetic, so that 0.1 three times is 0.3."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal, localcontext

from sos_exec.workflow.schema import NUMBER

_LONGEST_NUMBER = 30
_DIGITS = 300  # enough to keep exact any sum of the numbers allowed
_FACTOR_DIGITS = 28  # products are rounded to these
_LEAST_GROWTH = Decimal("1e-20")  # so a factor nearer to 1 might never move a value


def expand_range(bounds: Mapping[str, str], most: int) -> list[str]:
    """Raises ValueError with words that follow "the range"."""
    if "step" in bounds and "factor" in bounds:
        raise ValueError("takes 'step' or 'factor', not both")
    first, last = _number(bounds["from"]), _number(bounds["to"])
    with localcontext() as context:
        if "factor" in bounds:
            context.prec = _FACTOR_DIGITS
            return _geometric(first, last, _number(bounds["factor"]), most)
        context.prec = _DIGITS
        step = _number(bounds.get("step", "1"))
        if not step or (last - first) * step < 0:
            raise ValueError(f"never gets from {first} to {last} by a 'step' of {step}")
        count = _limited(int((last - first) / step) + 1, most)
        padded = re.fullmatch(r"0[0-9]+", bounds["from"])
        form = f"0{len(padded[0])}f" if padded else "f"
        return [format(first + step * position, form) for position in range(count)]


def _geometric(first: Decimal, last: Decimal, factor: Decimal, most: int) -> list[str]:
    if min(first, last, factor) <= 0 or abs(factor - 1) < _LEAST_GROWTH or (last - first) * (factor - 1) < 0:
        raise ValueError(f"never gets from {first} to {last} by a 'factor' of {factor}")
    _limited(int((last / first).ln() / factor.ln()), most)
    values = []
    value = first
    while min(first, last) <= value <= max(first, last):
        values.append(format(value.normalize(), "f"))
        value *= factor
    return values


def _limited(count: int, most: int) -> int:
    if count > most:
        raise ValueError(f"has {count:,} values; the limit is {most:,}")
    return count


def _number(text: str) -> Decimal:
    if "$(" in text or len(text) > _LONGEST_NUMBER or not NUMBER.accepts(text):
        raise ValueError(f"needs numbers of up to {_LONGEST_NUMBER} characters, not {text[:60]!r}")
    return Decimal(text)
