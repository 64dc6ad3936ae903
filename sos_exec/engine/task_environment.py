"""The directory and variables that a worker's tasks get."""

from __future__ import annotations

import os

from sos_exec.engine.blobs import memory_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    # The attempt; cores on this host and for each rank; GPUs; the host file of a task with several hosts;
    # and the mark by which agents find the ranks of a task with a memory limit.
    Grant = tuple[int, int, int, tuple[str, ...], str | None, str | None]

BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


def enter_host(name: str, directory: str, environment: Mapping[str, str | None]) -> None:
    for key, value in environment.items():
        if value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value
    os.environ.pop("SOS_EXEC_HOSTFILE", None)  # an outer run's
    os.environ.update(SOS_EXEC_HOST=name, PWD=directory)
    os.chdir(directory)


class TaskVariables:
    """The variables that tell a task what it has been given."""

    def __init__(self) -> None:
        self._inherited = dict(os.environ)
        self._hostfile: int | None = None

    def of(self, grant: Grant) -> dict[str, str]:
        attempt, cores, threads, gpus, hosts, mark = grant
        variables = {"SOS_EXEC_ATTEMPT": str(attempt), "SOS_EXEC_CORES": str(cores)}
        # BLAS libraries fall back on OMP_NUM_THREADS, so where the user has set that, it rules them all.
        # An outer run's counts are not the user's.
        outer = "SOS_EXEC_CORES" in self._inherited
        if outer or "OMP_NUM_THREADS" not in self._inherited:
            for name in ("OMP_NUM_THREADS", *BLAS_THREAD_VARIABLES):
                if outer or name not in self._inherited:
                    variables[name] = str(threads)
        if gpus:
            from sos_exec.engine.facts import gpu_variables

            variables.update(gpu_variables(gpus, self._inherited))
        if mark:
            variables["SOS_EXEC_RANKS_OF"] = mark
        if hosts:
            if self._hostfile is not None:
                os.close(self._hostfile)
            self._hostfile = memory_file("sos-exec-hosts")  # leaves nothing behind, however we end
            os.write(self._hostfile, hosts.encode())
            variables["SOS_EXEC_HOSTFILE"] = f"/proc/{os.getpid()}/fd/{self._hostfile}"
        return variables
