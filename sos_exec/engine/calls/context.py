"""What this process is to the pool. Kept apart, so that asking imports nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.engine.calls.runner import CallRunner

runner: CallRunner | None = None  # in a worker
size: int | None = None  # the slots of the pool that this process belongs to
program: tuple[object, ...] | None = None  # the arguments of `import_program`, if one is being run
importing = False  # this worker is running the program's top-level code
