"""Stopping a run in every way, and going on."""

import os
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runs.support import (
    GATED,
    files_under,
    history,
    only_run,
    tally,
    wait_for_counts,
    wait_for_file,
    write_list,
)
from tests.support.processes import wait_until

COUNTED = "echo $SOS_EXEC_TASK >>ran; echo out $SOS_EXEC_TASK"
WHOLE = "out 1\nout 2\nout 3\n"


@pytest.fixture
def halfway(shell, tmp_path):
    """Starts a list, and returns once its first command has succeeded and its second is running."""

    def start(*options, **settings):
        name = write_list(tmp_path, COUNTED, f"{COUNTED}; {GATED}", COUNTED)
        process = shell.start_sos("run", name, "-j", "1", *options, **settings)
        wait_for_file(tmp_path / "started.2")
        wait_for_counts(completed=1, running=1)
        return process

    return start


def assert_resumes(sos, tmp_path):
    (tmp_path / "go").touch()
    assert sos("resume", only_run().id, cwd="/").stdout == WHOLE
    assert tally(tmp_path / "ran") == {"1": 1, "2": 2, "3": 1}
    assert [task.attempts for task in history().tasks()] == [1, 2, 1]
    assert history().state == "completed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_resume_after_a_signal(halfway, sos, tmp_path, number):
    process = halfway()
    os.killpg(process.pid, number)
    stdout, stderr = process.communicate()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "out 2" not in stdout and "Traceback" not in stderr
    assert history().state == "aborted"
    assert history().counts() == {"completed": 1, "aborted": 1, "pending": 1}
    assert_resumes(sos, tmp_path)


def test_resume_after_kill(halfway, sos, tmp_path):
    process = halfway()
    assert "already running" in sos("resume", only_run().id, status=2).stderr
    assert "still running" in sos("purge", only_run().id, status=2).stderr
    assert sos("kill", only_run().id[:5]).stdout == f"{only_run().id}\taborted\n"
    assert process.wait() == 143
    sos("wait", only_run().id, status=143)
    assert_resumes(sos, tmp_path)


def test_resume_waits_until_the_tasks_of_a_dead_master_are_gone(shell, sos, tmp_path):
    slow_to_stop = f"mkdir alone || exit; trap 'sleep 1; rmdir alone; exit' TERM; {GATED}"
    process = shell.start_sos(
        "run", write_list(tmp_path, f"[ -e again ] && exec mkdir alone; {slow_to_stop}")
    )
    wait_for_file(tmp_path / "started.1")
    (tmp_path / "again").touch()
    process.kill()
    process.wait()
    sos("resume", only_run().id)


def test_a_suspended_master_owns_its_run_until_it_is_killed(halfway, sos, tmp_path):
    process = halfway(env={"SOS_EXEC_FENCE": "1"})
    process.send_signal(signal.SIGSTOP)
    epoch = history().epoch
    for _ in range(3):
        beat = epoch.last_beat()
        wait_until(lambda beat=beat: epoch.last_beat() != beat)
    assert history().state == "running"
    sos("kill", only_run().id)
    assert process.wait() == -signal.SIGKILL
    assert_resumes(sos, tmp_path)


def test_nohup_is_honoured(halfway, tmp_path):
    process = halfway(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    (tmp_path / "go").touch()
    assert process.communicate()[0] == WHOLE


def test_the_walltime_stops_a_run_early_and_spends_no_retries(sos, tmp_path):
    name = write_list(tmp_path, GATED)
    sos("run", name, "--walltime", "1h", "--grace", "3599s", "--retries", "3", status=75)
    assert history().state == "aborted" and "failed" not in history().counts()
    (tmp_path / "go").touch()
    sos("resume", only_run().id, "--grace", "10s")
    assert history().task("1").state == "completed"


def test_attempts_are_counted_over_the_whole_run_and_each_resume_has_its_retries(sos, tmp_path):
    name = write_list(tmp_path, "echo $SOS_EXEC_ATTEMPT | tee -a attempts | grep 4", "echo $SOS_EXEC_ATTEMPT")
    sos("run", name, "-k", "--retries", "1", status=1)
    assert sos("resume", only_run().id).stdout == "4\n1\n"
    assert (tmp_path / "attempts").read_text() == "1\n2\n3\n4\n"
    assert history().task("1").attempts == 4


def test_recorded_paths_hold_in_another_directory(sos, tmp_path):
    (tmp_path / "more, hosts").write_text("localhost 1\n")
    (tmp_path / "hosts").write_text("localhost 2\n")
    name = write_list(tmp_path, "test -e go")
    sos("run", name, "-j", "1,@hosts", "@more, hosts", status=1)
    (tmp_path / "go").touch()
    sos("resume", only_run().id, cwd="/")
    assert history().hosts["localhost"]["slots"] == 4


def test_resume_follows_edits(sos, tmp_path):
    same, other = (f"echo {word} >>ran; echo {word} $SOS_EXEC_TASK" for word in ("same", "other"))
    sos("run", write_list(tmp_path, same, "echo gone", "false", same), "-k", status=1)
    write_list(tmp_path, other, same, same, same)
    assert sos("resume", only_run().id).stdout == "other 5\nsame 1\nsame 4\nsame 6\n"
    assert tally(tmp_path / "ran") == {"same": 3, "other": 1}
    assert history().counts() == {"completed": 4}


def test_a_bad_edit_loses_nothing(sos, tmp_path):
    sos("run", write_list(tmp_path, COUNTED, "false"), status=1)
    write_list(tmp_path, COUNTED, "echo \0")
    assert "list.txt:2" in sos("resume", only_run().id, status=2).stderr
    assert (history().state, history().counts()) == ("failed", {"completed": 1, "failed": 1})
    (tmp_path / "list.txt").unlink()
    assert "is gone" in sos("resume", only_run().id, status=2).stderr


@pytest.mark.parametrize("victim", ["epoch.1/journal", "stdout.1", "commands"])
def test_damage_costs_only_the_commands_it_touches(sos, tmp_path, victim):
    sos("run", write_list(tmp_path, *[COUNTED] * 3, "test -e go"), "-j", "1", "-k", status=1)
    path = Path(only_run().path, victim)
    data = path.read_bytes()
    at = data.rindex({"epoch.1/journal": b'"2"', "stdout.1": b"t 2", "commands": b"\t2\t"}[victim])
    path.write_bytes(data[:at] + bytes(3) + data[at + 3 :])
    (tmp_path / "go").touch()
    result = sos("resume", only_run().id)
    assert len(set(result.stdout.splitlines())) == 3 and "\0" not in result.stdout
    assert tally(tmp_path / "ran").total() == 4
    assert victim == "commands" or "damaged" in result.stderr


def test_a_stream_runs_up_to_its_bad_line(sos):
    result = sos("run", "-", "-k", input="echo one\necho two\necho \0\necho four\n", status=1)
    assert result.stdout == "one\ntwo\n" and "standard input:3: holds a NUL" in result.stderr
    assert sos("resume", only_run().id, status=1).stdout == "one\ntwo\n"


def test_a_stream_whose_connection_is_reset_does_not_pass_for_complete(shell):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = shell.start_sos("run", "-", stdin=theirs)
        ours.sendall(b"echo one\necho cut sho")
        assert process.stdout.readline() == "one\n"
        theirs.sendall(b"unread, so that closing resets")
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (1, "") and "cannot read standard input" in stderr


NOTING_SYNCS = """
import os
from sos_exec.cli.main import main
from sos_exec.runs import stopping
stopping._SYNC_EVERY = 0
os.fdatasync = lambda fd: print(os.path.basename(os.readlink(f"/proc/self/fd/{fd}")), flush=True)
main()
"""


def test_all_that_a_resume_needs_reaches_the_disk_before_the_journal(shell, tmp_path):
    name = write_list(tmp_path, "echo kept >&2", GATED)
    process = shell.start([sys.executable, "-c", NOTING_SYNCS, "run", name, "-j", "1"])
    synced = (line.strip() for line in process.stdout)
    assert "stderr.1" in synced
    assert [next(synced) for _ in range(3)] == ["commands", "run.json", "journal"]
    (tmp_path / "go").touch()
    assert process.wait() == 0


def test_a_stream_that_was_cut_off_never_passes_for_complete(shell, sos):
    process = shell.start_sos("run", "-", stdin=subprocess.PIPE)
    process.stdin.write("echo one\n")
    process.stdin.flush()
    assert process.stdout.readline() == "one\n"
    process.terminate()
    process.wait()
    result = sos("resume", only_run().id, status=1)
    assert result.stdout == "one\n" and "cut off" in result.stderr


def test_only_search_paths_and_named_variables_reach_the_disk(sos, tmp_path, home):
    name = write_list(
        tmp_path, "echo $PERL5LIB $NAMED ${SECRET:+secret}; test -e go", "head -c 2000000 /dev/zero >&2"
    )
    secrets = {"SECRET": "hunter2", "CONDA_TOKEN": "hunter2"}
    first = sos(
        "run", name, "--env", "NAMED", env={"PERL5LIB": "/p", "NAMED": "n", **secrets}, umask=0, status=1
    )
    assert first.stdout == "/p n secret\n"
    assert not [path for path in files_under(home) if b"hunter2" in Path(path).read_bytes()]
    assert not [path for path in [home, *home.rglob("*")] if path.stat().st_mode & 0o077]
    (tmp_path / "go").touch()
    assert sos("resume", only_run().id, env={"PERL5LIB": "/other"}).stdout == "/p n\n"


@pytest.mark.parametrize("command", ["true", "seq 1000"])
def test_a_disk_that_fills_is_an_error_and_resume_finishes(shell, sos, tmp_path, command):
    """A limit on the size of files stands in for the disk: the journal meets it first, or the kept output."""
    process = shell.start_sos("run", write_list(tmp_path, GATED, *[command] * 100), "-j", "1")
    wait_for_file(tmp_path / "started.1")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (5000, 5000))
    (tmp_path / "go").touch()
    stderr = process.communicate()[1]
    assert process.returncode == 74 and "cannot record the run" in stderr and "Traceback" not in stderr
    assert history().state != "completed"
    assert sos("resume", only_run().id).stdout == shell.run(command).stdout * 100


def test_a_home_that_cannot_be_written_runs_nothing(sos, tmp_path):
    result = sos("run", write_list(tmp_path, "touch ran"), env={"SOS_EXEC_HOME": "/proc/none"}, status=74)
    assert "SOS_EXEC_HOME" in result.stderr and not (tmp_path / "ran").exists()
