"""Directory and file names: Maestro's wherever those are safe, and with a short hash where they are not."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container

# A name may have 255 bytes; a stem needs room for `.restart.slurm.sh`, or for a job id and `.out`.
LONGEST_NAME = 255
LONGEST_STEM = 230

_HASH_BYTES = 5
_UNSAFE = re.compile(r"[^A-Za-z0-9 _.()-]+")


def sanitise(text: str) -> str:
    return _UNSAFE.sub("", text).replace(" ", "_")


def _short_hash(text: str) -> str:
    import hashlib

    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_HASH_BYTES).hexdigest()


def make_distinct(
    names: list[str], identity: Callable[[int], object], longest: int | None, reserved: Container[str] = ()
) -> list[str]:
    """Add a hash of `identity(position)` to each name that is shared or, given `longest`, unfit for a file.

    Every sharer gets one, so that a name does not depend on the order of the values. A leading dot is
    unfit: `..` would escape, and a funnel's `*` would pass over the others.
    """
    counts = Counter(names)
    distinct = names.copy()
    for position, name in enumerate(names):
        unfit = longest and (len(name) > longest or name[:1] in ("", ".") or name in reserved)
        if unfit or counts[name] > 1:
            kept = name.lstrip(".")[: longest - 2 * _HASH_BYTES - 1] if longest else name
            digest = repr(identity(position))
            while distinct[position] in counts:  # more than once if a value spells a hashed name
                digest = _short_hash(digest)
                distinct[position] = f"{kept}-{digest}" if kept else digest
            counts[distinct[position]] = 1
    return distinct
