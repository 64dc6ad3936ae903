"""What only real Slurm and Grid Engine can show."""

import re
import time

import pytest

from tests.batch.schedulers import Scheduler
from tests.support.processes import wait_until
from tests.support.shell import ROOT


def test_one_study_runs_on_slurm_on_sge_through_drmaa_and_locally(slurm):
    table = {
        "sim*": {"system": "big", "queue": "main"},
        "blast": {"system": "cell"},
        "DEFAULT": {"system": "here"},
    }
    cell = {"type": "sge-drmaa", "library": "/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0"}
    cell |= {"root": "/var/lib/gridengine", "cell": "default"}
    slurm.configure({"dispatch": table}, big={"type": "slurm"}, cell=cell, here={"type": "local"})
    where = "echo ${SLURM_JOB_ID:+slurm}${JOB_ID:+sge}- >where"
    slurm.write(
        "study.yaml",
        "description: {name: mixed}",
        "global.parameters: {N: {values: [1, 2], label: N.%%}}",
        "steps:",
        f"  simulate: {{cmd: '{where} # $(N)'}}",
        f"  blast: {{depends: [simulate], cmd: '{where}'}}",
        f"  sim-own: {{resources: {{adapter: local}}, cmd: '{where}'}}",
        "  gather: {depends: [blast_*, sim-own], cmd: 'cat ../*/where ../*/*/where >all', post: touch end}",
    )
    unset = dict.fromkeys(("SGE_ROOT", "SGE_CELL", "DRMAA_LIBRARY_PATH", "GLIBC_TUNABLES"))
    slurm.shell.run(
        ["env", *(f"-u{name}" for name in unset), "sos-exec", "run", "study.yaml", "-q", "auto", "-o", "out"]
    )
    assert slurm.lines("out/gather/all") == ["-", "sge-", "sge-", "slurm-", "slurm-"]
    assert (slurm.directory / "out/gather/end").exists()
    systems = {name.partition("_")[0]: task["system"] for name, task in slurm.tasks().items()}
    assert systems == {"simulate": "big", "blast": "cell", "sim-own": None, "gather": "here"}


def test_a_maestro_study_submits_as_it_does_there(slurm, mpi_hello):
    slurm.write(
        "study.yaml",
        "description: {name: maestro, description: d}",
        "batch: {type: slurm, host: any, bank: lab, queue: main}",
        "study:",
        "  - name: mpi",
        '    description: say "hello" $(everywhere)',
        f"    run: {{cmd: '$(LAUNCHER) {mpi_hello}', nodes: 2, procs: 4, walltime: '00:05:00'}}",
        "  - name: count",
        "    description: d",
        "    run: {cmd: 'cat $(mpi.workspace)/mpi.out >all; test -z $SLURM_JOB_ID', depends: [mpi]}",
    )
    slurm.sos("run", "study.yaml", "-o", "out")
    ranks = [re.match(r"rank \d of 4 on (\w+)", line)[1] for line in slurm.lines("out/count/all")]
    assert (len(ranks), len(set(ranks))) == (4, 2)
    job = slurm.tasks()["mpi"]["job_id"]
    shown = slurm.shell.run(["scontrol", "show", "job", job]).stdout
    for field in ("JobName=mpi", "Account=lab", "TimeLimit=00:05:00", "NumNodes=2", "Comment=say hello"):
        assert field in shown
    assert f"mpi,{job},mpi,FINISHED" in (slurm.directory / "out/status.csv").read_text()


def test_a_submitted_list_fills_its_job(slurm):
    meet = "touch at.$SOS_EXEC_TASK; until [ $(ls at.* | wc -l) = 4 ]; do sleep 0.05; done; hostname >>hosts"
    slurm.write("list", *[meet] * 4)
    run = slurm.sos(
        "submit", "list", "-q", "slurm:main", "--nodes", "2", "--cores-per-node", "2"
    ).stdout.strip()
    slurm.sos("wait", run)
    assert len(set(slurm.lines("hosts"))) == 2


def test_a_requeued_job_is_waited_for_and_not_replaced(slurm):
    slurm.write("list", "mkdir first && echo >>began && sleep 300; echo done")
    master = slurm.start("run", "list", "-q", "it")
    slurm.wait_for_lines("began")
    slurm.wait_for_states("running")
    job = slurm.tasks()["1"]["job_id"]
    slurm.shell.run(["scontrol", "requeue", job])
    wait_until(lambda: slurm.ask([job]) == {job: "queued"})
    # Slurm refuses to start a job again in the second in which it revoked its credential.
    stopped = wait_until(lambda: list(slurm.jobs()[0].glob("exit")))[0].stat().st_mtime
    wait_until(lambda: time.time() > stopped + 3)
    slurm.shell.run(["scontrol", "update", f"JobId={job}", "StartTime=now"])
    assert master.communicate(timeout=120)[0] == "done\n"
    assert len(slurm.jobs()) == 1


def test_slurm_says_why_a_job_cannot_start(slurm):
    slurm.write("list", "true")
    assert "Invalid partition name" in slurm.sos("run", "list", "-q", "it:nope", status=2).stderr
    too_wide = slurm.sos("run", "list", "-q", "it", "--nodes", "9", status=1).stderr
    assert re.search("cancelled: Partition(Config|NodeLimit)", too_wide)  # Slurm says one, then the other


def test_a_home_that_the_jobs_host_lacks_is_named(slurm):
    slurm.configure(it={**slurm.settings, "options": ["--nodelist=node2"]})
    local = {"SOS_EXEC_HOME": f"/run/scratch/{slurm.home.name}"}
    options = ("-q", "it", "-c", slurm.home / "config.yaml")
    result = slurm.sos("run", slurm.write("list", "true"), *options, env=local, status=1)
    assert "check that this is shared there: /run/scratch/" in result.stderr


def test_grid_engine_says_why_a_job_cannot_start(slurm):
    slurm.configure(it={"type": "sge", "poll": "0.3s", "options": ["-i /missing/input"]})
    slurm.write("list", "true")
    assert "no suitable queues" in slurm.sos("run", "list", "-q", "it", "--cores", "9", status=2).stderr
    assert "/missing/input" in slurm.sos("run", "list", "-q", "it", status=1).stderr


def test_the_example_plugins_work(slurm):
    plugins = ROOT / "examples" / "plugins"
    slurm.write("list", "echo $(hostname) ${SLURM_JOB_ID:+slurm}")
    run = ("run", "list", "-q", "auto", "-c", plugins / "config.yaml")
    assert slurm.sos(*run, env={"PYTHONPATH": plugins}).stdout == "node2\n"
    assert slurm.sos(*run, "--cores", "2", env={"PYTHONPATH": plugins}).stdout.endswith(" slurm\n")


def test_plugins_are_found_by_entry_point(slurm):
    """As `pip install examples/plugins` would leave them."""
    plugins, installed = ROOT / "examples" / "plugins", slurm.directory / "site" / "lab_plugins-1.0.dist-info"
    installed.mkdir(parents=True)
    offered = (plugins / "pyproject.toml").read_text().split("[project.entry-points.", 1)[1]
    (installed / "entry_points.txt").write_text(
        "[" + offered.replace("project.entry-points.", "").replace('"', "")
    )
    (installed / "METADATA").write_text("Name: lab-plugins\nVersion: 1.0\n")
    choices = {"dispatcher": "by-size", "dispatch": {"DEFAULT": {"system": "desk"}}}
    slurm.configure(choices, desk={"type": "workstation", "host": "node3"})
    variables = {"PYTHONPATH": f"{plugins}:{installed.parent}"}
    assert slurm.sos("run", slurm.write("list", "hostname"), "-q", "auto", env=variables).stdout == "node3\n"


@pytest.mark.parametrize("system", ["slurm", "sge", "sge-drmaa"])
def test_a_task_gets_the_cores_and_memory_that_it_asks_for(slurm, system):
    slurm.write("list", "echo $SOS_EXEC_CORES ${NSLOTS-$SLURM_CPUS_ON_NODE}")
    assert slurm.sos("run", "list", "-q", system, "--cores", "3", "--mem", "300M").stdout == "3 3\n"


def test_a_job_whose_host_crashes_runs_again_uncharged(start_cluster, home):
    cluster = start_cluster(2, "--slurm")
    settings = {"type": "slurm", "options": ["--no-requeue"], "poll": "1s"}
    slurm = Scheduler(cluster.head, home, settings)
    cluster.head.run("scontrol update NodeName=node1 State=DRAIN Reason=test")
    slurm.write("list", "mkdir first && echo >>began && sleep 300; echo done")
    master = slurm.start("run", "list", "-q", "it", env={"SOS_EXEC_FENCE": 2})
    slurm.wait_for_lines("began")
    cluster.crash("node2")
    cluster.head.run("scontrol update NodeName=node2 State=DOWN Reason=test")  # sooner than Slurm would
    cluster.head.run("scontrol update NodeName=node1 State=RESUME")
    stdout, stderr = master.communicate(timeout=200)
    assert (master.returncode, stdout, len(slurm.jobs())) == (0, "done\n", 2)
    assert "NODE_FAIL" in stderr
