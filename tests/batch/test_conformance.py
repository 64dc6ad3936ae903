"""What must hold on every execution system, seen through the command line."""

import json
import re
import signal

import pytest

from tests.batch.conftest import EVERY_SYSTEM


def test_success_and_failure_in_awkward_paths(scheduler):
    work = scheduler.directory / "a b'c\"d $HOME %j,x:y#z {{id}} \\ é"
    work.mkdir()
    (work / "list").write_text('echo "$PWD"; echo "$SOS_EXEC_TASK" >made\necho oops >&2; exit 99\n')
    options = {"cwd": work, "env": {"SOS_EXEC_HOME": work / "home"}}
    result = scheduler.sos(
        "run", "list", "-q", "it", "-c", scheduler.home / "config.yaml", status=1, **options
    )
    assert result.stdout == f"{work}\n"
    assert "oops" in result.stderr
    assert (work / "made").read_text() == "1\n"
    [run] = (work / "home" / "runs").iterdir()
    tasks = scheduler.status(run.name, **options)["tasks"]
    assert [(task["state"], task["exit_code"], task["attempts"]) for task in tasks] == [
        ("completed", 0, 1),
        ("failed", 99, 1),
    ]
    assert {task["system"] for task in tasks} == {"it"}
    assert len({task["job_id"] for task in tasks} - {None}) == 2


def test_kill_while_running_and_while_queued(scheduler):
    settings = json.loads((scheduler.home / "config.yaml").read_text())["systems"]
    table = {"touch": {"system": "held" if scheduler.can_hold else "it"}, "DEFAULT": {"system": "it"}}
    scheduler.configure({"dispatch": table}, **{**settings, "it": {**settings["it"], "max_jobs": 1}})
    scheduler.write(
        "list", "trap 'echo >>stopped; exit' INT TERM HUP USR2; echo >>began; sleep 300 & wait", "touch ran"
    )
    master = scheduler.start("run", "list", "-q", "auto")
    scheduler.wait_for_lines("began")
    scheduler.wait_for_states("running", "submitted" if scheduler.can_hold else "pending")
    ids = [task["job_id"] for task in scheduler.tasks().values() if task["job_id"]]
    assert sorted(scheduler.ask(ids).values()) == ["queued", "running"][not scheduler.can_hold :]

    scheduler.sos("kill", scheduler.run_id())
    assert master.wait(60) == 128 + signal.SIGTERM
    assert scheduler.states() == ["aborted", "aborted" if scheduler.can_hold else "pending"]
    scheduler.wait_for_lines("stopped")
    scheduler.wait_until_gone(ids)
    assert not (scheduler.directory / "ran").exists()


def test_steps_restart_after_their_walltime(scheduler):
    """`own` has a walltime, which its job enforces too. Only the scheduler ends `other`."""
    whole_minutes = scheduler.settings["type"] in ("slurm", "custom")  # and enforced up to 30 s late
    steps = {"own": ", resources: {walltime: 3s}", **({} if whole_minutes else {"other": ""})}
    body = "cmd: sleep 300, restart: echo again >>$(SPECROOT)/restarted"
    lines = (f"  {name}: {{{body}{extra}}}" for name, extra in steps.items())
    scheduler.write("study.yaml", "description: {name: slow}", "steps:", *lines)
    limits = ("--walltime", "3s", "--rlimit", "0")
    scheduler.sos("run", "study.yaml", "-q", "it", *limits, env={"STANDIN_MINUTE": 3})
    assert len(scheduler.lines("restarted")) >= len(steps)
    tasks = scheduler.tasks().values()
    assert [task["state"] for task in tasks] == ["completed"] * len(steps)
    assert sum(task["attempts"] for task in tasks) == len(scheduler.jobs()) >= 2 * len(steps)


def test_a_job_that_nobody_knows_is_unknown(scheduler):
    """Its submitter is told an id that the scheduler never gave."""
    run = scheduler.sos("submit", "--hold", "--", "true").stdout.strip()
    code = f"""
from sos_exec.runs.jobs.sent import SentJob, new_spool
from sos_exec.runs.jobs.stored import plan_submission
from sos_exec.runs.store import find_run
import os
run = find_run({run!r})
plan = plan_submission(run._replace(options=run.options._replace(queue="it")))
job = SentJob.create(run, new_spool(run, 1), plan.site, plan.job, {{}})
job.spool.write_json("receipt", {{"job_id": {scheduler.wrong_id!r}}})
os.utime(job.spool.file("receipt"), (0, 0))
"""
    scheduler.shell.python(code)
    # pbs-drmaa calls such a job failed.
    assert scheduler.status(run)["state"] == (
        "failed" if scheduler.settings["type"] == "pbs-drmaa" else "unknown"
    )
    scheduler.sos("kill", run)
    scheduler.sos("purge", run)
    assert not scheduler.jobs()


@pytest.mark.parametrize("scheduler", EVERY_SYSTEM[1:], indirect=True)
def test_an_unreachable_scheduler_is_not_a_finished_job(scheduler):
    run = scheduler.sos("submit", "-q", "held", "--", "touch", "ran").stdout.strip()
    env = scheduler.go_down()
    result = scheduler.sos("status", run, "--json", env=env)
    assert json.loads(result.stdout)["state"] == "submitted"
    assert "did not answer" in result.stderr
    assert "still running or queued" in scheduler.sos("purge", run, env=env, status=None).stderr

    refusal = scheduler.sos("submit", "-q", "it", "--", "true", env=env, status=None)
    assert refusal.returncode == (2 if scheduler.settings["type"] == "custom" else 3)
    assert refusal.stdout == ""
    assert re.search("(?i)connect|qmaster|LIM is down", refusal.stderr)
    assert len(list(scheduler.home.glob("runs/*"))) == 1
