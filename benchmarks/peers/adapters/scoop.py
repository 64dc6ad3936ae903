"""SCOOP. The main program is itself one of the two workers, and short tasks never leave it.

Each submit() scans the local queue, so tasks/s falls as n grows: read it together with n.
"""

import tasks

from . import WORKERS, BasePool, script

VENV = PACKAGE = "scoop"


def launcher():
    return [
        script(VENV, "python"),
        "-m",
        "scoop",
        "--hosts",
        "127.0.0.1",
        "--external-hostname",
        "127.0.0.1",
        "-n",
        str(WORKERS),
    ]


def tree(depth):
    from scoop import futures

    children = [futures.submit(tree, depth - 1) for _ in range(tasks.FANOUT if depth else 0)]
    return 1 + sum(child.result() for child in children)


def probe(name, index):
    from scoop import shared

    return tasks.probe(shared.getConst(name, timeout=30), index)


class Pool(BasePool):
    def start(self):
        from contextlib import nullcontext

        from scoop import futures

        return nullcontext(futures)

    def nested(self, depth):
        return self.submit(tree, depth).result()

    def put(self, array):
        from scoop import shared

        shared.setConst(array=array)
        return "array"

    def broadcast(self, array, n):
        return super().broadcast(array, n, probe)
