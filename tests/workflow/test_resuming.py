"""What `resume` repeats, and what it does not."""

import shutil
import signal

import pytest

from tests.support.processes import wait_until

NOTE = "env: {sources: echo $SOS_EXEC_TASK >> $(SPECROOT)/ran}\n"
PIPELINE = (
    NOTE
    + """\
parameters: {zip: {X: [1, 2]}}
steps:
  read: {cmd: cp $(SPECROOT)/data copy, inputs: $(SPECROOT)/data, outputs: copy}
  each: {cmd: echo value $(X), depends: read}
  sum: {cmd: "cat $(each.workspace)/*/*.out > all", depends: each_*}
  apart: {cmd: "true"}
"""
)
DOWNSTREAM = ["each_X.1", "each_X.2", "read", "sum"]


@pytest.fixture
def resume(sos, write, tmp_path):
    """Resumes, perhaps with an edited study, and gives the instances that ran."""

    def resume(text=None, *options, **expectations):
        if text:
            write(text)
        write("", "ran")
        sos("resume", "out", *options, **expectations)
        return sorted((tmp_path / "ran").read_text().split())

    return resume


@pytest.fixture
def pipeline(run, write):
    write("first", "data")
    run(PIPELINE)


def test_only_failures_and_what_they_held_up_are_repeated(run, resume, write, status_rows):
    run(
        NOTE
        + "steps: {a: {cmd: 'true'}, b: {cmd: test -e ../../go, depends: a}, c: {cmd: 'true', depends: b}}",
        status=1,
    )
    assert resume(status=1) == ["b"]
    write("", "go")
    assert resume() == ["b", "c"]
    assert resume() == []
    assert [row["State"] for row in status_rows().values()] == ["FINISHED"] * 3


def test_an_edited_step_and_its_descendants_run_again(pipeline, resume, out):
    assert resume(PIPELINE.replace("apart: {", "apart: {description: new, retries: 3, ")) == []
    assert resume(PIPELINE.replace("echo value", "echo number")) == ["each_X.1", "each_X.2", "sum"]
    assert (out / "sum" / "all").read_text() == "number 1\nnumber 2\n"


def test_a_changed_input_or_a_lost_output_runs_it_again(pipeline, resume, write, out):
    write("first", "data")
    assert resume() == []
    write("other", "data")
    assert resume() == DOWNSTREAM
    (out / "read" / "copy").unlink()
    assert resume() == DOWNSTREAM
    shutil.rmtree(out / "read")
    assert resume() == DOWNSTREAM


def test_an_old_output_does_not_pass_for_a_new_one(pipeline, resume, out):
    assert resume(PIPELINE.replace("data copy", "data elsewhere"), status=1) == ["read"]
    assert [path.read_text() for path in (out / ".stale").glob("*/read/copy")] == ["first"]


def test_changed_work_starts_in_an_empty_workspace_but_for_its_inputs(run, resume, out):
    text = NOTE + (
        "steps:\n  a: {cmd: 'echo 1 >> sum; touch 1.part; mkdir -p ../b; echo given > ../b/in'}\n"
        "  b: {depends: a, inputs: in, cmd: 'cat ../a/sum >> copy; test -e ../../go'}"
    )
    run(text, status=1)
    assert resume(status=1) == ["b"]
    assert (out / "b" / "copy").read_text() == "1\n1\n"  # only another attempt
    assert resume(text.replace("1", "2").replace("echo given > ../b/in", ":"), status=1) == ["a", "b"]
    assert [path.name for path in out.glob("a/*.part")] == ["2.part"]
    assert [(out / "b" / name).read_text() for name in ("copy", "in")] == ["2\n", "given\n"]
    assert [path.read_text() for path in out.glob(".stale/*/a/sum")] == ["1\n"]


def test_a_study_that_was_moved_is_not_done_again_in_its_old_place(pipeline, sos, out):
    moved = out.rename(out.with_name("moved"))
    assert "Move it back" in sos("resume", "moved", status=2).stderr
    assert not out.exists()
    moved.rename(out)
    sos("resume", "out")


def test_workspaces_of_values_that_are_gone_are_moved_aside(pipeline, resume, out):
    assert resume(PIPELINE.replace("[1, 2]", "[2]")) == ["sum"]
    assert (out / "sum" / "all").read_text() == "value 2\n"
    assert len(list((out / ".stale").glob("*/each/X.1/*.out"))) == 1
    assert resume(PIPELINE.replace("[1, 2]", "[3, 2, 1]")) == ["each_X.1", "each_X.3", "sum"]
    assert (out / "sum" / "all").read_text() == "value 1\nvalue 2\nvalue 3\n"


def test_a_numbered_workspace_is_not_passed_from_one_value_to_another(run, resume, out):
    text = NOTE + "parameters: {zip: {X: [a, b]}}\nsteps: {s: {cmd: echo $(X) >> f}}"
    run(text, "--hashws")
    resume(text.replace("[a, b]", "[b]"))
    assert [path.read_text() for path in out.glob("s/*/f")] == ["b\n"]


def test_a_descendant_stays_stale_if_the_resume_is_cut_short(run, resume, write):
    text = NOTE + "steps: {a: {cmd: ':', inputs: ../../data}, b: {run: {cmd: ':', depends: a, walltime: 2h}}}"
    write("1", "data")
    run(text)
    write("2", "data")
    assert resume(None, "--walltime=1h", status=75) == ["a"]
    assert resume(None, "--walltime=3h") == ["b"]


def test_a_generators_table_is_kept(run, resume, write, tasks):
    generator = write(
        """
        import uuid
        from maestrowf.datastructures.core import ParameterGenerator
        def get_custom_generator(env, **kwargs):
            generator = ParameterGenerator()
            generator.add_parameter("X", [uuid.uuid4().hex])
            return generator
        """,
        "rows.py",
    )
    run(NOTE + "steps: {s: {cmd: test -e $(SPECROOT)/go -a $(X)}}", "--pgen=rows.py", status=1)
    names = list(tasks())
    write("", "go")
    generator.unlink()
    assert resume() == names
    assert resume() == []


def test_a_stored_study_keeps_its_rows_and_a_resume_reads_them_again(sos, write, resume, tmp_path):
    write(NOTE + "parameters: {table: rows.csv}\nsteps: {s: {cmd: true $(X)}}")
    write("X\n1\n", "rows.csv")
    stored = sos("submit", "study.yaml", "--hold", "-o", "out").stdout.strip()
    write("X\n1\n2\n", "rows.csv")
    sos("execute", stored, "-j", 1)
    assert (tmp_path / "ran").read_text() == "s_X.1\n"
    assert resume() == ["s_X.2"]


@pytest.mark.parametrize(
    ("stop", "edit", "expected"),
    [(signal.SIGKILL, "", "restart"), (signal.SIGINT, "", "restart"), (signal.SIGINT, " # edited", "cmd")],
)
def test_an_interrupted_step_restarts_unless_it_was_edited(
    shell, write, resume, tasks, out, stop, edit, expected
):
    text = NOTE + (
        "steps:\n  a: {cmd: 'true'}\n"
        "  b: {depends: a, cmd: 'echo cmd > by; test -e ../../go || sleep 600EDIT',"
        " restart: echo restart > by}"
    )
    write(text.replace("EDIT", ""))
    process = shell.start_sos("run", "study.yaml", "-o", "out", "-j", 2)
    wait_until(lambda: (out / "b" / "by").exists() and tasks()["b"]["state"] == "running")
    process.send_signal(stop)
    process.wait(60)
    write("", "go")
    assert resume(text.replace("EDIT", edit)) == ["b"]
    assert (out / "b" / "by").read_text() == f"{expected}\n"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stop_during_post_costs_only_the_post(shell, sos, write, tasks, out, stop):
    write("""
        steps:
          a:
            cmd: echo cmd | tee -a ran
            restart: echo restart >> ran
            post: echo post $SOS_EXEC_EXIT_CODE >> ran; test -e ../../go || { touch up; sleep 600; }
          b: {depends: a, cmd: cp ../a/ran .}
    """)
    process = shell.start_sos("run", "study.yaml", "-o", "out", "-j", 2)
    wait_until((out / "a" / "up").exists)
    process.send_signal(stop)
    process.wait(60)
    assert tasks()["a"]["state"] == "aborted"
    write("", "go")
    sos("resume", "out")
    assert (out / "b" / "ran").read_text() == "cmd\npost 0\npost 0\n"
    assert (tasks()["a"]["attempts"], sos("logs", "out", "a", "--stdout").stdout) == (1, "cmd\n")


def test_a_job_restarts_after_a_kill_and_is_not_sent_again_for_its_post(shell, sos, write, tasks, out):
    write("""
        steps:
          a:
            cmd: echo cmd >> ran; touch up; sleep 600
            restart: echo restart | tee -a ran
            outputs: ran
            post: test -e ../../go || { touch up; sleep 600; }
    """)
    for command in (["run", "study.yaml", "-o", "out", "-q", "local"], ["resume", "out"]):
        process = shell.start_sos(*command)
        wait_until(lambda: (out / "a" / "up").exists() and tasks()["a"]["state"] == "running")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        (out / "a" / "up").unlink()
    write("", "go")
    sos("resume", "out")
    assert (out / "a" / "ran").read_text() == "cmd\nrestart\n"
    assert tasks()["a"]["job_id"] and sos("logs", "out", "a", "--stdout").stdout == "restart\n"


def test_a_job_that_outlived_its_master_leaves_nothing_to_its_edited_step(shell, sos, write, out):
    write("steps: {a: {cmd: echo old; touch old; sleep 600}}")
    process = shell.start_sos("run", "study.yaml", "-o", "out", "-q", "local")
    wait_until((out / "a" / "old").exists)
    process.send_signal(signal.SIGKILL)
    process.wait(60)
    write("steps: {a: {cmd: echo new}}")
    sos("resume", "out")
    assert [path.read_text() for path in out.glob("a/*.out")] == ["new\n"]
    assert not (out / "a" / "old").exists()


def test_restart_needs_an_attempt_to_go_on_from(run, resume, write, out):
    text = NOTE + "steps: {a: {cmd: 'touch cmd; test -e ../../go || sleep 600', restart: sleep 600}}"
    run(text, "--timeout=0.3", status=1)
    shutil.rmtree(out / "a")
    write("", "go")
    assert resume(None, "--timeout=60") == ["a"]
    assert (out / "a" / "cmd").exists()


WITH_A_LAZY_JOURNAL = """
import sys
from sos_exec.cli.main import main
from sos_exec.runs.journal import Journal

Journal._append = lambda journal, line: journal._lines.append(line)  # only a flush writes
sys.argv[1:] = ["run", "study.yaml", "-o", "out", "-j", "2"]
main()
"""


def test_a_success_is_recorded_before_its_dependants_start(shell, write, out, home):
    write(
        f"steps: {{first: {{cmd: ':'}}, second: {{depends: first, cmd: grep -rh completed {home} > seen}}}}"
    )
    shell.python(WITH_A_LAZY_JOURNAL)
    assert '"first"' in (out / "second" / "seen").read_text()
