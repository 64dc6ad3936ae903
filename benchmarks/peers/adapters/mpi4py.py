"""mpi4py.futures.MPIPoolExecutor on Open MPI, over shared memory: a master rank and two workers.

+tuned: map(chunksize=...), backoff=0 (poll without sleeping) and use_pkl5.
"""

import os

from . import WORKERS, BasePool, script

VENV = PACKAGE = "mpi4py"


def prepare():
    os.environ.update(
        OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1", OMPI_MCA_oob_tcp_if_include="lo"
    )


def launcher():
    return [
        "mpiexec",
        "--oversubscribe",
        "-n",
        str(WORKERS + 1),
        script(VENV, "python"),
        "-m",
        "mpi4py.futures",
    ]


class Pool(BasePool):
    def start(self):
        from mpi4py.futures import MPIPoolExecutor

        return MPIPoolExecutor(WORKERS, **({"backoff": 0, "use_pkl5": True} if self.tuned else {}))
