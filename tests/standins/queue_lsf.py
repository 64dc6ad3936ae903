"""A stand-in for bsub, bjobs and bkill, after captured output of OpenLava 4.0 and IBM's documentation.

Usage: queue_lsf.py lsf|openlava COMMAND ARGS. A minute of -W lasts $STANDIN_MINUTE seconds.
"""

import argparse
import os
import re
import shlex
import sys

import queue_core as core

dialect, command, *arguments = sys.argv[1:]
COLUMNS = "jobid stat exit_reason pend_reason delimiter='|'"
DOWN = {
    "lsf": "Cannot connect to LSF. Please wait ...\nLSF is down. Please wait ...",
    "openlava": "OpenLava daemon (LIM) not responding ... still trying\n"
    "Failed in an LSF library call: LIM is down; try later",
}
REASONS = {
    "cancel": "TERM_OWNER: job killed by owner",
    "walltime": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}


def bsub():
    assert not arguments, "directives are read only from stdin"
    script = sys.stdin.read()
    parser = argparse.ArgumentParser("bsub", allow_abbrev=False)
    for option in ("-J", "-o", "-q", "-G", "-U", "-M", "-gpu"):
        parser.add_argument(option)
    parser.add_argument("-n", type=int, default=1)
    parser.add_argument("-W", type=int, default=0)
    parser.add_argument("-R", action="append", default=[])
    parser.add_argument("-H", action="store_true")
    parser.add_argument("-x", action="store_true")
    options = parser.parse_args([w for line in core.directives(script, "#BSUB") for w in shlex.split(line)])
    if options.q not in (None, "normal"):
        core.fail(f"{options.q}: No such queue. Job not submitted.", 255)
    if options.n > 12:
        core.fail("Too many processors requested. Job not submitted.", 255)
    if not all(re.fullmatch(r"(span|rusage)\[\w+=\d+\]", request) for request in options.R):
        core.fail("Bad resource requirement syntax. Job not submitted.", 255)
    number = core.next_number()
    core.enqueue(
        number,
        script,
        waits=options.H,
        environment={**os.environ, "LSB_JOBID": str(number), "LSB_MCPU_HOSTS": f"{core.HOST} {options.n} "},
        directory=os.getcwd(),
        output=options.o.replace("%J", str(number)),
        seconds=options.W * float(os.environ.get("STANDIN_MINUTE", 60)),
        signals={"cancel": ["SIGINT"], "walltime": ["SIGUSR2"]},
    )
    print(f"Job <{number}> is submitted to {'' if options.q else 'default '}queue <normal>.")


def state_of(job):
    ended = "DONE" if job["code"] == 0 and job["end"] == "exit" else "EXIT"
    return {"queued": "PSUSP", "running": "RUN", "ended": ended}[job["state"]]


def bjobs():
    if arguments[0] == "-w":
        print("JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME")
        row, ids = (
            "{number}     alice   {state:5} normal     head        node3:node3 demo  Jan  2 16:36",
            arguments[1:],
        )
    elif dialect == "lsf" and arguments[:3] == ["-noheader", "-o", COLUMNS]:
        row, ids = "{number}|{state}|{reason}|-", arguments[3:]
    else:
        core.fail("bjobs: illegal option -- n\nUsage: bjobs [-h] [-V] [-w |-l] [-a] [-d] [-p] [-s] [-r]", 255)
    jobs = {job_id: core.load(job_id) for job_id in ids}
    for job in filter(None, jobs.values()):
        print(row.format(number=job["number"], state=state_of(job), reason=REASONS.get(job["end"], "-")))
    if missing := [f"Job <{job_id}> is not found" for job_id, job in jobs.items() if not job]:
        core.fail("\n".join(missing), 255)


def bkill():
    complaints = []
    for job_id in arguments:
        job = core.load(job_id)
        if job and job["state"] != "ended":
            core.cancel(job)
            print(f"Job <{job_id}> is being terminated")
        else:
            complaints.append(
                f"Job <{job_id}>: {'Job has already finished' if job else 'No matching job found'}"
            )
    if complaints:
        core.fail("\n".join(complaints), 255)


core.log_call(command, os.environ.get("LSF_ENVDIR", ""))
if core.is_down():
    assert "LSB_NTRIES" in os.environ or "DRMAA_LIBRARY_PATH" in os.environ, "it would try for ever"
    core.fail(DOWN[dialect], 255)
{"bsub": bsub, "bjobs": bjobs, "bkill": bkill}[command]()
