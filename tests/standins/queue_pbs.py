"""A stand-in for qsub, qstat and qdel, after captured output of OpenPBS 23.06 and Torque 6.1.3.

Usage: queue_pbs.py openpbs|torque COMMAND ARGS. It refuses whatever the captures do not show to work.
"""

import getopt
import os
import re
import shlex
import sys
from pathlib import Path

import queue_core as core

dialect, command, *arguments = sys.argv[1:]
TORQUE = dialect == "torque"
SERVER = "head.example.test" if TORQUE else "head"
CPUS = 24
CHUNK = r"(\d+):ncpus=(\d+)(?::mpiprocs=(\d+))?(?::mem=\d+[kmg]b)?(?::ngpus=\d+)?"


def read_resources(requests):
    resources = dict(item.split("=", 1) for request in requests for item in request.split(","))
    for name in resources:
        if name not in ("select", "nodes", "place", "walltime", "mem"):
            core.fail(f"qsub: Unknown resource: {name}", 187)
    if "select" in resources and "nodes" in resources:
        core.fail("qsub: Cannot be used with select or place: nodes", 6)
    if "select" in resources and "mem" in resources:
        core.fail('qsub: "-lresource=" cannot be used with "select" or "place", resource is: mem', 5)
    if not re.fullmatch(r"\d+:\d\d:\d\d", resources.setdefault("walltime", "0:00:00")):
        core.fail("qsub: Illegal attribute or resource value Resource_List.walltime", 166)
    return resources


def cpus_and_lines(resources):
    if "nodes" in resources:
        nodes, per_node = re.fullmatch(r"(\d+):ppn=(\d+)(?::gpus=\d+)?", resources["nodes"]).groups()
        return (int(nodes) * int(per_node),) * 2
    if TORQUE or "select" not in resources:  # Torque accepts `select` and gives one slot
        return 1, 1
    chunk = re.fullmatch(CHUNK, resources["select"])
    if not chunk:
        core.fail("qsub: Illegal attribute or resource value select", 166)
    return int(chunk[1]) * int(chunk[2]), int(chunk[1]) * int(chunk[3] or 1)


def qsub():
    *flags, path = arguments
    assert flags == ([] if TORQUE else ["-f"]), "OpenPBS would leave a daemon, and Torque tolerate faults"
    script = Path(path).read_text()
    words = [word for line in core.directives(script, "#PBS") for word in shlex.split(line)]
    try:
        pairs, rest = getopt.getopt(words, "N:S:o:j:q:A:l:h" + "n" * TORQUE)
    except getopt.GetoptError as error:
        core.fail(f"qsub: invalid option -- '{error.opt}'", 2)
    options = dict(pairs)
    if rest or not re.fullmatch(r"[\w.+-]+", options.get("-N", "job")):
        core.fail("qsub: illegal -N value", 2)
    if options.get("-q", "workq") != "workq":
        if TORQUE:
            core.fail("qsub: submit error (Unknown queue MSG=requested queue not found)", 172)
        core.fail("qsub: Unknown queue", 170)
    resources = read_resources(value for option, value in pairs if option == "-l")
    cpus, lines = cpus_and_lines(resources)
    if TORQUE and cpus > CPUS:
        reason = "Job exceeds queue resource limits MSG=cannot locate feasible nodes"
        core.fail(f"qsub: submit error ({reason})", 190)
    number = core.next_number()
    nodefile = core.STATE / f"{number}.nodes"
    nodefile.write_text(f"{core.HOST}\n" * lines)
    own = (
        {"PBS_VERSION": "TORQUE-6.1.3", "PBS_NP": cpus}
        if TORQUE
        else {"NCPUS": cpus, "OMP_NUM_THREADS": cpus}
    )
    environment = {
        "PATH": "/bin:/usr/bin",
        "HOME": core.STATE,
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_JOBID": f"{number}.{SERVER}",
        "PBS_NODEFILE": nodefile,
        **own,
    }
    hours, minutes, seconds = map(int, resources["walltime"].split(":"))
    core.enqueue(
        number,
        script,
        waits="-h" in options or cpus > CPUS,
        held="-h" in options,
        cpus=cpus,
        environment={name: str(value) for name, value in environment.items()},
        directory=str(core.STATE),
        output=options["-o"],
        seconds=hours * 3600 + minutes * 60 + seconds,
        signals={"cancel": ["SIGTERM"], "walltime": ["SIGTERM"]},
    )
    print(f"{number}.{SERVER}")


def attributes(job):
    if job["state"] == "queued":
        never = (
            f"Can Never Run: Insufficient amount of resource: ncpus (R: {job['cpus']} A: {CPUS} T: {CPUS})"
        )
        return {"job_state": "H"} if job["held"] else {"job_state": "Q", "comment": never}
    if job["state"] == "running":
        return {"job_state": "R", "exec_host": f"{core.HOST}/0*{job['cpus']}"}
    found = {"job_state": "C" if TORQUE else "F"}
    if job["code"] is not None:
        code = {"exit": job["code"], "cancel": 271, "walltime": -11 if TORQUE else -29}[job["end"]]
        found["exit_status" if TORQUE else "Exit_status"] = code
    if not TORQUE:
        how = {"exit": "failed" if job["code"] else "finished", "cancel": "terminated"}
        ending = how.get(job["end"], "exceeded resource walltime")
        found["comment"] = f"Job run at Sat Jan 02 at 16:31 on ({core.HOST}:ncpus=1) and {ending}"
    return found


def qstat():
    pairs, ids = getopt.getopt(arguments, "fxF:")
    options = dict(pairs)
    if "-F" in options or "-f" not in options or (TORQUE and "-x" in options):
        core.fail("qstat: this stand-in prints only the long text form", 2)
    status = 0
    for job_id in ids:
        job = core.load(job_id.partition(".")[0])
        if not job:
            print(f"qstat: Unknown Job Id {'Error ' * TORQUE}{job_id}", file=sys.stderr)
            status = 153
        elif job["state"] == "ended" and not TORQUE and "-x" not in options:
            advice = "use -x or -H to obtain historical job information"
            print(f"qstat: {job_id} Job has finished, {advice}", file=sys.stderr)
            status = 35
        else:
            print(f"Job Id: {job_id}")
            for key, value in attributes(job).items():
                print("\n\t".join(re.findall(".{1,60}", f"    {key} = {value}")))  # broken in mid-word
            print()
    sys.exit(status)


def qdel():
    if len(arguments) > 1:  # several ids, one of them unknown, crashed the real server
        (core.STATE / "down").touch()
        return
    [job_id] = arguments
    job = core.load(job_id.partition(".")[0])
    if not job:
        core.fail(f"qdel: nonexistent job id: {job_id}" if TORQUE else f"qdel: Unknown Job Id {job_id}", 153)
    if job["state"] == "ended" and TORQUE:
        core.fail(
            f"qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE {job_id}", 170
        )
    if job["state"] == "ended":
        core.fail(f"qdel: Job has finished {job_id}", 35)
    core.cancel(job)


if arguments == ["--version"]:
    print("Version: 6.1.3\nCommit: 0" if TORQUE else "pbs_version = 23.06.06")
    sys.exit()
if "PBS_JOBID" not in os.environ:  # a job asks about its own hosts
    core.log_call(command, os.environ.get("PBS_DEFAULT", ""))
if core.is_down():
    refusal = f"Connection refused\n{command}: cannot connect to server head (errno=15010)"
    core.fail(refusal, 162 if command == "qsub" else 255)
{"qsub": qsub, "qstat": qstat, "qdel": qdel}[command]()
