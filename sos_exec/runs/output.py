"""Reading the output that a task left."""

from __future__ import annotations

import os
from collections.abc import Iterator

from sos_exec.runs.records import Piece

_BLOCK = 1 << 20


def read_piece(piece: Piece, skip: int = 0) -> Iterator[bytes]:
    """In blocks, from `skip` bytes in. A file that has gone gives nothing."""
    try:
        with open(piece.path, "rb", buffering=0) as file:
            file.seek(piece.offset + skip)
            left = (
                os.fstat(file.fileno()).st_size - piece.offset if piece.size is None else piece.size
            ) - skip
            while left > 0 and (block := file.read(min(left, _BLOCK))):
                left -= len(block)
                yield block
    except FileNotFoundError:
        return


def tail(piece: Piece, limit: int = 4096) -> bytes:
    size = os.path.getsize(piece.path) - piece.offset if piece.size is None else piece.size
    return b"".join(read_piece(piece, max(0, size - limit)))
