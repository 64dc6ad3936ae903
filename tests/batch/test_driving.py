"""`run -q`: limits, trunks, retries, refusals and the questions put to the scheduler."""

import json
import re

import pytest

from tests.batch.schedulers import write_script
from tests.support.processes import wait_until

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


def test_questions_to_the_scheduler_do_not_grow_with_5000_tasks(pbs):
    """With 50 jobs in the queue, a round of questions is still one call."""
    pbs.configure(it={**pbs.settings, "poll": "30s", "options": ["-h"]})
    pbs.write("list", *(f"echo {number}" for number in range(5000)))
    master = pbs.start("run", "list", "-q", "it", "--trunk-size", "100")
    wait_until(lambda: len(calls(pbs, "qsub")) == 50 and calls(pbs, "qstat"), timeout=120)
    pbs.wait_for_states(*["submitted"] * 5000)
    master.terminate()
    master.wait()
    assert len(calls(pbs, "qstat")) <= 8  # after 1, 3, 7, 15, 31, 61, ... seconds
    before = len(calls(pbs, "qstat"))
    assert pbs.states() == ["submitted"] * 5000
    assert len(calls(pbs, "qstat")) == before + 1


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
