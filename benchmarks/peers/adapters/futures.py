"""concurrent.futures.ProcessPoolExecutor. +tuned: map(chunksize=...)."""

from . import WORKERS, BasePool


class Pool(BasePool):
    def start(self):
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(WORKERS)
