"""Dask: a LocalCluster of single-threaded worker processes; the scheduler shares the client's process.

pure=False everywhere, or equal calls would be computed once. ./setup points get_ip() at loopback.
"""

import tasks

from . import WORKERS, BasePool

VENV, PACKAGE = "dask", "distributed"


def tree(depth):
    if not depth:
        return 1
    from distributed import worker_client

    with worker_client() as client:
        return 1 + sum(client.gather(client.map(tree, [depth - 1] * tasks.FANOUT, pure=False)))


class Pool(BasePool):
    def start(self):
        from distributed import Client

        return Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)

    def submit(self, function, *args):
        return self.executor.submit(function, *args, pure=False)

    def submit_all(self, function, items):
        return self.executor.map(function, items, pure=False)

    def gather(self, handles):
        return self.executor.gather(handles)

    def map(self, function, items):
        return self.gather(self.submit_all(function, items))

    def nested(self, depth):
        return self.submit(tree, depth).result()

    def put(self, array):
        return self.executor.scatter(array, broadcast=True)
