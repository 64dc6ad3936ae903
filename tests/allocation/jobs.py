"""Running a script as a job: in real Slurm and Grid Engine, and among stand-ins for the others."""

import json
import os
import shlex
import sys
from pathlib import Path

from tests.support.processes import live_processes, wait_until

STANDIN = Path(__file__).with_name("standin.py")
JOB_SCRIPT = """#!/bin/bash
export PATH={path}
trap : TERM HUP USR1 USR2 ALRM
({script}
) >out 2>err
echo $? >ending; mv ending status
"""

REAL = {
    "sbatch": "sbatch --quiet --wait --output=/dev/null --no-kill",
    "salloc": "salloc --quiet",
    "qsub": "qsub -sync y -cwd -V -S /bin/bash -j y -o /dev/null",
}
STANDINS = {
    "openpbs": ("pbsdsh", "qstat"),
    "torque": ("pbsdsh", "qstat"),
    "lsf": ("blaunch", "bjobs"),
    "lsf with launch nodes": ("jsrun", "bjobs"),
    "flux": ("flux",),
}
# Five slots on two hosts, unevenly. Grid Engine chooses the hosts.
UNEVEN = {"sbatch": "-N2 -n5", "salloc": "-N2 -n5 -w node[2-3]", "qsub": "-pe mpi 5"}


class Jobs:
    """No job may use SSH: the `ssh` on its PATH leaves a mark and fails."""

    def __init__(self, hosts, directory):
        self.hosts, self.directory = hosts, directory
        self.bin = directory / "bin"
        self.bin.mkdir()
        self._command("ssh", f'echo "$@" >> {shlex.quote(str(directory / "ssh-used"))}; exit 255')

    def allow_ssh(self):
        (self.bin / "ssh").unlink()

    def start(self, system, script, request=None, end=0):
        """`request` is options for a real system, and cores by host for a stand-in."""
        text = JOB_SCRIPT.format(path=shlex.quote(f"{self.bin}:{os.environ['PATH']}"), script=script)
        (self.directory / "status").unlink(missing_ok=True)
        (self.directory / "job").write_text(text)
        (self.directory / "job").chmod(0o755)
        environment = {}
        if system in REAL:
            command = [*REAL[system].split(), *(request or UNEVEN[system]).split(), "./job"]
        else:
            command = ["./job"]
            environment = self._pretend(system, request or {"node1": 3, "node2": 2}, end)
        self._process = self.hosts.head.start(command, env=environment)

    def finish(self, status=0):
        """The script's stdout and stderr."""
        wait_until(lambda: (self.directory / "status").exists() or self._process.poll() is not None, 180)
        said = self.read("err") + (self._process.stderr.read() if not self.read("status") else "")
        assert self.read("status") == f"{status}\n", said
        assert not self.read("ssh-used") + self.read("killed")
        return self.read("out"), said

    def run(self, system, script, request=None, status=0, **options):
        self.start(system, script, request, **options)
        return self.finish(status)

    def processes(self, belongs, *nodes):
        return live_processes(belongs, [process.pid for process in self.hosts.processes(*nodes)])

    def read(self, name):
        path = self.directory / name
        return path.read_text() if path.exists() else ""

    def _command(self, name, line):
        (self.bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.bin / name).chmod(0o755)

    def _pretend(self, system, cores, end):
        lines = [host for host, count in cores.items() for _ in range(count if system == "torque" else 1)]
        (self.directory / "nodefile").write_text("\n".join(lines) + "\n")
        pbs = {
            "PBS_JOBID": "14.head",
            "PBS_NODEFILE": str(self.directory / "nodefile"),
            "PBS_CONF_FILE": "/dev/null",
        }
        first = str(next(iter(cores.values())))
        pairs = "".join(f"{host} {count} " for host, count in cores.items())
        variables = {
            "openpbs": {**pbs, "NCPUS": first, "OMP_NUM_THREADS": first},
            "torque": {**pbs, "PBS_VERSION": "TORQUE-6.1.3", "PBS_NP": str(len(lines))},
            "lsf": {"LSB_JOBID": "101", "LSB_MCPU_HOSTS": pairs},
            "lsf with launch nodes": {"LSB_JOBID": "101", "LSB_MCPU_HOSTS": f"batch2 1 {pairs}"},
            "flux": {"FLUX_URI": "local:///tmp/flux-DoxnP8/local-0"},
        }[system]
        files = {name: str(self.directory / name) for name in ("log", "killed")}
        job = {
            "cores": cores,
            "lines": lines,
            "variables": variables,
            "home": str(self.bin),
            "end": end,
            **files,
        }
        (self.directory / "job.json").write_text(json.dumps(job))
        for name in STANDINS[system]:
            words = [sys.executable, "-IS", str(STANDIN), str(self.directory / "job.json"), name]
            self._command(name, f'exec {shlex.join(words)} "$@"')
        return variables
