"""`status` and `logs`."""

import json
import os
import re
from itertools import dropwhile

import pytest

from tests.support.processes import wait_until


def status(sos, *words):
    return json.loads(sos("status", *words, "--json").stdout)


def run_list(sos, text, *options, status=0):
    sos("run", "-", "-j", "2", "-o", "out", *options, input=text, status=status)


def test_runs_are_listed_oldest_first_and_filtered(sos, tmp_path, home):
    assert "No runs are recorded" in sos("status").stderr
    (tmp_path / "good.txt").write_text("true\n")
    sos("run", "good.txt")
    run_list(sos, "true\nfalse\n", status=1)
    held = sos("submit", "--hold", "--", "echo", "hi").stdout.strip()
    (home / "runs/broken").mkdir()
    (home / "runs/broken/run.json").write_text("{")

    result = sos("status")
    rows = [line.split()[1:3] for line in result.stdout.splitlines()[1:]]
    assert rows == [["completed", "1/1"], ["failed", "1/2"], ["pending", "0/1"]]
    assert "broken/run.json is damaged" in result.stderr
    assert [(run["id"], run["work"]) for run in status(sos, "--state", "pending")] == [(held, "echo hi")]


def test_a_live_study_says_what_runs_and_why_the_rest_waits(shell, sos, study):
    process = shell.start_sos("run", "study.yaml", "-j", "2", "-o", "out")

    def settled():
        result = sos("status", "out", "--json", status=None)
        run = json.loads(result.stdout or "{}")
        waiting = [task for task in run.get("tasks", ()) if task["state"] == "pending"]
        return len(waiting) == 2 and run["counts"].get("running") == 2 and waiting[0]["reason"] and run

    run = wait_until(settled)
    tasks = {task["name"]: task for task in run["tasks"]}
    assert (run["state"], run["counts"]) == ("running", {"completed": 2, "running": 2, "pending": 2})
    assert re.search("slot|core", tasks["sim_N.3"]["reason"])
    assert "sim" in tasks["sum"]["reason"]
    assert tasks["sum"]["reason"] in sos("status", "out").stdout

    study.touch()
    process.wait(60)
    (failed,) = status(sos, "out", "--state", "failed")["tasks"]
    assert (failed["name"], failed["exit_code"], failed["attempts"]) == ("sim_N.2", 1, 1)
    assert failed["seconds"] > 0
    assert 60e6 <= failed["peak_memory"] < 70e6
    assert [task["name"] for task in status(sos, "out", "--step", "build")["tasks"]] == ["build"]
    assert "did you mean 'build'" in sos("status", "out", "--step", "biuld", status=2).stderr
    assert ["sim", "3", "2", "1"] in [line.split() for line in sos("status", "out").stdout.splitlines()]


PROGRAM = """
import os, time
from sos_exec import futures

def wait(path):
    while not os.path.exists(path):
        time.sleep(0.02)

if __name__ == "__main__":
    list(futures.map(wait, ["."] * 5))
    futures.wait([futures.submit(wait, "go") for _ in range(3)])
"""


def test_a_programs_calls_are_counted(sos, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    run_id = sos("run", "program.py", "-j", "2", "--detach").stdout.strip()
    wait_until(lambda: "calls:   5 ended, 2 running, 1 waiting\n" in sos("status", run_id).stdout)
    (tmp_path / "go").touch()
    sos("wait", run_id)
    assert "calls:   8 ended\n" in sos("status", run_id).stdout


def test_a_queued_job_shows_its_id_and_the_schedulers_reason(batch_cluster):
    head = batch_cluster.head
    head.run("sbatch --exclusive -N3 -o /dev/null --wrap 'sleep 300'")
    run_id = head.sos("submit", "-q", "slurm", "--", "true").stdout.strip()
    assert head.sos("status").stdout.splitlines()[1].split()[:2] == [run_id, "submitted"]
    wait_until(lambda: re.search("Resources|Priority", status(head.sos, run_id)["reason"] or ""))
    assert re.search(r"job: +\d+ on slurm\n  reason: +\S", head.sos("status", run_id).stdout)


def test_a_long_list_shows_its_failures_first_and_makes_few_files(sos, tmp_path, home):
    run_list(sos, "echo fine\n" * 300 + "exit 3\n", status=1)
    rows = [line.split() for line in sos("status", "out").stdout.splitlines() if line[:1].isdigit()]
    assert rows[0][:2] == ["301", "failed"]
    assert rows[-1][:2] == ["261", "more"]
    assert sos("status", "out", "--all").stdout.count("echo fine") == 300
    assert len([*home.rglob("*"), *(tmp_path / "out").rglob("*")]) < 25


def test_commands_cannot_steer_the_terminal(sos):
    sos("run", "-", "-o", "out", input=b"false '\x1b[2J\xff'\n", text=False, status=1)
    for words in (["status", "out"], ["logs", "out"]):
        assert "\\x1b[2J\\udcff" in sos(*words).stdout


def test_a_letter_that_the_locale_lacks_is_escaped(sos):
    run_list(sos, "true \u65e5\n")
    assert "true \\u65e5" in sos("status", "out", env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_watch_redraws_in_place_and_ends_with_the_run(shell, terminal, study):
    run_id = shell.sos("run", "study.yaml", "-j", "2", "--detach").stdout.strip()
    screen = terminal(f"sos-exec status {run_id} --watch")
    screen.wait_for("sim_N.1", "running")
    study.touch()
    lines = screen.finish()
    assert [line.split()[2] for line in lines if line.startswith("run ")] == ["failed"]
    assert screen.process.returncode == 0


def test_watch_keeps_the_running_tasks_in_the_window(shell, terminal, tmp_path):
    (tmp_path / "list").write_text("true\n" * 35 + "while [ ! -e go ]; do sleep 0.02; done\n")
    run_id = shell.sos("run", "list", "-j", "1", "--detach").stdout.strip()
    screen = terminal(f"sos-exec status {run_id} --watch")
    screen.wait_for("36", "running")
    (tmp_path / "go").touch()
    assert screen.finish()[-1].split()[:2] == ["36", "completed"]


@pytest.mark.parametrize("length", [36, 70])
def test_long_names_stay_whole_within_80_columns(sos, terminal, tmp_path, length):
    name = "n" * length
    (tmp_path / "study.yaml").write_text(f"name: s\nsteps:\n  {name}: {{cmd: 'true'}}\n")
    sos("run", "study.yaml", "-o", "out")
    heading, *lines = dropwhile(lambda line: line[:4] != "TASK", terminal("sos-exec status out").finish())
    assert (lines[0].split()[0], len(lines)) == (name, 1 if length == 36 else 2)
    assert (lines[-1].index("completed"), len(lines[-1])) == (heading.index("STATE"), len(heading))
    assert re.search(f"^{name} +completed", sos("status", "out").stdout, re.M)


def test_logs_shows_the_failures_by_default(sos):
    run_list(sos, "echo fine\nprintf out; echo err >&2; exit 3\nfalse\n", status=1)
    text = re.sub(r" on \S+:", ":", sos("logs", "out").stdout)
    assert text == (
        "==> task 2 (printf out; echo err >&2; exit 3) failed: exit status 3 <==\nout\nerr\n\n"
        "==> task 3 (false) failed: exit status 1 <==\n"
    )
    assert "fine\n" in sos("logs", "out", "--all").stdout


def test_logs_gives_one_tasks_exact_bytes(sos, tmp_path):
    data = os.urandom(3_000_000)
    (tmp_path / "data").write_bytes(data)
    sos("run", "-", "-o", "out", input=b"cat data; echo err >&2\n", text=False)
    assert sos("logs", "out", "1", "--stdout", text=False).stdout == data
    assert sos("logs", "out", "1", "--stderr").stdout == "err\n"
    assert "No task of run" in sos("logs", "out").stderr


def test_logs_takes_a_step_and_suggests_names(sos, study):
    study.touch()
    sos("run", "study.yaml", "-o", "out", status=1)
    assert re.findall("^out .", sos("logs", "out", "sim").stdout, re.M) == ["out 1", "out 2", "out 3"]
    assert "did you mean 'build'" in sos("logs", "out", "biuld", status=2).stderr


def test_logs_explains_dropped_output(sos):
    sos("run", "-", input="echo gone\n")
    assert "-o DIR` keeps it" in sos("logs", status(sos)[0]["id"], "1").stderr


def test_following_gives_each_byte_once_while_the_task_runs(shell, sos, tmp_path):
    (tmp_path / "list").write_text("echo first; while [ ! -e go ]; do sleep 0.02; done; echo second\n")
    run_id = sos("submit", "list", "--hold").stdout.strip()
    follower = shell.start_sos("logs", run_id, "1", "-f")
    runner = shell.start_sos("execute", run_id)
    assert follower.stdout.readline() == "first\n"
    (tmp_path / "go").touch()
    assert follower.stdout.read() == "second\n"
    assert (follower.wait(60), runner.wait(60)) == (0, 0)


def test_a_reader_that_leaves_early_causes_no_complaint(shell, sos):
    run_list(sos, "seq 300000\n")
    result = shell.run("sos-exec logs out 1 | head -1")
    assert (result.stdout, result.stderr) == ("1\n", "")
