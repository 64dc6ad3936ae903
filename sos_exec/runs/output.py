"""Reading the output that a task left."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from sos_exec.runs.records import Piece

_BLOCK = 1 << 20
_BEFORE, _AFTER = 1 << 12, 1 << 14  # around a small piece: commands end in nearly the order of their list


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


class PieceReader:
    """Reads the finished output in a directory. One read serves many small neighbours."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._windows: dict[str, tuple[int, bytes]] = {}

    def blocks(self, piece: Piece) -> Iterable[bytes]:
        """Less than its size if the file has gone or was cut short."""
        name, start, size, _ = piece
        if size is None or size > _AFTER:
            return read_piece(Piece(os.path.join(self._directory, name), start, size))
        offset, window = self._windows.get(name, (0, b""))
        if not offset <= start <= offset + len(window) - size:
            offset = max(0, start - _BEFORE)
            wider = Piece(os.path.join(self._directory, name), offset, _BEFORE + size + _AFTER)
            window = b"".join(read_piece(wider))
            self._windows[name] = offset, window
        return (window[start - offset : start - offset + size],)


def tail(piece: Piece, limit: int = 4096) -> bytes:
    size = os.path.getsize(piece.path) - piece.offset if piece.size is None else piece.size
    return b"".join(read_piece(piece, max(0, size - limit)))
