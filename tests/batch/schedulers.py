"""One face for every scheduler that the tests drive, real or a stand-in."""

import json
import shlex
import sys
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.shell import ROOT

STANDINS = ROOT / "tests" / "standins"
_COMMANDS = {"pbs": ("qsub", "qstat", "qdel"), "lsf": ("bsub", "bjobs", "bkill"), "flux": ("flux",)}


def install_standin(directory, family, dialect):
    """Returns the variables that put its commands first on PATH."""
    state, commands = directory / "queue", directory / "queue" / "bin"
    commands.mkdir(parents=True, exist_ok=True)
    for name in _COMMANDS[family]:
        argv = shlex.join([sys.executable, "-S", str(STANDINS / f"queue_{family}.py"), dialect, name])
        write_script(commands / name, f'STANDIN_QUEUE={shlex.quote(str(state))} exec {argv} "$@"')
    return commands


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


class Scheduler:
    """Runs sos-exec where it can submit. The system `it` runs jobs, and `held` leaves them in the queue."""

    def __init__(self, shell, home, settings, *, hold=None, down=None, wrong_id="9999"):
        """`down` makes it unreachable, and returns the variables that a command needs to find it so."""
        self.shell, self.home, self.directory = shell, home, shell.directory
        self.go_down, self.wrong_id = down, wrong_id
        self.settings = {"poll": "0.3s", **settings}
        self.can_hold = hold is not None
        self.configure(it=self.settings, **({"held": {**self.settings, "options": [hold]}} if hold else {}))

    def configure(self, extra=None, **systems):
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "config.yaml").write_text(json.dumps({"systems": systems, **(extra or {})}))

    def sos(self, *arguments, **options):
        return self.shell.sos(*arguments, **options)

    def start(self, *arguments, **options):
        return self.shell.start_sos(*arguments, **options)

    def write(self, name, *lines):
        (self.directory / name).write_text("".join(f"{line}\n" for line in lines))
        return name

    def lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_lines(self, name, count=1):
        wait_until(lambda: len(self.lines(name)) >= count, message=f"{name} never had {count} lines")

    def run_id(self):
        """Of the only run."""
        [path] = wait_until(lambda: list(self.home.glob("runs/*/run.json")))
        return path.parent.name

    def jobs(self, run="*"):
        return sorted(
            (Path(path) for path in self.home.glob(f"runs/{run}/jobs/*")), key=lambda p: int(p.name)
        )

    def status(self, run=None, **options):
        return json.loads(self.sos("status", run or self.run_id(), "--json", **options).stdout)

    def tasks(self, run=None):
        return {task["name"]: task for task in self.status(run)["tasks"]}

    def states(self, run=None):
        return [task["state"] for task in self.status(run)["tasks"]]

    def wait_for_states(self, *states, run=None):
        wait_until(
            lambda: sorted(self.states(run)) == sorted(states), message=f"the tasks never were {states}"
        )

    def ask(self, ids):
        """What the system itself says of these jobs."""
        code = f"""
import json
from sos_exec.systems.batch.process import SystemProcess
system = SystemProcess({self.settings!r})
print(json.dumps({{job: status.state for job, status in system.call("status", {ids!r}).items()}}))
system.close()
"""
        return json.loads(self.shell.python(code).stdout)

    def wait_until_gone(self, ids):
        wait_until(
            lambda: set(self.ask(ids).values()) <= {"ended", "cancelled"},
            message="the scheduler kept the jobs",
        )
