"""Reading the command line."""

import pytest
from click.testing import CliRunner

from sos_exec.cli import execute, run
from sos_exec.cli.main import group
from sos_exec.runs.stopping import stop_time
from sos_exec.runs.store import run_paths


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text("# first\ntouch ran\n")
    (tmp_path / "program.py").write_text("print(\n")
    return lambda line: CliRunner().invoke(group, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "hosts", "file", "arguments"),
    [
        ("f -j a:4 b --dry", ("a:4", "b"), "f", []),
        ("-j a b f", ("a", "b"), "f", []),
        ("-j4 f", ("4",), "f", []),
        ("-j a f --retries 2", ("a",), "f", []),
        ("-j a b --retries 2 f", ("a", "b"), "f", []),
        ("-j a - -j b c", ("a", "b", "c"), "-", []),
        ("--prolog -j f", (), "f", []),
        ("-j a f -- -j x --help", ("a",), "f", ["-j", "x", "--help"]),
    ],
)
def test_j_takes_words(line, hosts, file, arguments):
    values = run.command.make_context("run", line.split()).params
    assert (values["hosts"], values["file"], values["arguments"]) == (hosts, file, arguments)


def test_j_gives_back_an_id():
    values = execute.command.make_context("execute", ["-j", "a", "b", "3f9a"]).params
    assert (values["hosts"], values["run_ids"]) == (("a", "b"), ("3f9a",))


def test_bare_numbers_are_seconds_for_a_timeout_and_minutes_for_a_walltime():
    values = run.command.make_context("run", ["f", "--timeout", "2", "--walltime", "2", "--mem", "2K"]).params
    assert (values["timeout"], values["walltime"], values["memory"]) == (2, 120, 2000)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run lsit.txt", "did you mean 'list.txt'"),
        ("run .", "is a directory"),
        ("run list.txt --mem 4", "needs a unit"),
        ("run list.txt --timeout 0", "more than 0"),
        ("run list.txt --cores 0", "whole number from 1"),
        ("run list.txt --hashws", "does not apply to a command list"),
        ("run list.txt --nodes 2", "add -q"),
        ("run list.txt --shell no-such-shell", "no-such-shell"),
        ("run list.txt --env A=b", "export A"),
        ("run list.txt -- x", "only a Python program"),
        ("run program.py --keep-order", "does not apply to a Python program"),
        ("run program.py -q slurm", "sos-exec submit"),
        ("submit", "nothing to submit"),
        ("submit program.py --hold", "program.py:1"),
        ("submit list.txt --hold -q slurm", "--hold makes no job"),
        ("submit list.txt", "slurm"),
        ("resume 123", "sos-exec status"),
    ],
)
def test_a_mistake_says_what_to_do_and_leaves_nothing(invoke, tmp_path, line, words):
    result = invoke(line)
    assert result.exit_code == 2 and words in result.output
    assert run_paths() == [] and not (tmp_path / "ran").exists()


def test_dry_runs_need_no_host_and_write_nothing(invoke, home):
    assert invoke("run list.txt --dry -j nowhere.invalid").output == "touch ran\n"
    assert "#SBATCH" in invoke("submit list.txt --dry -q slurm --nodes 2").output
    assert not home.exists()


def test_the_grace_is_shorter_in_a_short_job():
    assert stop_time(end=3600, grace=None, now=0) == 3540
    assert stop_time(end=100, grace=None, now=0) == 90
    assert stop_time(end=100, grace=30, now=0) == 70
