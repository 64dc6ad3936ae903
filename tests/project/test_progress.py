import os
import re
import time
from collections import Counter

import pytest

from sos_exec.runs.journal import Tally
from sos_exec.runs.options import Options
from sos_exec.runs.store import new_run
from sos_exec.views.meter import Meter
from sos_exec.views.progress import open_display
from tests.support.cluster import SCRIPT

COLOUR = re.compile(rb"\x1b\[3\dm")


def gate(name):
    return f"while [ ! -e {name} ]; do sleep 0.02; done"


def test_live_lines_leave_the_tasks_output_whole(terminal, tmp_path):
    long = "x" * 100
    (tmp_path / "list").write_text(f"echo one\n{gate('a')}; echo {long}\n{gate('b')}; printf three\n")
    screen = terminal("sos-exec run list -j 1")
    lines = screen.wait_for("all", "1", "1", "0", "1")
    assert lines[0] == "one"
    assert re.fullmatch(r"run \w+ █+░+ +33% in .*, .*/\w+, .* left", lines[1])
    assert lines[2].split() == ["done", "running", "failed", "waiting"]
    (tmp_path / "a").touch()
    screen.wait_for("all", "2", "1", "0", "0")
    (tmp_path / "b").touch()
    *output, summary = screen.finish()
    assert output == ["one", long[:80], long[80:], "three"]
    assert re.fullmatch(r"run \w+: 3 completed in .*", summary)
    assert COLOUR.search(screen.raw)


def test_steps_get_rows_and_no_color_is_obeyed(terminal, study):
    screen = terminal("sos-exec run study.yaml -j 2 -o out", NO_COLOR="1")
    screen.wait_for("step", "sim", "2", "1")
    study.touch()
    text = "\n".join(screen.finish())
    assert "waiting" not in text
    assert not COLOUR.search(screen.raw)


@pytest.mark.parametrize(("typed_on", "redirection"), [("node1", ""), ("node3", ""), ("node3", "> out")])
def test_hosts_get_rows_wherever_the_command_is_typed(terminal, cluster, tmp_path, typed_on, redirection):
    (tmp_path / "list").write_text(f"{gate('go')}; ! env | grep OWNS_TERMINAL\n" * 4)
    command = f"{SCRIPT} on {typed_on} sos-exec run list -j node1:1 node2:2 {redirection}"
    screen = terminal(command, SOS_CLUSTER_DIR=cluster.state)
    screen.wait_for("host", "node2", "2")
    (tmp_path / "go").touch()
    assert "4 completed" in screen.finish()[-1]


def test_an_interrupted_run_clears_its_lines_and_says_how_to_go_on(terminal, tmp_path):
    (tmp_path / "list").write_text("true\nsleep 100\n")
    screen = terminal("exec sos-exec run list -j 1")
    screen.wait_for("all", "1", "1")
    os.write(screen.fd, b"\x03")
    *_, verdict, advice = lines = screen.finish()
    assert re.fullmatch(r"run (\w+) was interrupted after .*: 1 completed, 1 aborted", verdict)
    assert advice.endswith(f"sos-exec resume {verdict.split()[1]}")
    assert "waiting" not in "".join(lines)


@pytest.mark.parametrize("redirection", ["> out", "| cat | sort > out"])
def test_lines_are_live_while_the_output_goes_to_a_file(terminal, tmp_path, redirection):
    (tmp_path / "list").write_text(f"echo one\n{gate('go')}\n")
    screen = terminal(f"sos-exec run list -j 1 {redirection}")
    screen.wait_for("all", "1", "1")
    (tmp_path / "go").touch()
    assert len(screen.finish()) == 1
    assert (tmp_path / "out").read_text() == "one\n"


@pytest.mark.parametrize(
    "command",
    [
        "sos-exec run list -j 1 | cat | tee out",
        'echo "$(sos-exec run list -j 1)"',
        "TERM=dumb sos-exec run list -j 1",
    ],
)
def test_nothing_is_redrawn_on_a_shared_or_dumb_terminal(terminal, tmp_path, command):
    (tmp_path / "list").write_text("sleep 1; echo done\n")
    screen = terminal(command, NO_COLOR="1")
    assert "done" in screen.finish()
    assert b"\x1b" not in screen.raw


def test_the_summary_names_failures_their_logs_and_the_way_on(sos, study):
    study.touch()
    errors = sos("run", "study.yaml", "-j", "2", "-o", "out", status=1).stderr
    run_id = re.search(r"run (\w+) failed after .*: 4 completed, 1 failed, 1 skipped", errors)[1]
    with open(re.search(r"  sim_N.2 failed on .*: exit status 1\n    log: (.*)", errors)[1]) as log:
        assert log.read() == "err 2\n"
    assert f"sos-exec logs {run_id}\n" in errors
    assert errors.endswith(f"sos-exec resume {run_id}\n")
    assert "\x1b" not in errors


def test_quiet_says_nothing_of_a_success_and_verbose_says_more(sos):
    assert sos("run", "-", "--quiet", input="echo hello\n").stderr == ""
    assert "task 1 (false) failed" in sos("run", "-", "--quiet", input="false\n", status=1).stderr
    told = sos("run", "-", "-j", "2", "-v", input="true\n").stderr
    assert "is up with 2 slots" in told
    assert "task 1 completed" in told


def busy_tally(steps=1, hosts=1):
    tally = Tally()
    tally.sizes = {f"step-with-a-rather-long-name-{number}": 1_000_000 for number in range(steps)}
    tally.slots = {f"node{number}": 8 for number in range(hosts)}
    tally.ended = Counter({(step, "completed", "node0"): 250_000 for step in tally.sizes})
    return tally


def test_a_log_gets_plain_lines_ever_more_rarely(monkeypatch, capsys):
    run, tally, display = new_run("list", Options()), busy_tally(), open_display()
    for second in range(1, 3000):
        monkeypatch.setattr(
            time, "monotonic", lambda second=second: tally.started + second + 0.01 * second**0.5
        )
        display.draw(run, tally)
    lines = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"run \w+ after 10s: 250,000 done, 750,000 waiting, 24,9\d\d/s, 30s left", lines[0])
    assert len(lines) == 10


def test_a_huge_run_fits_half_a_small_terminal():
    tally = busy_tally(steps=500, hosts=2000)
    tally.started -= 100
    tally.active["x"] = (list(tally.sizes)[400], "running", "node1234")
    frame = Meter(new_run("workflow", Options()), tally).frame(80, 24)
    assert len(frame) <= 12
    assert max(map(len, frame)) <= 80
    assert ["host", "node1234", "1"] in [line.split() for line in frame]
    assert frame[-1].startswith("1,997 more hosts")


MAP = """
from sos_exec import Executor
with Executor(2) as pool:
    print(sum(pool.map(abs, range(100), progress=True)))
"""


def test_map_shows_a_bar_on_a_terminal_and_in_a_notebook_but_not_in_a_log(terminal, shell, tmp_path):
    (tmp_path / "map.py").write_text(MAP)
    bar, total = terminal("python map.py").finish()
    assert ("100/100" in bar, total) == (True, "4950")
    assert shell.python(MAP).stderr == ""
    assert "100/100" in shell.python(f"import sys; sys.modules['ipykernel'] = sys\n{MAP}").stderr
