"""multiprocessing.Pool. Its map() chunks automatically: the single-node ceiling."""

from . import WORKERS, BasePool


class Pool(BasePool):
    def start(self):
        import multiprocessing

        return multiprocessing.Pool(WORKERS)

    def submit(self, function, *args):
        return self.executor.apply_async(function, args)

    def result(self, handle):
        return handle.get()

    def map(self, function, items):
        return self.executor.map(function, items)
