"""What a worker does once, before its first call."""

from __future__ import annotations

import sys

from sos_exec.engine.calls import context, packing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Context
    from typing import Any


def prepare(setup: dict[str, Any], host: str) -> Context | None:
    """Returns the context variables that tasks are to start from."""
    ours, theirs = sys.version_info[:2], setup["python"]
    if ours != theirs:
        raise RuntimeError(
            "{} runs Python {}.{}, but the caller runs {}.{}, and functions cannot travel between them. "
            "Name the same version there, with python= or --python.".format(host, *ours, *theirs)
        )
    follow_path(*setup["path"])
    sys.argv[:] = setup["argv"]
    context.size = setup["size"]
    if program := setup["program"]:
        from sos_exec.engine.calls.program import import_program

        context.program = program
        context.importing = True
        try:
            import_program(*program)
        finally:
            context.importing = False
    if initializer := setup["initializer"]:
        _initialize(*packing.unpack(initializer))
    if not (program or initializer):
        return None
    import contextvars

    return contextvars.copy_context()


def follow_path(paths: list[str], prefixes: tuple[str, ...]) -> None:
    """Another interpreter has its own standard library and packages, which the caller's must not hide."""
    foreign = () if prefixes[0] == sys.prefix else tuple(f"{prefix}/lib" for prefix in prefixes)
    sys.path[:] = dict.fromkeys([*(path for path in paths if not path.startswith(foreign)), *sys.path])


def reload_module(name: str) -> None:
    import importlib

    importlib.invalidate_caches()
    try:
        if name in sys.modules:
            importlib.reload(sys.modules[name])
    except BaseException:  # the next call that needs it imports it afresh, and fails with the reason
        sys.modules.pop(name, None)


def _initialize(function: Any, args: tuple[Any, ...]) -> None:
    """Globals and classes sent by value come anew with later calls, which must see what this one sets."""
    namespaces: dict[str, Any] = {token: vars(cls) for token, cls in packing.classes.items()}
    own = getattr(getattr(function, "func", function), "__globals__", {})
    if own and getattr(sys.modules.get(own["__name__"]), "__dict__", None) is not own:
        namespaces[own["__name__"]] = own
    before = {
        (owner, name): (value, _fingerprint(value))
        for owner, namespace in namespaces.items()
        for name, value in list(namespace.items())
    }
    function(*args)
    for owner, namespace in namespaces.items():
        for name, value in list(namespace.items()):
            old = before.get((owner, name))
            if not old or old[0] is not value or old[1] != _fingerprint(value):
                packing.initialized.setdefault(owner, {})[name] = value
    packing.expire_definitions()


def _fingerprint(value: Any) -> bytes | None:
    import pickle

    try:
        return None if callable(value) or value is __builtins__ else pickle.dumps(value)
    except Exception:
        return None
