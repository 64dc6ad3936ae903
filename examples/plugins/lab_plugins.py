"""An execution system and a dispatcher. config.yaml names both; pyproject.toml offers them by entry point."""

import shlex
import subprocess

from sos_exec.systems.batch.dispatch import Dispatcher, Route
from sos_exec.systems.batch.system import JobStatus, Refused, System, Unreachable


class Workstation(System):
    """Runs each job in the background on one host that shares our files. A job's id is its process group."""

    required = ("host",)
    poll = 5.0
    max_jobs = 4

    def submit(self, job, script, options):
        if job.nodes > 1:
            raise Refused(f"{self.settings['host']} is one host, and {job.name} asks for {job.nodes}")
        answer = self._ssh(f"setsid bash {shlex.quote(script)} </dev/null >/dev/null 2>&1 & echo $!")
        return answer.split()[-1]

    def status(self, ids):
        groups = set(self._ssh("ps -o pgid= -u $(id -u)").split())
        return {job_id: JobStatus("running") for job_id in ids if job_id in groups}

    def kill(self, ids):
        self._ssh(f"kill -TERM {' '.join(f'-{job_id}' for job_id in ids)} 2>/dev/null; true")

    def _ssh(self, command):
        ssh = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", self.settings["host"], command]
        done = subprocess.run(ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise Unreachable(done.stderr.strip())
        return done.stdout


class BySize(Dispatcher):
    """Work that needs GPUs or several cores goes to the cluster. The dispatch table decides the rest."""

    def choose(self, job):
        if job.gpus or job.ranks * job.cores > 1:
            return Route("slurm")
        return None
