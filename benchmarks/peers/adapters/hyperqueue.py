"""HyperQueue's Python LocalCluster (the wheel has no `hq` command): one worker with two cores.

No Python workloads: Job.function() starts an interpreter per task and returns no value.
"""

from . import CHAIN, SWEEP, WORKERS, script

VENV = PACKAGE = "hyperqueue"


def command(workload):
    return [script(VENV, "python"), "-c", f"import adapters.hyperqueue as a; a.run({workload!r})"]


def commands(variant):
    return command("commands")


def sweep():
    return command("sweep")


def chain():
    return command("chain")


def run(workload):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    job = Job()

    def step(folder, text, deps=()):
        return job.program(["bash", "-c", text], cwd=folder, deps=deps)

    if workload == "commands":
        with open("commands.txt") as lines:
            for line in lines:
                job.program(line.split())
    elif workload == "sweep":
        setup = step("setup", "echo seed > seed.txt")
        runs = [
            step(f"run/{i}", f"cat ../../setup/seed.txt > value.txt; echo {i} >> value.txt", [setup])
            for i in range(SWEEP)
        ]
        step("gather", "cat ../run/*/value.txt > all.txt", runs)
    else:
        last = step("s0", "echo 0 > link.txt")
        for i in range(1, CHAIN):
            last = step(f"s{i}", f"cat ../s{i - 1}/link.txt > link.txt; echo {i} >> link.txt", [last])
    with LocalCluster(worker_config=WorkerConfig(cores=WORKERS)) as cluster:
        client = cluster.client()
        client.wait_for_jobs([client.submit(job)])
