"""A master on a thread of its own, in the user's process."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

from sos_exec.api.module_watch import ModuleWatch
from sos_exec.api.printer import Printer
from sos_exec.core.errors import HostError
from sos_exec.core.resources import Resources
from sos_exec.engine.blobs import Blob
from sos_exec.engine.calls import context
from sos_exec.engine.calls.family import Families
from sos_exec.engine.calls.snapshots import Packer
from sos_exec.engine.master import Master, Observer
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import choose_hosts, task_environment

T = TypeVar("T")
Initializer = tuple[Callable[..., object], tuple[Any, ...]]

live_pools: set[Pool] = set()
constants: dict[str, tuple[Any, Sequence[Blob]]] = {}  # set by this process, for all its pools


class _Warnings(Observer):
    def host_lost(self, name: str, why: str) -> None:
        self.notice(f"lost {name}: {why}")

    def notice(self, text: str) -> None:
        print(f"sos-exec: {text}", file=sys.stderr)


def start_pool(words: Sequence[str], initializer: Initializer | None = None, **options: Any) -> Pool:
    if context.importing:  # each of its workers would import the program, and start a pool in turn
        raise RuntimeError(
            "under `sos-exec run` every worker imports the program, so it must make its Executor "
            "under `if __name__ == '__main__':`"
        )
    hosts, _, allocation = choose_hosts(words, os.environ)
    observer = _Warnings()
    for notice in allocation.notices if allocation else ():
        observer.notice(notice)
    settings = Settings(
        os.getcwd(), task_environment(os.environ, allocation), allocation=allocation, **options
    )
    return Pool(hosts, settings, observer, initializer)


class Pool:
    """Returns once every host is up. `master` may be touched only through `post` and `ask`."""

    def __init__(
        self,
        hosts: Sequence[Host],
        settings: Settings,
        observer: Observer | None,
        initializer: Initializer | None,
    ) -> None:
        packer = Packer()
        setup = initializer and packer.pack(initializer)
        self.pid = os.getpid()
        self.size = 0
        self.error: BaseException | None = None  # why it ended by itself
        self.at_end: set[Callable[[], None]] = set()
        self.master = Master(hosts, settings, observer)
        self._printer = Printer()
        self.master.handlers["printed"] = self._printer.write
        self.families = Families(self.master)
        self.post = self.master.loop.call_threadsafe
        self._path = list(sys.path)
        self._modules = ModuleWatch()
        self._fitting = {Resources()}
        self._stopping = self._ended = False
        self._questions: set[SimpleQueue[tuple[Any, BaseException | None]]] = set()
        self._callbacks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._callback_thread: threading.Thread | None = None
        self._callback_lock = threading.Lock()
        self._started = threading.Event()
        self._thread = threading.Thread(
            target=self._serve, args=(setup, packer), name="sos-exec", daemon=True
        )
        self._thread.start()
        try:
            self._started.wait()
        except BaseException:
            self.stop(wait=True)
            raise
        if self.error:
            raise self.error

    @property
    def ended(self) -> bool:
        return self._ended or self.pid != os.getpid()

    def ask(self, question: Callable[[Callable[[T], None]], None], otherwise: T) -> T:
        """Run `question` on the master's thread, and wait until it calls its argument with the answer."""
        box: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def run() -> None:
            try:
                question(lambda answer: box.put((answer, None)))
            except ValueError as error:  # the asker's mistake, not the pool's
                box.put((None, error))

        self._questions.add(box)
        try:
            if self.ended or threading.current_thread() is self._thread:
                return otherwise
            self.post(run)
            answer, error = box.get()
        finally:
            self._questions.discard(box)
        if error:
            raise error
        return otherwise if answer is None else answer

    def check_fit(self, resources: Resources) -> None:
        if resources not in self._fitting:
            self.ask(lambda answer: answer(self.master.check_fit(resources)), None)  # type: ignore[func-returns-value]
            self._fitting.add(resources)

    def follow_imports(self) -> None:
        """Tell the workers if the caller has changed `sys.path` or reloaded a module."""
        if sys.path != self._path:
            self._path = list(sys.path)
            self.post(functools.partial(self.master.hosts.tell_every_worker, ("path", _search_path())))
        if names := self._modules.reloaded():
            self.post(functools.partial(self.master.hosts.tell_every_worker, ("reload", names)))

    def call_back(self, callback: Callable[[], None]) -> None:
        """On another thread, so that it may wait for futures and cannot hold up the master."""
        with self._callback_lock:
            if self._callback_thread is None:
                self._callback_thread = threading.Thread(
                    target=self._run_callbacks, name="sos-exec callbacks", daemon=True
                )
                self._callback_thread.start()
        self._callbacks.put(callback)

    def stop(self, *, wait: bool) -> None:
        """Running calls are stopped."""
        if self.pid == os.getpid():
            self._stopping = True
            self.post(lambda: None)
            for thread in self._threads() if wait else ():
                if thread is not threading.current_thread():
                    thread.join()

    def _threads(self) -> Iterator[threading.Thread]:
        yield self._thread
        if self._callback_thread:  # it may have been started as the first one ended
            yield self._callback_thread

    def _run_callbacks(self) -> None:
        while callback := self._callbacks.get():
            callback()
            del callback

    def _serve(self, initializer: Any, packer: Packer) -> None:
        master = self.master
        try:
            with master:
                master.loop.run_until(lambda: master.all_started or self._stopping)
                self._set_up(initializer, packer)
                master.loop.run_until(lambda: self._stopping)
        except BaseException as error:
            self.error = error if isinstance(error, HostError) else _broken(error)
        self._printer.close()
        self._ended = True
        live_pools.discard(self)
        self._started.set()
        for box in list(self._questions):
            box.put((None, None))
        for callback in list(self.at_end):
            callback()
        self._callbacks.put(None)

    def _set_up(self, initializer: Any, packer: Packer) -> None:
        self.size = self.master.scheduler.cluster.slots
        setup = {
            "python": sys.version_info[:2],
            "path": _search_path(),
            "argv": list(sys.argv),
            "size": self.size,
            "program": context.program,
            "initializer": initializer,
        }
        values = {stored.id: stored.blob for stored in packer.needs}
        self.master.hosts.tell_every_worker(("setup", setup, *values), list(values.values()))
        live_pools.add(self)
        for name, constant in list(constants.items()):
            self.families.publish(name, *constant)
        self._started.set()


def _search_path() -> tuple[list[str], tuple[str, ...]]:
    """The caller's `sys.path`, and the folders that belong to its interpreter."""
    return [os.path.abspath(path) for path in sys.path], (sys.prefix, sys.base_prefix)


def _broken(cause: BaseException) -> HostError:
    error = HostError(f"the pool has stopped: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error
