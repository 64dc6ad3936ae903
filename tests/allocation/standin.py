"""Stand-ins for the commands that PBS, LSF and Flux offer inside a job.

They refuse what the real ones refuse and hide what those hide, as recorded from OpenPBS 23.06,
Torque 6.1 and Flux 0.88; blaunch and jsrun follow IBM's manuals. They reach the test hosts by
/usr/bin/ssh, which the product is denied. Usage: standin.py JOB_FILE COMMAND ARGUMENT...
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time

with open(sys.argv[1]) as file:
    JOB = json.load(file)
CORES = JOB["cores"]


def fail(message, status=1):
    print(message, file=sys.stderr)
    sys.exit(status)


def start(host, argv, environment, directory, **streams):
    words = ["env", "-i", "-C", directory, *(f"{name}={value}" for name, value in environment.items()), *argv]
    line = f"{shlex.join(words)}; exit $?"
    return subprocess.Popen(["/usr/bin/ssh", "-T", host, line], **streams)


def end_job(why):
    with open(JOB["killed"], "a") as file:
        print(why, file=file)


def pbsdsh(arguments):
    if "PBS_JOBID" not in os.environ:
        fail("pbsdsh: not executing under PBS")
    if arguments[:1] != ["-n"] or arguments[2:3] != ["--"]:
        fail("Usage: pbsdsh [-n node][-s][-v][-o] -- program [args...]")
    if "PBS_VERSION" in os.environ and os.environ.get("PBS_NODENUM", "0") != "0":
        fail("pbsdsh(): Event poll failed, error TM_ENOTCONNECTED")  # Torque's own then hangs
    lines = JOB["lines"]
    host = lines[int(arguments[1]) % len(lines)]
    environment = {name: value for name, value in os.environ.items() if name.startswith("PBS_")}
    environment |= {"PATH": "/bin:/usr/bin", "HOME": JOB["home"], "PBS_NODENUM": str(list(CORES).index(host))}
    if "NCPUS" in JOB["variables"]:
        environment |= dict.fromkeys(("NCPUS", "OMP_NUM_THREADS"), str(CORES[host]))
    with open(JOB["log"], "a") as log:
        task = start(
            host, arguments[3:], environment, JOB["home"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    if status := task.wait():
        print(f"pbsdsh: task 0x00000000 exit status {status}")


def qstat(arguments):
    job_id = JOB["variables"]["PBS_JOBID"]
    if arguments == ["-f", job_id]:
        print(f"Job Id: {job_id}\n    job_state = R")
    elif arguments == ["-f", "-F", "json", job_id] and "NCPUS" in JOB["variables"]:
        exec_host = "+".join(f"{host}/0*{count}" for host, count in CORES.items())
        print(json.dumps({"Jobs": {job_id: {"job_state": "R", "exec_host": exec_host}}}))
    else:
        fail("qstat: invalid option", 2)


def bjobs(arguments):
    if arguments != ["-l", JOB["variables"]["LSB_JOBID"]]:
        fail("bjobs: illegal option", 255)
    print(f"Job <{arguments[1]}>, Status <RUN>\n{time.strftime('%a %b %e %H:%M:%S')}: Started on 1 Host")


def blaunch(arguments):
    options = []
    while arguments[0] in ("-n", "-no-shell"):
        options.append(arguments.pop(0))
    host, *argv = arguments
    if host not in CORES:
        fail(f"blaunch: host {host} is not in the job's allocation", 255)
    argv = argv if "-no-shell" in options else ["sh", "-c", " ".join(argv)]
    status = start(host, argv, os.environ, os.getcwd(), stdin=subprocess.DEVNULL).wait()
    if status > 128:  # LSB_DJOB_RTASK_GONE_ACTION is sure to count only at submission
        end_job("a task died of a signal")
    sys.exit(status)


def start_ranks(hosts, argv):
    """With no wire-up: an MPI program sees each as rank 0 of 1."""
    ranks = [start(host, argv, os.environ, os.getcwd(), stdin=subprocess.DEVNULL) for host in hosts]
    sys.exit(max([rank.wait() for rank in ranks]))


def jsrun(arguments):
    if arguments[0] != "--erf_input":
        fail("jsrun: no cores are free")  # the agents hold them all, and the real one would wait
    with open(arguments[1]) as file:
        ranks = re.findall(r"(?m)^rank: (\d+) ?: \{ host: (\S+); cpu: .* \}$", file.read())
    if not ranks or any(int(rank) != place or host not in CORES for place, (rank, host) in enumerate(ranks)):
        fail("jsrun: the resource file skips a rank, or names a host that is not a compute node of the job")
    start_ranks([host for _, host in ranks], [word for word in arguments[2:] if word != "--smpiargs=off"])


def flux(arguments):
    if "FLUX_URI" not in os.environ:
        fail("flux: flux_open: No such file or directory")
    hosts = list(CORES)
    match arguments:
        case ["getattr", "security.owner"]:
            print(os.getuid())
        case ["kvs", "get", "resource.R"]:
            held = [
                {"rank": str(n), "children": {"core": f"0-{c - 1}"}} for n, c in enumerate(CORES.values())
            ]
            execution = {"R_lite": held, "expiration": JOB["end"], "nodelist": [",".join(hosts)]}
            print(json.dumps({"version": 1, "execution": execution}))
        case ["exec", "-r", rank, *argv] | ["exec", "-n", "-r", rank, *argv]:
            if not rank.isdigit() or int(rank) >= len(hosts):
                fail(f"flux-exec: One or more invalid --ranks specified: {rank}")
            stdin = subprocess.DEVNULL if arguments[1] == "-n" else None
            sys.exit(start(hosts[int(rank)], argv, os.environ, os.getcwd(), stdin=stdin).wait())
        case ["run", *argv]:
            options = {}
            while argv[0].startswith("-"):
                name, _, value = argv.pop(0).partition("=")
                options[name] = argv.pop(0) if name == "-o" else value
            if not options.keys() <= {"--ntasks", "--nodes", "--cores-per-task", "--requires", "-o"}:
                fail("flux run: error: unrecognized arguments", 2)
            allowed = options["--requires"].removeprefix("host:").split(",")
            ranks, nodes = int(options["--ntasks"]), int(options.get("--nodes", 0))
            room = [host for host in allowed for _ in range(-(-ranks // nodes) if nodes else CORES[host])]
            if len(room) < ranks or any(room.count(host) > CORES[host] for host in allowed):
                fail("job.exception type=alloc severity=0 unsatisfiable request")
            start_ranks(room[:ranks], argv)
        case _:
            fail(f"flux: `{arguments[0]}' is not a flux command.")


{tool.__name__: tool for tool in (pbsdsh, qstat, bjobs, blaunch, jsrun, flux)}[sys.argv[2]](sys.argv[3:])
