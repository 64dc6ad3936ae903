"""Grid Engine, PBS and LSF through their DRMAA libraries.

A process can load one library and open one session, and both read their variables as they start.
That suits us, since every system has a process of its own.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from sos_exec.systems.batch.sge import cell_variables
from sos_exec.systems.batch.system import Busy, Job, JobStatus, Refused, System, Unreachable
from sos_exec.systems.batch.tools import hex_escaped, is_plain

_ASKED_AT_ONCE = 25  # DRMAA has no call for many jobs, so they take turns
_STATES = {
    "done": JobStatus("ended"),
    "failed": JobStatus("ended", "failed"),
    "running": JobStatus("running"),
    "system_suspended": JobStatus("running", "suspended"),
    "user_suspended": JobStatus("running", "suspended"),
    "user_system_suspended": JobStatus("running", "suspended"),
    "system_on_hold": JobStatus("queued", "held"),
    "user_on_hold": JobStatus("queued", "held"),
    "user_system_on_hold": JobStatus("queued", "held"),
}


class Drmaa(System):
    variables: ClassVar[Mapping[str, str]] = {}  # setting to variable

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._last_heard: dict[str, JobStatus | None] = {}  # longest ago first

    def environment(self) -> dict[str, str]:
        variables = {"library": "DRMAA_LIBRARY_PATH", **self.variables}
        return {variable: self.settings[key] for key, variable in variables.items() if key in self.settings}

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        session = self._session
        with self._translated():
            template = session.createJobTemplate()
            try:
                template.remoteCommand = "/bin/bash"
                template.args = _arguments(script)
                template.nativeSpecification = " ".join(options)
                return str(session.runJob(template))
            finally:
                session.deleteJobTemplate(template)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        turn = {job_id: place for place, job_id in enumerate(self._last_heard)}
        for job_id in sorted(ids, key=lambda job_id: turn.get(job_id, -1))[:_ASKED_AT_ONCE]:
            status = self._ask(job_id)
            self._last_heard.pop(job_id, None)
            self._last_heard[job_id] = status
        heard = {job_id: self._last_heard.get(job_id, JobStatus("queued")) for job_id in ids}
        return {job_id: status for job_id, status in heard.items() if status}

    def kill(self, ids: Sequence[str]) -> None:
        for job_id in ids:
            try:
                with self._translated():
                    self._session.control(job_id, "terminate")
            except Refused:  # each library has its own complaint about a job that has ended
                status = self._ask(job_id)
                if status and status.state != "ended":
                    raise

    def _ask(self, job_id: str) -> JobStatus | None:
        session = self._session
        with self._translated(), contextlib.suppress(self._drmaa.InvalidJobException):
            return _STATES.get(session.jobStatus(job_id), JobStatus("queued"))
        return None

    @functools.cached_property
    def _drmaa(self) -> Any:
        try:
            return importlib.import_module("drmaa")
        except ImportError:
            raise Refused("DRMAA needs the drmaa package: pip install 'sos-exec[drmaa]'") from None
        except (OSError, RuntimeError) as error:
            advice = "Set `library` to the full path of the scheduler's libdrmaa.so."
            raise Refused(f"cannot load the DRMAA library: {error}\n{advice}") from None

    @functools.cached_property
    def _session(self) -> Any:
        session = self._drmaa.Session()
        with self._translated():
            session.initialize()
        atexit.register(session.exit)
        return session

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        errors = self._drmaa.errors
        try:
            yield
        except (errors.DrmCommunicationException, errors.DrmsInitException) as error:
            raise Unreachable(str(error)) from None
        except errors.TryLaterException as error:
            raise Busy(str(error)) from None
        except errors.DrmaaException as error:
            raise (Unreachable if "pbs_connect" in str(error) else Refused)(str(error)) from None


def _arguments(script: str) -> list[str]:
    """pbs-drmaa pastes arguments into a shell line between single quotes, and escapes nothing."""
    return [script] if is_plain(script) else ["-c", f'exec bash "$(printf "{hex_escaped(script)}")"']


class SgeDrmaa(Drmaa):
    recipe = "sge-drmaa"
    optional = ("library", "root", "cell", "port")

    def environment(self) -> dict[str, str]:
        # Debian links the library against jemalloc, which needs this room to be loaded late.
        tunables = filter(None, ("glibc.rtld.optional_static_tls=8192", os.environ.get("GLIBC_TUNABLES")))
        return {
            "GLIBC_TUNABLES": ":".join(tunables),
            **super().environment(),
            **cell_variables(self.settings),
        }


class PbsDrmaa(Drmaa):
    recipe = "pbs-drmaa"
    optional = ("library", "server")
    variables: ClassVar[Mapping[str, str]] = {"server": "PBS_DEFAULT"}

    def submit(self, job: Job, script: str, options: Sequence[str]) -> str:
        if not self._can_follow_jobs:
            raise Refused(
                "this PBS server keeps no job history, without which pbs-drmaa cannot tell the state of "
                "any job. Use `type: pbs`, or have the server's job_history_enable set."
            )
        return super().submit(job, script, options)

    @functools.cached_property
    def _can_follow_jobs(self) -> bool:
        try:
            self._ask("0")  # any id will do
        except Refused as error:
            return "job history" not in str(error)
        return True


class LsfDrmaa(Drmaa):
    recipe = "lsf-drmaa"
    optional = ("library", "envdir", "serverdir")
    variables: ClassVar[Mapping[str, str]] = {"envdir": "LSF_ENVDIR", "serverdir": "LSF_SERVERDIR"}
