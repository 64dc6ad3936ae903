"""Command lists, as a user runs them."""

import os
import signal
import subprocess
import sys

from sos_exec.runs.output import read_piece
from sos_exec.runs.records import STDOUT
from sos_exec.runs.store import run_paths
from tests.runs.support import (
    GATED,
    files_under,
    history,
    only_run,
    peak_memory,
    tally,
    wait_for_counts,
    write_list,
)
from tests.support.processes import wait_until


def test_a_line_means_what_bash_makes_of_it(sos, shell, tmp_path):
    lines = [
        "echo 'a  b' \"$HOME\" {1..3} *.txt | tr a-z A-Z",
        "x=1; cd /; echo $x $PWD",
        "echo ${x:-unset} $PWD",
        "false | true && [[ a == a ]] && cat <(echo bash)",
        "printf 'no newline\\0\\377'",
        "cat",
    ]
    result = sos("run", write_list(tmp_path, *lines), "--keep-order", input=b"not for the tasks", text=False)
    assert result.stdout == b"".join(shell.run(line, text=False).stdout for line in lines)
    assert b"using" in result.stderr and b"-j" in result.stderr


def test_output_is_whole_and_unmixed_at_every_size(sos, tmp_path):
    sizes = dict(zip("abcdef", [1, 5000, 70_000, 1_000_000, 1_048_576, 3_000_000], strict=True))
    lines = [
        f"yes {c} | tr -d '\\n' | head -c {size} | tee /dev/stderr; echo; echo >&2"
        for c, size in sizes.items()
    ]
    result = sos("run", write_list(tmp_path, *lines), "-j", "6", "--quiet")
    expected = [letter * size for letter, size in sizes.items()]
    assert sorted(result.stdout.split()) == expected
    assert sorted(result.stderr.split()) == expected


def test_output_comes_as_commands_end_or_in_the_order_of_the_list(shell, tmp_path):
    name = write_list(tmp_path, f"{GATED}; echo first", "echo second")
    unordered = shell.start_sos("run", name, "-j", "2")
    assert unordered.stdout.readline() == "second\n"
    ordered = shell.start_sos("run", name, "-j", "2", "-k", env={"SOS_EXEC_HOME": tmp_path / "other"})
    wait_until(lambda: any("stdout" in path for path in files_under(tmp_path / "other")))
    (tmp_path / "go").touch()
    assert unordered.communicate()[0] == "first\n"
    assert ordered.communicate()[0] == "first\nsecond\n"


def test_a_stream_runs_as_it_arrives(shell):
    process = shell.start_sos("run", "-j", "2", "-", stdin=subprocess.PIPE)
    for word in ("one", "two"):
        process.stdin.write(f"echo {word}\n")
        process.stdin.flush()
        assert process.stdout.readline() == f"{word}\n"
    assert process.communicate("echo three")[0] == "three\n"
    assert process.returncode == 0
    assert history().counts() == {"completed": 3}


def test_other_ways_to_give_a_list(shell, tmp_path):
    write_list(tmp_path, "echo a")
    result = shell.run(
        "set -e; sos-exec run - <list.txt; sos-exec run <(echo echo b); sos-exec run - </dev/null"
    )
    assert result.stdout == "a\nb\n"
    assert "holds no commands" in result.stderr


def test_head_ends_an_endless_run_quietly(shell):
    result = shell.run("yes 'echo y' | sos-exec run - -j 2 | head -n 2; echo ${PIPESTATUS[1]}")
    assert (result.stdout, result.stderr) == ("y\ny\n141\n", "")


def test_a_failure_is_shown_and_the_rest_goes_on(sos, tmp_path):
    name = write_list(tmp_path, "echo partial; printf broken >&2; exit 7", "echo fine")
    result = sos("run", name, "-j", "1", status=1)
    assert result.stdout == "partial\nfine\n"
    assert (
        "broken\nsos-exec: task 1 (echo partial; printf broken >&2; exit 7) failed on localhost"
        in result.stderr
    )
    assert f"sos-exec resume {only_run().id}" in result.stderr


def test_retried_and_timed_out_attempts_never_reach_stdout(sos, tmp_path):
    name = write_list(tmp_path, "echo try $SOS_EXEC_ATTEMPT; [ $SOS_EXEC_ATTEMPT = 3 ]")
    assert sos("run", name, "--retries", "2").stdout == "try 3\n"
    result = sos("run", write_list(tmp_path, "echo half; sleep 100"), "--timeout", "0.3", status=1)
    assert result.stdout == ""
    assert "timed out after" in result.stderr


def test_fail_fast_stops_what_runs_and_starts_nothing(sos, tmp_path):
    name = write_list(tmp_path, GATED, "until [ -e started.1 ]; do sleep 0.02; done; false", *[GATED] * 20)
    sos("run", name, "-j", "2", "--fail-fast", status=1)
    states = [task.state for task in history().tasks()]
    assert states[1] == "failed" and "completed" not in states
    assert history().state == "failed"
    assert [path.name for path in tmp_path.glob("started.*")] == ["started.1"]


def test_commands_sent_to_the_background_get_one_warning(sos, tmp_path):
    name = write_list(tmp_path, "echo \\&", "true && true", "true & ", "true &")
    (warning,) = sos("run", name, "-j", "1", "--quiet").stderr.splitlines()
    assert "task 3 ends in &" in warning


def test_shell_and_throttle(sos, tmp_path):
    alone = "mkdir alone && sleep 0.05 && rmdir alone && echo ${BASH_VERSION:-not bash}"
    result = sos("run", write_list(tmp_path, *[alone] * 4), "-j", "4", "--shell", "dash", "--throttle", "1")
    assert result.stdout == "not bash\n" * 4


def test_a_slow_reader_holds_up_nothing_and_costs_no_memory(shell, tmp_path):
    size = 200_000_000
    name = write_list(tmp_path, f"head -c {size} /dev/zero", *["head -c 50000 /dev/zero"] * 200)
    process = shell.start_sos("run", name, "-j", "2", text=False)
    wait_for_counts(completed=201)
    assert peak_memory(process.pid) < size / 4
    assert sum(map(len, iter(lambda: process.stdout.read(1 << 20), b""))) == size + 200 * 50_000
    assert process.wait() == 0


SMALL_LIMITS = """
from sos_exec.cli.main import main
from sos_exec.runs.lists import work
work._HANDED_OVER, work._UNPRINTED, work._READ_AHEAD, work.AT_ONCE, work.BLOCK = 8, 10, 10, 3, 64
main()
"""


def test_a_run_holds_back_when_too_much_waits_to_be_printed(shell, tmp_path):
    """With the limits made small, so that a short stream meets them all."""
    lines = [f"{GATED}; echo 1", *(f"test {n % 7} != 0 -o -e again && echo {n}" for n in range(2, 101))]
    command = [sys.executable, "-c", SMALL_LIMITS]
    process = shell.start([*command, "run", "-", "-k", "-j", "2"], stdin=subprocess.PIPE)
    process.stdin.write("\n".join(lines))
    process.stdin.close()

    def held_back():
        now = history()
        return any("not been printed" in (now.waiting_reason(task) or "") for task in now.tasks())

    wait_until(held_back)
    assert history().counts()["completed"] < 25 and history().steps[""].size < 50
    (tmp_path / "go").touch()
    assert process.stdout.read().split() == [str(n) for n in range(1, 101) if n % 7]
    assert process.wait() == 1
    (tmp_path / "again").touch()
    assert shell.run([*command, "resume", only_run().id]).stdout.split() == [str(n) for n in range(1, 101)]


def test_ctrl_c_works_while_nobody_reads(shell, tmp_path):
    process = shell.start_sos("run", write_list(tmp_path, "head -c 5000000 /dev/zero"))
    wait_for_counts(completed=1)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert len(shell.sos("resume", only_run().id).stdout) == 5_000_000


def test_a_running_command_can_be_watched(shell, tmp_path):
    process = shell.start_sos("run", write_list(tmp_path, f"echo so far; {GATED}", "true"), "-j", "1")
    piece = wait_until(lambda: (now := history()).output(now.task("1"), STDOUT))
    wait_until(lambda: b"".join(read_piece(piece)) == b"so far\n")
    assert wait_until(lambda: (now := history()).waiting_reason(now.task("2")))
    (tmp_path / "go").touch()
    assert process.communicate()[0] == "so far\n"


def test_output_is_dropped_after_success_unless_asked_for(sos, tmp_path, home):
    name = write_list(tmp_path, *["echo out; echo err >&2"] * 50)
    sos("run", name)
    assert not [path for path in files_under(home) if "stdout" in path or "stderr" in path]
    assert "not kept" in sos("resume", only_run().id, status=2).stderr
    assert history().state == "completed"

    sos("run", name, "-o", "kept")
    assert sorted(os.listdir(tmp_path / "kept")) == [".sos-exec-run", "stderr.1", "stdout.1"]
    assert sos("resume", "kept").stdout == "out\n" * 50
    assert "holds an earlier run" in sos("run", name, "-o", "kept", status=2).stderr
    sos("purge", "kept")
    assert (tmp_path / "kept" / "stdout.1").read_text() == "out\n" * 50


def test_an_output_directory_never_costs_the_user_a_file(sos, tmp_path):
    name = write_list(tmp_path, "touch ran; echo out")
    (tmp_path / "stdout.1").write_text("mine")
    for command in (["run"], ["submit", "--hold"]):
        assert "already holds stdout.1" in sos(*command, name, "-o", ".", status=2).stderr
    assert "empty" in sos("run", name, "-o", "", status=2).stderr
    assert sorted(os.listdir(tmp_path)) == [name, "stdout.1"]


def test_a_run_that_never_began_is_not_left_as_stored_work(sos, tmp_path):
    sos("run", write_list(tmp_path, "true"), "--workdir", "missing", "-o", "out", status=3)
    assert run_paths() == []
    sos("run", "list.txt", "-o", "out")


def test_a_full_stdout_is_an_error_and_the_output_stays(shell, sos, tmp_path):
    write_list(tmp_path, "echo x >>ran; echo result")
    assert "No space left" in shell.run("sos-exec run list.txt >/dev/full", status=74).stderr
    assert sos("resume", only_run().id).stdout == "result\n"
    assert tally(tmp_path / "ran") == {"x": 1}


def test_closed_descriptors_do_no_harm(shell, tmp_path):
    write_list(tmp_path, "echo out; echo err >&2")
    shell.run("sos-exec run list.txt -o kept <&- >&- 2>&-")
    assert (history().state, history().warnings) == ("completed", [])
    assert (tmp_path / "kept" / "stdout.1").read_text() == "out\n"


def test_awkward_paths(sos, tmp_path):
    directory = tmp_path / "a 'b\" $c *é"
    directory.mkdir()
    name = write_list(directory, "pwd", "cat input", name="my list")
    env = {"SOS_EXEC_HOME": directory / "home"}
    sos("run", name, "-k", "-o", "o [1]", cwd=directory, env=env, status=1)
    (directory / "input").write_text("there\n")
    assert sos("resume", directory / "o [1]", env=env).stdout == f"{directory}\nthere\n"
