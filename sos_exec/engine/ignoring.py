"""`contextlib.suppress`, for agents and workers, whose start `contextlib` would slow."""

from __future__ import annotations


class ignoring:
    def __init__(self, kind: type[Exception]) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        return isinstance(error, self._kind)
