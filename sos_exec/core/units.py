"""Times and sizes, as people write and read them.

The parsers raise InputError about the value alone; callers add where it came from.
"""

from __future__ import annotations

import math
import re

from sos_exec.core.errors import InputError

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST_TIME = 10 * 366 * DAY
LARGEST_SIZE = 2**60

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_TIME_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
    }.items()
    for name in names.split()
}


def parse_duration(value: str | float, bare: float = 1) -> float:
    """Seconds in `90s`, `1h30m`, `M:S`, `H:M:S` or `D-H[:M[:S]]`. A bare number is in units of `bare`."""
    text = f"{value:.9f}" if isinstance(value, float) else str(value)
    seconds = _read_duration(text.strip().lower(), bare)
    if seconds is None:
        raise InputError(f"{str(value)[:40]!r} is not a time: write it like 90s, 15m, 4h, 2d or 1:30:00")
    if seconds > LONGEST_TIME:
        raise InputError(f"{value!r} is more than ten years: leave the time out to set no limit")
    return seconds


def parse_walltime(value: str | float) -> float:
    """Seconds, where a bare number is minutes, as in Slurm and Maestro."""
    return parse_duration(value, bare=MINUTE)


def _read_duration(text: str, bare: float) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text) * bare
    if re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){1,2}", text):
        return _weigh(text.split(":")[::-1], (1, MINUTE, HOUR))
    if re.fullmatch(r"[0-9]{1,9}-[0-9]{1,9}(:[0-9]{1,9}){0,2}", text):
        return _weigh(re.split("[-:]", text), (DAY, HOUR, MINUTE, 1))
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    if re.fullmatch(f"(?:{part})+", text):
        parts = re.findall(part, text)
        if all(unit in _TIME_UNITS for _, unit in parts):
            return sum(float(number) * _TIME_UNITS[unit] for number, unit in parts)
    return None


def _weigh(fields: list[str], weights: tuple[int, ...]) -> float:
    return sum(float(field) * weight for field, weight in zip(fields, weights, strict=False))


def parse_size(value: str | float) -> int:
    """Bytes in `512M`, `4GB` (powers of 1000), `4Gi` or `4GiB` (powers of 1024). Only 0 needs no unit."""
    text = str(value).strip()
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgtp])(i?))?(b?)", text.lower())
    if not match:
        raise InputError(f"{text[:40]!r} is not a size: write it like 512M, 4G or 4GiB")
    number, prefix, binary, byte = match.groups()
    if not (prefix or byte) and float(number):
        raise InputError(f"the size {text} needs a unit: write {text}M or {text}G")
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    size: int = round(float(number) * (1024 if binary else 1000) ** power)
    if size > LARGEST_SIZE:
        raise InputError(f"the size {text} is more than any machine has: check its unit")
    return size


def format_duration(seconds: float) -> str:
    """Short and rounded, for people: `250ms`, `4.2s`, `3m07s`, `2h05m`, `3d04h`."""
    if 0 < seconds < 0.9995:
        return f"{max(1, round(seconds * 1000))}ms"
    if seconds < 9.95:
        return f"{max(0, round(seconds, 1)):g}s"
    whole = round(seconds)
    if whole < MINUTE:
        return f"{whole}s"
    if whole < HOUR:
        return f"{whole // MINUTE}m{whole % MINUTE:02}s"
    if whole < DAY:
        return f"{whole // HOUR}h{whole % HOUR // MINUTE:02}m"
    return f"{whole // DAY}d{whole % DAY // HOUR:02}h"


def format_clock(seconds: float) -> str:
    """`HH:MM:SS`, rounded up, as batch systems take it."""
    whole = math.ceil(seconds)
    return f"{whole // HOUR:02}:{whole % HOUR // MINUTE:02}:{whole % MINUTE:02}"


def format_size(size: float) -> str:
    """Three digits, in powers of 1000, so that `4G` reads back as `4GB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g}{unit}"
        size /= 1000
    return f"{size:.0f}PB"
