"""What the stand-in batch queues share: jobs as files under $STANDIN_QUEUE, each with a runner process.

A file named `down` there makes the scheduler unreachable, and `calls` gets a line for every command.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

STATE = Path(os.environ["STANDIN_QUEUE"])
HOST = os.uname().nodename
KILL_DELAY = 10


def fail(message, status):
    print(message, file=sys.stderr)
    sys.exit(status)


def log_call(*words):
    with open(STATE / "calls", "a") as calls:
        print(*words, file=calls)


def is_down():
    return (STATE / "down").exists()


def directives(script, prefix):
    """The text after the prefix, in the comment lines that open a script."""
    for line in script.splitlines():
        if line.startswith(prefix):
            yield line[len(prefix) :]
        elif line.strip() and not line.startswith("#"):
            return


def load(number):
    try:
        return json.loads((STATE / f"{number}.json").read_text())
    except FileNotFoundError:
        return None


def _save(job):
    draft = STATE / f"{job['number']}.{os.getpid()}"
    draft.write_text(json.dumps(job))
    draft.rename(STATE / f"{job['number']}.json")


def next_number():
    with open(STATE / "numbers", "a") as numbers:
        fcntl.flock(numbers, fcntl.LOCK_EX)
        numbers.write(".")
        numbers.flush()
        return 100 + os.fstat(numbers.fileno()).st_size


def enqueue(number, script, *, waits=False, **job):
    """`job` has environment, directory, output, seconds, and the signals for "cancel" and "walltime"."""
    (STATE / f"{number}.sh").write_text(script)
    _save({**job, "number": number, "state": "queued" if waits else "running", "end": None, "code": None})
    if not waits:
        null = subprocess.DEVNULL
        runner = [sys.executable, "-S", __file__, str(number)]
        subprocess.Popen(runner, stdin=null, stdout=null, stderr=null, start_new_session=True)


def end_queued(job, end="cancel"):
    _save({**job, "state": "ended", "end": end})


def cancel(job):
    if job["state"] == "queued":
        end_queued(job)
    (STATE / f"{job['number']}.cancel").touch()


def _run(job):
    with open(job["output"], "ab") as output:
        process = subprocess.Popen(
            ["/bin/bash", STATE / f"{job['number']}.sh"],
            env=job["environment"],
            cwd=job["directory"],
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + (job["seconds"] or 600)
    end = "exit"
    while process.poll() is None:
        cancelled = (STATE / f"{job['number']}.cancel").exists()
        if end == "exit" and (cancelled or time.monotonic() > deadline):
            end, deadline = "cancel" if cancelled else "walltime", time.monotonic() + KILL_DELAY
            for name in job["signals"][end]:
                os.killpg(process.pid, signal.Signals[name])
        elif time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.05)
    code = process.returncode
    _save({**job, "state": "ended", "end": end, "code": code if code >= 0 else 128 - code})


if __name__ == "__main__":
    _run(load(sys.argv[1]))
