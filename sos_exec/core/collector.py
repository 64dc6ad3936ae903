"""Python's garbage collector, which takes a sixth of a short run although our code makes few cycles."""

import atexit
import gc

_USUAL = gc.get_threshold()


def collect_rarely() -> None:
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # spares the collections at exit


def collect_as_usual() -> None:
    """For a user's program, whose files may be flushed only by the last collection."""
    gc.set_threshold(*_USUAL)
    atexit.unregister(gc.freeze)
