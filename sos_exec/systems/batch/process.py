"""Each system runs in a process of its own, in its own session.

So a slow scheduler never blocks the master, each DRMAA library gets its own environment, and a
submission that has begun is finished and written down even if the master is killed meanwhile.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from sos_exec.core.errors import SosExecError
from sos_exec.systems.allocation import step_variables
from sos_exec.systems.batch.catalog import make_system
from sos_exec.systems.batch.spool import WITHDRAWN, Spool
from sos_exec.systems.batch.system import Job, JobStatus, Refused, System, Unreachable
from sos_exec.systems.batch.tools import PATIENCE

LONGEST_CALL = PATIENCE + 30
# Not `-m`: a file in the user's directory would then stand in for any module of its name.
_START = f"import sys; del sys.path[: not sys.path[0]]; import {__name__} as m; m.serve(int(sys.argv[1]))"
# A job submitted from inside another would take these for its own.
_OUTER_JOB = ("SLURM_", "SLURMD_", "PBS_NODEFILE", "PBS_JOBID", "PE_HOSTFILE", "SGE_JOB_SPOOL_DIR")
_OUTER_LSF_JOB = ("LSB_JOBID", "LSB_HOSTS", "LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE")
_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS", "SLURM_MPI_TYPE")


class SystemProcess:
    """`send` a request, then `receive` its result once `fileno` is readable; or just `call`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        outer = {name for name in os.environ if name.startswith(_OUTER_JOB + _OUTER_LSF_JOB)}
        withheld = {name for name in outer if not name.startswith(_SLURM_SETTINGS)} | {*step_variables()}
        environment = {name: value for name, value in os.environ.items() if name not in withheld}
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno())],
                env={**environment, **make_system(settings).environment()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._connection.send((settings, sys.path))
        self._busy = self.broken = False

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, request: str, *arguments: object) -> None:
        """The requests are ("submit", spool, job, options), ("status", ids) and ("kill", ids)."""
        self._busy = True
        with contextlib.suppress(OSError):  # `receive` reports its death
            self._connection.send((request, arguments))

    def receive(self, timeout: float = 0) -> Any:
        """Raises what the system raised. Without an answer, this process is `broken` and must be replaced."""
        try:
            if not self._connection.poll(timeout):
                raise self._break("the scheduler did not answer in time")
            result = self._connection.recv()
        except (EOFError, OSError):
            hint = "Some DRMAA libraries crash when they cannot connect to their server."
            raise self._break(f"the process that talks to the scheduler died. {hint}") from None
        self._busy = False
        if isinstance(result, SosExecError):
            raise result
        return result

    def call(self, request: str, *arguments: object, timeout: float = LONGEST_CALL) -> Any:
        self.send(request, *arguments)
        return self.receive(timeout)

    def close(self, finish: bool = False) -> None:
        """With `finish`, a request under way is left to complete by itself."""
        self._connection.close()
        if not self._busy:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        if not (self._busy and finish):
            self._end()

    def _break(self, why: str) -> Unreachable:
        self.broken = True
        self._end()
        return Unreachable(why)

    def _end(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def is_being_handed_over(spool: Spool) -> bool:
    """Whether a receipt may still come for a job that has none."""
    handing = spool.read_json("handing")
    if not handing or time.time() > handing["time"] + LONGEST_CALL:
        return False
    return handing["host"] != os.uname().nodename or _is_alive(handing["pid"])


def _is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as command:
            return b"sos_exec" in command.read()
    except OSError:
        return False


class _Server:
    def __init__(self, system: System) -> None:
        self._system = system

    def submit(self, spool: Spool, job: Job, options: Sequence[str]) -> str:
        spool.write_json("handing", {"host": os.uname().nodename, "pid": os.getpid(), "time": time.time()})
        receipt: dict[str, str] = {}
        try:
            if spool.traces().claim == WITHDRAWN:
                raise Refused("the job was cancelled")
            job_id = receipt["job_id"] = str(self._system.submit(job, spool.script, options))
        finally:
            spool.write_json("receipt", receipt)
        if spool.traces().claim == WITHDRAWN:  # whoever did that could not know the id
            self._system.kill([job_id])
        return job_id

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return {job_id: JobStatus(*status) for job_id, status in self._system.status(ids).items()}

    def kill(self, ids: Sequence[str]) -> None:
        self._system.kill(ids)


def serve(descriptor: int) -> None:
    with contextlib.suppress(EOFError, ConnectionError), Connection(descriptor) as connection:
        settings, sys.path[:] = connection.recv()  # a plugin is found as the master found it
        server = _Server(make_system(settings))
        while True:
            request, arguments = connection.recv()
            try:
                result = getattr(server, request)(*arguments)
            except (Refused, Unreachable) as error:
                result = error
            except Exception as error:  # a plugin may raise anything
                result = Refused(f"{settings['type']}: {request} failed: {error!r}")
            connection.send(result)
