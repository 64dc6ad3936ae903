"""Commands through the master, with no run around them."""

import os
import subprocess
import time

import pytest

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Policy, Resources
from sos_exec.engine.commands import Command, CommandSource
from sos_exec.engine.direct import _BASH_WORDS
from sos_exec.engine.master import Master
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host


class Lines(CommandSource):
    def __init__(self, lines, resources, policy):
        super().__init__(resources, policy)
        self.lines = lines
        self.output = [[b"", b"", b""] for _ in lines]
        self.outcomes = [[] for _ in lines]

    def command(self, index, attempt, placement):
        return Command(str(index), self.lines[index])

    def on_output(self, index, stream, data):
        self.output[index][stream] += data

    def on_end(self, index, outcome):
        self.outcomes[index].append(outcome)


@pytest.fixture
def run(tmp_path):
    def run(*lines, slots=2, resources=Resources(), env=None, **policy):  # noqa: B008
        source = Lines(lines, resources, Policy(**policy))
        with Master(
            [Host("localhost", slots)], Settings(str(tmp_path), {**os.environ, **(env or {})})
        ) as master:
            master.add(source, len(lines))
            master.loop.run_until(lambda: not master.unfinished)
        return source

    return run


@pytest.mark.parametrize("setting", ["plain", "function", "BASH_ENV"])
def test_a_line_means_what_bash_makes_of_it(run, tmp_path, setting):
    (tmp_path / "no-shebang").write_text("echo ${BASH_VERSION:+bash} $1\n")
    (tmp_path / "no-shebang").chmod(0o755)
    (tmp_path / "settings").write_text("basename() { echo from BASH_ENV; }\n")
    env = {
        "plain": {},
        "function": {"BASH_FUNC_basename%%": "() { echo exported; }"},
        "BASH_ENV": {"BASH_ENV": str(tmp_path / "settings")},
    }[setting]
    lines = [
        *("basename a/b", "./no-shebang x", "./settings", "absent x", "/tmp", "printenv _ PWD SHLVL", "cat"),
        *("A=1 printenv A", "echo -e a,b", "type cd", "exit 3", "ls -d set*", "ls\t-d  .", "expr 1 + 1 # c"),
        *("yes | head -n 1", "echo a > /dev/stderr; echo b > /dev/stderr", "echo late > >(cat)", "%1"),
    ]
    source = run(*lines, env=env)
    for line, output, (outcome,) in zip(lines, source.output, source.outcomes, strict=True):
        bash = subprocess.run(
            ["bash", "-c", line], cwd=tmp_path, env={**os.environ, **env}, capture_output=True, input=b""
        )
        assert (line, *output[1:], outcome.exit_code) == (line, bash.stdout, bash.stderr, bash.returncode)


def test_every_word_of_bashs_own_goes_to_bash():
    words = subprocess.check_output(["bash", "-c", "compgen -b -k"]).split()
    assert {word for word in words if word.isalpha()} <= _BASH_WORDS


def test_an_attempt_is_wholly_gone_before_the_next(run):
    # The lock is held by a grandchild in a session of its own, which has lost its parent.
    daemon = (
        "flock -n lock true || exit 77; (setsid flock lock sh -c 'touch held; sleep 600' &) > /dev/null 2>&1"
    )
    await_it = "until rm held 2> /dev/null; do sleep 0.01; done"
    for ending, cause in (("exit 1", "exit"), ("sleep 600", "timeout"), ("kill -9 $PPID; sleep 600", "lost")):
        timeout = 1 if cause == "timeout" else None
        (outcomes,) = run(f"{daemon}; {await_it}; {ending}", retries=1, timeout=timeout).outcomes
        assert {(outcome.cause, outcome.exit_code == 77) for outcome in outcomes} == {(cause, False)}
        assert [outcome.attempt for outcome in outcomes] == ([1, 2, 3, 4] if cause == "lost" else [1, 2])


def test_what_a_success_leaves_running_lasts_until_the_run_ends(run):
    start = "sleep 600 > /dev/null 2>&1 & echo $! > pid"
    source = run(start, "exit 1", "kill -0 $(cat pid)", slots=1)
    assert [outcomes[0].exit_code for outcomes in source.outcomes] == [0, 1, 0]


def test_a_stopped_command_may_clean_up_and_keeps_its_output(run):
    source = run("trap 'sleep 0.1; echo tidy; exit' TERM; echo begun; sleep 600 & wait", timeout=1)
    assert (source.output[0][1], source.outcomes[0][0].cause) == (b"begun\ntidy\n", "timeout")


def test_a_command_over_its_memory_is_stopped(run):
    hog = "python -c 'import time; held = b\"x\" * 400_000_000; time.sleep(600)'; true"
    source = run(hog, "sleep 0.2", resources=Resources(memory=100_000_000))
    assert [outcomes[0].cause for outcomes in source.outcomes] == ["memory", "exit"]


def test_a_death_by_signal_is_held_until_the_master_may_have_had_it_too(run):
    (outcome,) = run("kill -TERM $$").outcomes[0]
    assert outcome.exit_code == 143 and time.time() - outcome.start >= 1


def test_thread_counts_follow_the_cores_unless_the_user_sets_one(run, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    show = "echo $(printenv | grep -E '^(OMP|MKL)_NUM' | sort)"
    lines = (show, f"export OMP_NUM_THREADS=7; {show}")
    shown = [output[1].split() for output in run(*lines, resources=Resources(cores=2)).output]
    assert shown == [[b"MKL_NUM_THREADS=2", b"OMP_NUM_THREADS=2"], [b"OMP_NUM_THREADS=7"]]
    assert run(show, env={"OMP_NUM_THREADS": "5"}).output[0][1] == b"OMP_NUM_THREADS=5\n"


def test_commands_sent_ahead_move_to_a_slot_that_is_free(run):
    waiter = "until [ $(ls | wc -l) = 200 ]; do sleep 0.01; done"
    lines = [*(f"touch {i}" for i in range(100)), waiter, *(f"touch {i}" for i in range(100, 200))]
    assert all(len(each) == 1 and each[0].succeeded for each in run(*lines, timeout=60).outcomes)


def test_a_request_that_can_never_fit_is_refused(run):
    with pytest.raises(InputError, match=r"3 cores.*2 slots"):
        run("true", resources=Resources(cores=3))
