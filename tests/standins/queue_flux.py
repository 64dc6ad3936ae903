"""A stand-in for flux batch, jobs and cancel, after captured output of flux-core 0.88.

Usage: queue_flux.py flux flux SUBCOMMAND ARGS. Its jobs get no Flux instance of their own.
"""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path

import queue_core as core

_, _, command, *arguments = sys.argv[1:]
ENDINGS = {
    "cancel": ("CANCELED", ""),
    "walltime": ("TIMEOUT", "resource allocation expired"),
    "alloc": ("FAILED", "unsatisfiable request"),
}


def batch():
    [path] = arguments
    script = Path(path).read_text()
    if not script.startswith("#!"):
        core.fail("flux-batch: ERROR: batch does not appear to start with '#!'", 1)
    parser = argparse.ArgumentParser("flux batch", allow_abbrev=False)
    for option in ("--job-name", "--output", "--queue", "--setattr", "--time-limit"):
        parser.add_argument(option)
    for option in ("--nodes", "--nslots", "--cores-per-slot", "--gpus-per-slot", "--urgency"):
        parser.add_argument(option, type=int)
    parser.add_argument("--exclusive", action="store_true")
    options = parser.parse_args([w for line in core.directives(script, "#flux:") for w in shlex.split(line)])
    if not (options.nodes or options.nslots):
        core.fail("flux-batch: ERROR: Number of slots to allocate must be specified", 1)
    if options.queue:
        core.fail(f"flux-batch: ERROR: '{options.queue}' is not a valid queue", 1)
    if options.time_limit and not re.fullmatch(r"[\d.]+s", options.time_limit):
        core.fail("flux-batch: ERROR: invalid Flux standard duration", 1)
    number = core.next_number()
    impossible = (options.nslots or 1) * (options.cores_per_slot or 1) > 6
    core.enqueue(
        number,
        script,
        waits=options.urgency == 0 or impossible,
        environment=dict(os.environ),
        directory=os.getcwd(),
        output=options.output,
        seconds=float((options.time_limit or "0s")[:-1]),
        signals={"cancel": ["SIGTERM", "SIGHUP"], "walltime": ["SIGALRM", "SIGHUP"]},
    )
    if impossible:
        core.end_queued(core.load(number), "alloc")
    print(f"\u0192x{number}")


def jobs():
    assert arguments[:2] == ["-no", "{id.f58plain}|{status}|{exception.note}"], arguments
    listed = {job_id: core.load(job_id[2:]) for job_id in arguments[2:]}
    for job_id, job in listed.items():
        if not job:
            print(f"JobID {job_id} unknown", file=sys.stderr)
            continue
        ending = ENDINGS.get(job["end"], ("FAILED" if job["code"] else "COMPLETED", ""))
        status, note = {"queued": ("SCHED", ""), "running": ("RUN", ""), "ended": ending}[job["state"]]
        print(f"fx{job['number']}|{status}|{note}")
    sys.exit(not any(listed.values()))


def cancel():
    complaints = []
    for job_id in arguments:
        job = core.load(job_id[2:])
        if job and job["state"] != "ended":
            core.cancel(job)
        else:
            complaints.append(
                f"flux-cancel: ERROR: {job_id}: {'job is inactive' if job else 'unknown job id'}"
            )
    if complaints:
        core.fail("\n".join(complaints), 1)


core.log_call(command)
if core.is_down():
    core.fail(
        f"flux-{command}: ERROR: Unable to connect to Flux: broker socket /run/flux/local was not found", 1
    )
{"batch": batch, "jobs": jobs, "cancel": cancel}[command]()
