"""What SCOOP tells a program about the process it is in."""

from __future__ import annotations

import os

from sos_exec.engine.calls import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logging import Logger


def is_origin() -> bool:
    return context.runner is None


def is_running() -> bool:
    return context.size is not None


def size() -> int:
    if context.size is not None:
        return context.size
    from sos_exec.api.default import default_client

    return default_client().pool.size


def worker() -> bytes:
    host = context.runner.host if context.runner else os.uname().nodename
    return f"{host}:{os.getpid()}".encode()


def logger() -> Logger:
    import logging

    log = logging.getLogger("sos_exec")
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("[%(asctime)s] %(module)-9s %(levelname)-7s %(message)s"))
        log.addHandler(handler)
        log.setLevel(log.level or logging.INFO)
        log.propagate = False
    return log
