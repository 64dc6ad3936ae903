"""`run -q`: limits, trunks, retries, refusals and the questions put to the scheduler."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from sos_exec.systems.batch.system import JobStatus, System
from tests.batch.schedulers import write_script
from tests.support.processes import wait_until
from tests.support.shell import ROOT

ONE_AT_A_TIME = "mkdir busy && sleep 0.2 && rmdir busy"


def calls(scheduler, command):
    return [line for line in scheduler.lines("queue/calls") if line.split()[0] == command]


@pytest.mark.parametrize(("settings", "options"), [({"max_jobs": 1}, []), ({}, ["--throttle", "1"])])
def test_no_more_jobs_are_out_than_allowed(pbs, settings, options):
    pbs.configure(it={**pbs.settings, **settings})
    pbs.sos("run", pbs.write("list", *[ONE_AT_A_TIME] * 3), "-q", "it", *options)
    assert len(calls(pbs, "qsub")) == 3


def test_a_trunk_is_sized_to_fit_and_its_tasks_stay_apart(pbs):
    pbs.write("list", *(f"echo {number}; test {number} != 4" for number in range(1, 11)))
    sizes = [
        "--trunk-size",
        "8",
        "--cores-per-node",
        "4",
        "--cores",
        "2",
        "--mem",
        "100MiB",
        "--timeout",
        "10m",
    ]
    result = pbs.sos("run", "list", "-q", "it", "--keep-order", *sizes, status=1)
    assert result.stdout.split() == [str(number) for number in range(1, 11)]
    assert pbs.states() == ["completed"] * 3 + ["failed"] + ["completed"] * 6
    full, rest = ((job / "job.sh").read_text() for job in pbs.jobs())
    assert "select=1:ncpus=4:mpiprocs=4:mem=200mb" in full
    assert "walltime=00:41:00" in full  # four rounds of two
    assert "walltime=00:11:00" in rest
    assert not [path for job in pbs.jobs() for path in job.glob("stdout.*")]


def test_the_rest_of_a_trunk_that_ran_out_of_time_goes_out_again(pbs):
    pbs.write("list", "echo a", "mkdir once && sleep 300; echo b", "echo c")
    result = pbs.sos("run", "list", "-q", "it", "--trunk-size", "3", "--walltime", "5s")
    assert sorted(result.stdout.split()) == ["a", "b", "c"]
    assert len(pbs.jobs()) >= 2


def test_each_retry_is_a_job(pbs):
    pbs.write("list", 'echo "try $SOS_EXEC_ATTEMPT"; test "$SOS_EXEC_ATTEMPT" = 3')
    assert pbs.sos("run", "list", "-q", "it", "--retries", "5").stdout == "try 3\n"
    assert (pbs.tasks()["1"]["attempts"], len(pbs.jobs())) == (3, 3)


class Recorder(System):
    """Keeps every job in its queue, and notes how many each question is about."""

    max_jobs = 5000

    def submit(self, job, script, options):
        return script.split("/")[-2]

    def status(self, ids):
        with open("questions", "a") as questions:
            print(len(ids), file=questions)
        return dict.fromkeys(ids, JobStatus("queued"))


def test_one_question_covers_5000_jobs(pbs):
    pbs.configure(it={"type": f"{__name__}:Recorder"})
    pbs.write("list", *["true"] * 5000)
    variables = {"PYTHONPATH": f"{ROOT}:{Path(__file__).parent}"}
    began = time.monotonic()
    master = pbs.start("run", "list", "-q", "it", env=variables)
    wait_until(lambda: list(pbs.home.glob("runs/*/jobs/5000/receipt")), timeout=300)
    master.terminate()
    master.wait()
    seconds = time.monotonic() - began
    assert len(pbs.lines("questions")) <= 5 + seconds / 30  # after 1, 2, 4, 8 and 16 s, then every 30 s
    pbs.write("questions")
    assert pbs.status(env=variables)["counts"]["submitted"] >= 4999
    assert pbs.lines("questions") == ["5000"]


def test_5000_tasks_in_trunks_need_few_jobs_and_questions(pbs):
    pbs.configure(it={**pbs.settings, "poll": "30s"})
    pbs.write("list", *(f"echo {number}" for number in range(5000)))
    began = time.monotonic()
    result = pbs.sos("run", "list", "-q", "it", "--trunk-size", "1000", "--keep-order", timeout=300)
    assert result.stdout.split() == [str(number) for number in range(5000)]
    assert len(calls(pbs, "qsub")) == 5
    assert len(calls(pbs, "qstat")) <= 2 * (
        5 + (time.monotonic() - began) / 30
    )  # finished jobs take a second call


def test_a_refusal_shows_the_schedulers_words_once(pbs):
    result = pbs.sos("run", pbs.write("list", *["true"] * 20), "-q", "it:nope", status=2)
    assert result.stderr.count("qsub: Unknown queue") == 1
    assert len(calls(pbs, "qsub")) == 1
    assert not list(pbs.home.glob("runs/*"))


def test_a_refusal_by_one_system_fails_only_its_tasks(pbs):
    table = {"touch": {"system": "it", "queue": "nope"}, "DEFAULT": {"system": "none"}}
    pbs.configure({"dispatch": table}, it=pbs.settings)
    result = pbs.sos(
        "run", pbs.write("list", "echo here", *["A=1 /bin/touch x"] * 20), "-q", "auto", status=1
    )
    assert result.stdout == "here\n"
    assert "qsub: Unknown queue" in result.stderr
    assert pbs.states() == ["completed"] + ["failed"] * 20
    assert len(calls(pbs, "qsub")) == 3


def test_a_job_that_can_never_run_says_why(pbs):
    result = pbs.sos("run", pbs.write("list", "true"), "-q", "it", "--cores", "32", status=1)
    assert "Can Never Run: Insufficient amount of resource: ncpus (R: 32 A: 24 T: 24)" in result.stderr
    pbs.wait_until_gone([pbs.tasks()["1"]["job_id"]])


def test_a_job_that_dies_before_its_task_shows_its_log(pbs):
    pbs.configure(it={**pbs.settings, "prolog": "echo no such module >&2; false\necho carried on"})
    result = pbs.sos("run", pbs.write("list", "touch ran"), "-q", "it", status=1)
    assert "no such module" in result.stderr
    assert "carried on" not in result.stderr
    assert not (pbs.directory / "ran").exists()


def test_a_job_gets_the_prolog_and_the_recorded_variables_only(pbs):
    pbs.configure(it={**pbs.settings, "prolog": "export FROM_PROLOG=yes"})
    pbs.write("list", 'echo "$FROM_PROLOG/$NAMED/${SECRET-unset}"')
    variables = {"NAMED": "a'b\n#PBS -h", "SECRET": "hunter2"}
    result = pbs.sos("run", "list", "-q", "it", "--env", "NAMED", env=variables)
    assert result.stdout == "yes/a'b\n#PBS -h/unset\n"
    assert not [path for path in pbs.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_run_outlasts_an_outage_of_the_scheduler(pbs):
    pbs.configure(it={**pbs.settings, "max_jobs": 1})
    pbs.write("list", "echo >>began; until [ -e go ]; do sleep 0.05; done; echo one", "echo two")
    master = pbs.start("run", "list", "-q", "it")
    pbs.wait_for_lines("began")
    pbs.go_down()
    asked = len(calls(pbs, "qstat"))
    wait_until(lambda: len(calls(pbs, "qstat")) > asked + 2)
    pbs.wait_for_states("running", "pending")
    pbs.write("go")
    wait_until(lambda: len(calls(pbs, "qsub")) >= 3)
    assert pbs.states() == ["completed", "pending"]
    (pbs.directory / "queue" / "down").unlink()
    stdout, stderr = master.communicate(timeout=60)
    assert (master.returncode, stdout) == (0, "one\ntwo\n")
    assert stderr.count("does not answer") == 1


def test_a_job_that_exited_long_ago_is_over_though_the_scheduler_is_silent(pbs):
    pbs.configure(it={**pbs.settings, "prolog": f"touch {pbs.directory}/queue/down; echo broken; false"})
    master = pbs.start("run", pbs.write("list", "true"), "-q", "it")
    [record] = wait_until(lambda: list(pbs.home.glob("runs/*/jobs/1/exit")))
    asked = len(calls(pbs, "qstat"))
    wait_until(lambda: len(calls(pbs, "qstat")) > asked + 2)
    assert master.poll() is None
    os.utime(record, (1, 1))
    assert "broken" in master.communicate(timeout=60)[1]
    assert (master.returncode, pbs.states()) == (1, ["failed"])


def test_pbs_drmaa_is_refused_where_it_could_not_follow_its_jobs(open_scheduler):
    pbs = open_scheduler("pbs-drmaa")
    result = pbs.sos("submit", "-q", "it", "--", "true", env={"STANDIN_NO_HISTORY": 1}, status=2)
    assert "job_history_enable" in result.stderr
    assert not calls(pbs, "qsub")


def test_a_refusal_by_a_slow_lsf_master_is_no_outage(open_scheduler):
    lsf = open_scheduler("openlava")
    said = "batch system daemon not responding ... still trying\nToo many processors requested."
    write_script(lsf.directory / "queue" / "bin" / "bsub", f"echo '{said}' >&2; exit 255")
    assert "Too many processors" in lsf.sos("submit", "-q", "it", "--", "true", status=2).stderr


def test_a_job_over_the_sites_limit_is_offered_again(pbs):
    qsub = pbs.directory / "queue" / "bin" / "qsub"
    qsub.rename(qsub.with_name("real"))
    refusal = 'echo "qsub: would exceed queue workq\'s per-user limit" >&2; exit 38'
    write_script(qsub, f'if mkdir {pbs.directory}/refused 2>/dev/null; then {refusal}; fi; exec real "$@"')
    result = pbs.sos("run", pbs.write("list", "echo done"), "-q", "it")
    assert result.stdout == "done\n"
    assert "per-user limit" in result.stderr


def test_a_job_cancelled_by_someone_else_is_aborted(pbs):
    master = pbs.start("run", pbs.write("list", "echo >>began; sleep 300"), "-q", "it", "--retries", "2")
    pbs.wait_for_lines("began")
    pbs.wait_for_states("running")
    pbs.shell.run(["qdel", pbs.tasks()["1"]["job_id"]])
    assert "was stopped from outside" in master.communicate(timeout=60)[1]
    assert (master.returncode, pbs.states(), len(pbs.jobs())) == (1, ["aborted"], 1)


@pytest.mark.parametrize(
    ("scheduler", "cancel"),
    [
        ("openpbs", "qdel"),
        ("torque", "qdel"),
        ("lsf", "bkill"),
        ("flux", "flux cancel"),
        pytest.param("slurm", "scancel", marks=pytest.mark.cluster),
    ],
    indirect=["scheduler"],
)
def test_a_queued_job_that_someone_cancels_is_not_sent_again(scheduler, cancel):
    master = scheduler.start("run", scheduler.write("list", "true"), "-q", "held", "--retries", "2")
    scheduler.wait_for_states("submitted")
    scheduler.shell.run([*cancel.split(), scheduler.tasks()["1"]["job_id"]])
    assert "was stopped from outside" in master.communicate(timeout=60)[1]
    assert (master.returncode, scheduler.states(), len(scheduler.jobs())) == (1, ["aborted"], 1)


def test_a_job_that_vanishes_from_the_queue_is_unknown(pbs):
    master = pbs.start("run", pbs.write("list", "true"), "-q", "held")
    pbs.wait_for_states("submitted")
    (pbs.directory / "queue" / "101.json").unlink()
    assert "the scheduler does not know it" in master.communicate(timeout=60)[1]
    assert (master.returncode, pbs.states()) == (1, ["unknown"])


def test_two_systems_of_one_type_keep_their_own_settings(open_scheduler):
    pbs = open_scheduler("pbs-drmaa")
    table = {"true": {"system": "a"}, "echo": {"system": "b"}}
    pbs.configure(
        {"dispatch": table}, a={**pbs.settings, "server": "east"}, b={**pbs.settings, "server": "west"}
    )
    pbs.sos("run", pbs.write("list", "true", "echo", "true"), "-q", "auto")
    assert sorted(calls(pbs, "qsub")) == ["qsub east", "qsub east", "qsub west"]


def test_submit_dry_prints_the_script_and_contacts_nothing(pbs):
    sizes = ["--nodes", "5", "--cores-per-node", "5", "--walltime", "4h"]
    script = pbs.sos("submit", pbs.write("list", "true"), "-q", "torque:long", "--dry", *sizes).stdout
    assert {"#PBS -q long", "#PBS -l nodes=5:ppn=5", "#PBS -l walltime=04:00:00"} <= set(script.splitlines())
    assert re.search(r"-m sos_exec execute \w+$", script)
    assert not pbs.lines("queue/calls")
    assert not list(pbs.home.glob("runs/*"))


def test_status_says_why_a_submitted_run_waits_or_never_began(pbs):
    waiting = pbs.sos("submit", "-q", "it", "--cores-per-node", "32", "--", "true").stdout.strip()
    assert "Can Never Run" in pbs.sos("status", waiting).stdout
    pbs.configure(it={**pbs.settings, "python": "/no/python"})
    broken = pbs.sos("submit", "-q", "it", "--", "true").stdout.strip()
    assert pbs.sos("wait", broken, status=None).returncode == 127
    assert "/no/python: No such file" in pbs.sos("status", broken).stdout
    assert json.loads(pbs.sos("status", broken, "--json").stdout)["state"] == "failed"


@pytest.mark.parametrize(
    ("sizes", "select"),
    [
        ([], "2:ncpus=32:mpiprocs=32:mem=1024mb:ngpus=1"),
        (["--nodes", "8"], "8:ncpus=8:mpiprocs=8:mem=1024mb:ngpus=1"),
        (["--cores-per-node", "16"], "4:ncpus=16:mpiprocs=16:mem=1024mb:ngpus=1"),
    ],
)
def test_a_submitted_study_gets_room_for_each_of_its_steps(pbs, sizes, select):
    pbs.write(
        "study.yaml",
        "description: {name: s}",
        "batch: {type: pbs, bank: lab, queue: long}",
        "steps:",
        "  wide: {cmd: $(LAUNCHER) a, resources: {tasks: 64}}",
        "  pair: {cmd: $(LAUNCHER) b, resources: {tasks: 2, nodes: 2}}",
        "  gpu: {cmd: c, resources: {gpus: 1, mem: 1GiB}}",
    )
    script = pbs.sos("submit", "study.yaml", "-q", "it", "--dry", *sizes).stdout.splitlines()
    assert {f"#PBS -l select={select}", "#PBS -A lab", "#PBS -q long"} <= set(script)
    small = pbs.sos("submit", "study.yaml", "-q", "it", "--dry", "--nodes", "1", status=2)
    assert "raise --nodes" in small.stderr


def test_maestros_flux_keys_reach_the_header(open_scheduler):
    flux = open_scheduler("flux")
    flux.write(
        "study.yaml",
        "description: {name: s, description: d}",
        "batch: {type: flux, allocation_args: {setattr: {user.note: a b}, exclusive: }}",
        "study: [{name: a, description: d, run: {cmd: echo, procs: 1, priority: Low}}]",
    )
    flux.sos("run", "study.yaml", "--dry", "-o", "out")
    header = set(flux.lines("out/a/a.flux.sh"))
    assert {"#flux: --urgency=9", "#flux: --setattr='user.note=a b'", "#flux: --exclusive"} <= header
