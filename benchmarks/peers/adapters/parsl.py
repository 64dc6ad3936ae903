"""Parsl's HighThroughputExecutor on one local block.

+tuned: prefetching, no debug log file, and a scaling poll of 0.5 s, not 5 (workers start at the first).
"""

import functools
import os

import tasks

from . import WORKERS, BasePool, check, script

VENV = PACKAGE = "parsl"


@functools.cache
def app(function, kind="python_app"):
    import parsl

    return getattr(parsl, kind)(function)


def tree(depth):
    """A join_app, Parsl's only nesting: inner nodes run in the master, and a task adds up."""
    children = [
        app(tree, "join_app")(depth - 1) if depth > 1 else app(tasks.noop)(1) for _ in range(tasks.FANOUT)
    ]
    return app(count)(*children)


def count(*children):
    return 1 + sum(children)


def probe(file, index):
    import numpy

    return tasks.probe(numpy.load(file.filepath), index)


class Pool(BasePool):
    def start(self):
        import parsl
        from parsl.providers import LocalProvider

        executor = parsl.HighThroughputExecutor(
            address="127.0.0.1",  # without it Parsl asks outside services for its address
            max_workers_per_node=WORKERS,
            prefetch_capacity=64 if self.tuned else 0,
            provider=LocalProvider(init_blocks=1, max_blocks=1),
        )
        options = {"initialize_logging": False, "strategy_period": 0.5} if self.tuned else {}
        return parsl.load(parsl.Config(executors=[executor], usage_tracking=0, **options))

    def submit(self, function, *args):
        return app(function)(*args)

    def map(self, function, items):
        return self.gather(self.submit_all(function, items))

    def nested(self, depth):
        return app(tree, "join_app")(depth).result()

    def put(self, array):  # Parsl's advice for large inputs is a File
        import numpy
        from parsl import File

        numpy.save("array.npy", array)
        return File(os.path.abspath("array.npy"))

    def broadcast(self, array, n):
        return super().broadcast(array, n, probe)


def commands(variant):
    return [script(VENV, "python"), "-c", "import adapters.parsl as a; a.run_commands()"]


def run_commands():
    with Pool(tuned=False) as pool, open("commands.txt") as lines:
        check(not any(pool.gather([app(tasks.noop, "bash_app")(line) for line in lines])), "a command failed")
