"""The pool behind `futures`: the run's under `sos-exec run`, else one started on first use."""

from __future__ import annotations

import os
import threading

from sos_exec.api.client import Client
from sos_exec.api.pool import start_pool
from sos_exec.engine.calls import context

_client: Client | None = None
_lock = threading.Lock()


def default_client() -> Client:
    with _lock:
        client = _client
        if client is None or client.pool.pid != os.getpid():
            client = Client(start_pool([]), owns_pool=True)
            client.waits_at_exit = False  # as in SCOOP, futures that nobody has waited for are dropped
            set_default_client(client)
        return client


def set_default_client(client: Client) -> None:
    global _client
    _client, context.size = client, client.pool.size
