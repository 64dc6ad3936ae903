"""Run workflows, command lists and Python functions on one host or many."""

__version__ = "0.1.0"

# Each name is imported on first use, since workers and quick commands import this package too.
_HOMES = {
    "sos_exec.api.executor": ("Executor",),
    "sos_exec.core.errors": ("HostError", "InputError"),
    "sos_exec.engine.calls.errors": (
        *("TaskError", "TaskKilled", "TaskMemoryError", "TaskTimeout", "RemoteError", "WorkerDied"),
    ),
}
_SCOOP_NAMES = ("IS_ORIGIN", "IS_RUNNING", "SIZE", "logger", "worker")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logging import Logger

    from sos_exec.api.executor import Executor as Executor
    from sos_exec.core.errors import HostError as HostError
    from sos_exec.core.errors import InputError as InputError
    from sos_exec.engine.calls.errors import RemoteError as RemoteError
    from sos_exec.engine.calls.errors import TaskError as TaskError
    from sos_exec.engine.calls.errors import TaskKilled as TaskKilled
    from sos_exec.engine.calls.errors import TaskMemoryError as TaskMemoryError
    from sos_exec.engine.calls.errors import TaskTimeout as TaskTimeout
    from sos_exec.engine.calls.errors import WorkerDied as WorkerDied

    IS_ORIGIN: bool
    IS_RUNNING: bool
    SIZE: int
    logger: Logger
    worker: bytes
else:

    def __getattr__(name):
        from importlib import import_module

        if name in _SCOOP_NAMES:
            return getattr(import_module("sos_exec.api.process"), name.lower())()
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'sos_exec' has no attribute {name!r}")

    def __dir__():
        return sorted([*globals(), *_SCOOP_NAMES, *(name for names in _HOMES.values() for name in names)])
