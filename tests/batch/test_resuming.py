"""Jobs outlive their master, and `resume` adopts them."""

import os
import signal

import psutil
import pytest

from tests.batch.schedulers import write_script
from tests.support.processes import wait_until

WAIT_FOR_GO = "until [ -e {0}/go ]; do sleep 0.05; done"


def gated(pbs, word):
    return f"echo {word} >>{pbs.directory}/began; {WAIT_FOR_GO.format(pbs.directory)}; echo {word}"


def submissions(pbs):
    return sum(line.startswith("qsub") for line in pbs.lines("queue/calls"))


def crash(master):
    os.killpg(master.pid, signal.SIGKILL)
    master.wait()


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGKILL])
def test_jobs_survive_a_logout_or_a_crash_and_are_adopted(pbs, stop):
    master = pbs.start("run", pbs.write("list", gated(pbs, "a"), gated(pbs, "b")), "-q", "it")
    pbs.wait_for_states("running", "running")
    os.killpg(master.pid, stop)
    master.wait()
    assert pbs.states() == ["running", "running"]
    pbs.sos("purge", pbs.run_id(), status=2)

    resumed = pbs.start("resume", pbs.run_id())
    wait_until(lambda: pbs.status()["state"] == "running")
    pbs.write("go")
    assert sorted(resumed.communicate(timeout=60)[0].split()) == ["a", "b"]
    assert (resumed.returncode, submissions(pbs), sorted(pbs.lines("began"))) == (0, 2, ["a", "b"])
    assert [task["attempts"] for task in pbs.tasks().values()] == [1, 1]


def test_results_that_came_with_no_master_count_and_failures_are_repeated(pbs):
    pbs.write("list", gated(pbs, "a"), f"{gated(pbs, 'b')}; test -e mended")
    master = pbs.start("run", "list", "-q", "it")
    pbs.wait_for_states("running", "running")
    crash(master)
    pbs.write("go")
    pbs.wait_for_states("completed", "failed")
    assert pbs.sos("logs", pbs.run_id(), "1").stdout == "a\n"
    pbs.write("mended")
    assert pbs.sos("resume", pbs.run_id(), "--keep-order").stdout == "a\nb\n"
    assert sorted(pbs.lines("began")) == ["a", "b", "b"]


@pytest.mark.parametrize("everything", [False, True])
def test_a_crash_in_the_middle_of_a_submission_runs_nothing_twice(pbs, everything):
    """qsub has queued the job and not yet answered. With `everything`, nobody is left to hear the id."""
    qsub = pbs.directory / "queue" / "bin" / "qsub"
    qsub.rename(qsub.with_name("real"))
    pause = f"echo $$ >>{pbs.directory}/paused; {WAIT_FOR_GO.format(pbs.directory)}"
    write_script(qsub, f'id=$(real "$@"); {pause}; echo "$id"')
    pbs.configure(it={**pbs.settings, "prolog": WAIT_FOR_GO.format(pbs.directory)})
    master = pbs.start("run", pbs.write("list", "echo once >>ran"), "-q", "it")
    pbs.wait_for_lines("paused")
    wait_until(lambda: (pbs.jobs()[0] / "job.log").exists())
    crash(master)
    if everything:
        os.killpg(psutil.Process(int(pbs.lines("paused")[0])).ppid(), signal.SIGKILL)
    resumed = pbs.start("resume", pbs.run_id())
    wait_until(lambda: pbs.status()["state"] == "running" and pbs.states() == ["submitted"])
    pbs.write("go")
    assert resumed.wait(60) == 0
    assert (pbs.lines("ran"), submissions(pbs)) == (["once"], 1)


def test_a_job_whose_id_was_lost_is_withdrawn_and_does_nothing(pbs):
    master = pbs.start("run", pbs.write("list", "echo once >>ran"), "-q", "held")
    pbs.wait_for_states("submitted")
    crash(master)
    [lost] = pbs.jobs()
    (lost / "receipt").unlink()
    pbs.sos("resume", pbs.run_id(), "-q", "it")
    pbs.shell.run(["bash", lost / "job.sh"])
    assert pbs.lines("ran") == ["once"]
    assert not (lost / "job.log").exists()


def test_ctrl_c_cancels_the_jobs_and_resume_sends_new_ones(pbs):
    master = pbs.start("run", pbs.write("list", gated(pbs, "a")), "-q", "it")
    pbs.wait_for_states("running")
    job = pbs.tasks()["1"]["job_id"]
    os.killpg(master.pid, signal.SIGINT)
    assert master.wait(60) == 130
    pbs.wait_until_gone([job])
    assert pbs.states() == ["aborted"]
    pbs.write("go")
    assert pbs.sos("resume", pbs.run_id()).stdout == "a\n"


def test_kill_cancels_the_jobs_of_a_dead_master(pbs):
    master = pbs.start("run", pbs.write("list", "true", "true"), "-q", "held")
    pbs.wait_for_states("submitted", "submitted")
    crash(master)
    pbs.sos("kill", pbs.run_id())
    assert pbs.states() == ["aborted", "aborted"]
    pbs.wait_until_gone([task["job_id"] for task in pbs.tasks().values()])


def test_a_detached_run_carries_on_submitting(pbs):
    pbs.configure(it={**pbs.settings, "max_jobs": 1})
    login = pbs.start("run", pbs.write("list", gated(pbs, "a"), gated(pbs, "b")), "-q", "it", "--detach")
    run = login.communicate(timeout=60)[0].strip()
    pbs.write("go")
    pbs.sos("wait", run)
    assert pbs.lines("began") == ["a", "b"]


def test_the_job_of_an_edited_line_is_replaced(pbs):
    pbs.configure(it={**pbs.settings, "max_jobs": 1})
    master = pbs.start("run", pbs.write("list", gated(pbs, "old")), "-q", "it")
    pbs.wait_for_states("running")
    crash(master)
    pbs.write("list", "echo new")
    assert pbs.sos("resume", pbs.run_id()).stdout == "new\n"


def study(pbs, first, second):
    return pbs.write(
        "study.yaml",
        "description: {name: s}",
        "steps:",
        f"  first: {{cmd: '{first}'}}",
        f"  second: {{depends: [first], cmd: '{second}', restart: 'echo restart >>{pbs.directory}/began'}}",
    )


def test_a_running_step_is_adopted_and_not_restarted(pbs):
    master = pbs.start("run", study(pbs, "true", gated(pbs, "second")), "-q", "it")
    pbs.wait_for_states("completed", "running")
    crash(master)
    resumed = pbs.start("resume", pbs.run_id())
    wait_until(lambda: pbs.status()["state"] == "running")
    pbs.write("go")
    assert resumed.wait(60) == 0
    assert (pbs.lines("began"), submissions(pbs)) == (["second"], 2)


def test_a_step_whose_job_was_killed_resumes_with_its_restart(pbs):
    master = pbs.start("run", study(pbs, "true", gated(pbs, "second")), "-q", "it")
    pbs.wait_for_states("completed", "running")
    pbs.wait_for_lines("began")
    pbs.sos("kill", pbs.run_id())
    master.wait(60)
    pbs.write("go")
    pbs.sos("resume", pbs.run_id())
    assert pbs.lines("began") == ["second", "restart"]


def test_a_job_that_rests_on_an_edited_step_is_not_adopted(pbs):
    second = f"cat $(first.workspace)/value >>{pbs.directory}/seen; {WAIT_FOR_GO.format(pbs.directory)}"
    master = pbs.start("run", study(pbs, "echo 1 >value", second), "-q", "it")
    pbs.wait_for_lines("seen")
    crash(master)
    study(pbs, "echo 2 >value", second)
    resumed = pbs.start("resume", pbs.run_id())
    pbs.wait_for_lines("seen", 2)
    pbs.write("go")
    assert resumed.wait(60) == 0
    assert pbs.lines("seen") == ["1", "2"]


def test_a_resume_in_the_pool_takes_what_jobs_finished(pbs):
    pbs.configure(it={**pbs.settings, "max_jobs": 1})
    master = pbs.start("run", pbs.write("list", gated(pbs, "a"), gated(pbs, "b")), "-q", "it")
    pbs.wait_for_states("running", "pending")
    crash(master)
    pbs.write("go")
    pbs.wait_for_states("completed", "pending")
    assert pbs.sos("resume", pbs.run_id(), "-q", "none", "--keep-order").stdout == "a\nb\n"
    assert (pbs.lines("began"), submissions(pbs)) == (["a", "b"], 1)


def test_a_success_whose_output_is_lost_runs_again(pbs):
    master = pbs.start("run", pbs.write("list", gated(pbs, "a")), "-q", "it")
    pbs.wait_for_states("running")
    crash(master)
    pbs.write("go")
    wait_until(lambda: (pbs.jobs()[0] / "exit").exists())
    (pbs.jobs()[0] / "stdout.1").write_text("")
    assert pbs.sos("resume", pbs.run_id()).stdout == "a\n"
    assert submissions(pbs) == 2
