"""`sos-exec run prog.py`: the program runs here as `__main__`, and every worker imports it."""

from __future__ import annotations

import ast
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence

from sos_exec.api import origin
from sos_exec.api.client import Client, close_clients
from sos_exec.api.default import set_default_client
from sos_exec.api.local_modules import local_modules, names_of_main_block
from sos_exec.api.pool import Pool
from sos_exec.api.scoop_future import run_due_callbacks
from sos_exec.core.collector import collect_as_usual
from sos_exec.core.errors import InputError
from sos_exec.core.resources import Policy, Resources
from sos_exec.core.scheduler import Scheduler
from sos_exec.engine.calls import context, naming
from sos_exec.engine.calls.program import execute, new_main_module
from sos_exec.engine.master import Observer
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host


def run_program(
    path: str,
    args: Sequence[str],
    hosts: Sequence[Host],
    settings: Settings,
    observer: Observer | None = None,
    source: str | None = None,
    options: tuple[Resources, Policy] = (Resources(), Policy()),
    watch: Callable[[Scheduler], object] | None = None,
) -> int:
    """Returns the program's status. Its text is read from `source` if given; `options` apply to each call.

    `watch` is given the pool's scheduler, to read its counts.
    """
    file = os.path.abspath(path)
    with open(source or path, "rb") as program:
        text = program.read()
    try:
        tree = ast.parse(text, path)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', None) or 1}: {error.args[0]}") from None
    folder = os.path.dirname(os.path.realpath(file))
    sys.argv[:] = [path, *args]
    sys.path.insert(0, folder)
    naming.main_block_names.update(names_of_main_block(tree))
    context.program = (file, text, list(naming.main_block_names), local_modules(tree, folder))
    client = Client(Pool(hosts, settings, observer, None), owns_pool=True)
    client.waits_at_exit = False
    try:
        client.pool.check_fit(options[0])
        origin.options = options
        if watch:
            watch(client.pool.master.scheduler)
        set_default_client(client)
        status = _run_as_main(file, text, client.pool)
        close_clients(failed=bool(status))
    finally:
        client.abort()
    if status and client.pool.error:
        raise client.pool.error
    return status


def _run_as_main(file: str, text: bytes, pool: Pool) -> int:
    ours = set(threading.enumerate())
    collect_as_usual()
    try:
        execute(new_main_module("__main__", file), file, text)
        run_due_callbacks()
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return (exit.code or 0) % 256
        print(exit.code, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != file:
            frames = frames.tb_next
        if error is not pool.error:
            traceback.print_exception(type(error), error, frames)
        return 1
    for thread in set(threading.enumerate()) - ours:  # Python would wait for them, and they may use the pool
        if not thread.daemon:
            thread.join()
    return 0
