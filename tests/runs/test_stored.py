"""Stored tasks, detached runs, and managing them from another process."""

import contextlib
import json
import os
import threading
import time
from pathlib import Path

import pytest

from sos_exec.core.errors import InputError
from sos_exec.runs.claim import Claim, take_epoch
from sos_exec.runs.control import purge
from sos_exec.runs.epochs import Owner
from sos_exec.runs.options import Options
from sos_exec.runs.store import find_run, new_run, run_paths, save_run
from tests.runs.support import GATED, history, only_run, tally, wait_for_file, write_list


def hold(sos, *arguments, **options):
    stdout = sos("submit", "--hold", *arguments, **options).stdout
    assert stdout == f"{find_run(stdout.strip()).id}\n"
    return stdout.strip()


def test_a_list_runs_as_it_was_and_where_it_was_submitted(sos, tmp_path):
    run_id = hold(sos, write_list(tmp_path, "echo x >>ran; pwd", "cat input"), "-k")
    assert (history().state, history().counts()) == ("pending", {"pending": 2})
    write_list(tmp_path, "echo edited")
    sos("execute", run_id, cwd="/", status=1)
    (tmp_path / "input").write_text("mended\n")
    for _ in range(2):
        assert sos("execute", "-j", "2", run_id, cwd="/").stdout == f"{tmp_path}\nmended\n"
    assert tally(tmp_path / "ran") == {"x": 1}
    assert sos("resume", run_id).stdout == "edited\n"


def test_a_single_command_keeps_its_words_holds_every_slot_and_gives_its_status(sos):
    words = hold(sos, "--", "printf", "%s|", "a b", "$HOME", "-j", "*", "x\ny")
    line = hold(sos, "--", "echo $SOS_EXEC_CORES $OWN; exit 9")
    result = sos("execute", line, words, "-j", "3", env={"OWN": "script"}, status=9)
    assert result.stdout == "3 script\na b|$HOME|-j|*|x\ny|"
    sos("wait", words, line, status=9)


def test_a_stored_program(sos, tmp_path):
    (tmp_path / "helper.py").write_text("def double(x): return 2 * x\n")
    (tmp_path / "program.py").write_text(
        "import os, sys, helper\nfrom sos_exec import futures\n"
        "if __name__ == '__main__':\n"
        "    print(sum(futures.map(helper.double, range(int(sys.argv[1])))))\n"
        "    sys.exit(0 if os.path.exists('go') else 5)\n"
    )
    run_id = hold(sos, "program.py", "--", "4")
    (tmp_path / "program.py").write_text("raise SystemExit('edited')\n")
    assert sos("execute", run_id, "-j", "1", cwd="/", status=5).stdout == "12\n"
    (tmp_path / "go").touch()
    assert sos("execute", run_id, "-j", "1").stdout == "12\n"
    assert sos("execute", run_id, "-j", "1").stdout == ""


def test_a_program_can_be_killed(shell, sos, tmp_path):
    (tmp_path / "program.py").write_text(
        "import time\nif __name__ == '__main__':\n    open('started', 'w')\n    time.sleep(100)\n"
    )
    process = shell.start_sos("run", "program.py", "-j", "1")
    wait_for_file(tmp_path / "started")
    sos("kill", only_run().id)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, history().counts()) == (143, {"aborted": 1})


def test_a_program_stops_for_walltime_and_resumes_with_its_search_path(sos, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "far.py").write_text("WORD = 'found'\n")
    (tmp_path / "program.py").write_text(
        "import os, time, far\nif __name__ == '__main__':\n"
        "    time.sleep(0 if os.path.exists('go') else 100)\n    print(far.WORD)\n"
    )
    sos(
        "run",
        "program.py",
        "--walltime",
        "1h",
        "--grace",
        "3599s",
        env={"PYTHONPATH": tmp_path / "library"},
        status=75,
    )
    (tmp_path / "go").touch()
    assert sos("resume", only_run().id, "--grace", "1").stdout == "found\n"


def test_a_stored_workflow(sos, tmp_path):
    spec = "steps:\n  a:\n    cmd: echo a >>{0}/ran\n  b:\n    depends: [a]\n    cmd: cat {0}/input\n"
    (tmp_path / "study.yaml").write_text(spec.format(tmp_path))
    run_id = hold(sos, "study", "-o", "out")
    assert history().counts() == {"pending": 2}
    (tmp_path / "study.yaml").unlink()
    sos("execute", run_id, cwd="/", status=1)
    (tmp_path / "input").touch()
    sos("execute", "./out")
    assert tally(tmp_path / "ran") == {"a": 1}


def test_of_many_claims_at_once_one_wins():
    run = new_run("list", Options())
    save_run(run)
    for _ in range(10):
        claims, barrier = [], threading.Barrier(8)

        def attempt(claims=claims, barrier=barrier):
            barrier.wait()
            with contextlib.suppress(InputError):
                claims.append(Claim(run, 20, print))

        threads = [threading.Thread(target=attempt) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for claim in claims:
            claim.release()
        assert len(claims) == 1


def test_only_the_heartbeat_decides_about_a_master_elsewhere_whatever_our_clock_says(monkeypatch):
    run = new_run("list", Options())
    save_run(run)
    epoch = take_epoch(run, [])
    Path(epoch.file("owner")).write_text(json.dumps(Owner("elsewhere", 1, "another machine")))
    Path(epoch.file("heartbeat")).touch()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    assert history().state == "running"
    with pytest.raises(InputError, match="still running"):
        purge(run)
    os.utime(epoch.file("heartbeat"), (now - 41, now - 41))
    assert history().state == "aborted"


def test_a_detached_run_outlives_its_shell_and_keeps_its_output(shell, sos, tmp_path):
    write_list(tmp_path, f"{GATED}; echo late")
    run_id = shell.run(
        "echo $(cat list.txt | sos-exec run - --detach); kill -HUP 0", status=-1
    ).stdout.strip()
    sos("wait", run_id, "--timeout", "0.1", status=124)
    (tmp_path / "go").touch()
    sos("wait", run_id)
    for _ in range(2):
        assert sos("resume", run_id).stdout == "late\n"


def test_kill_stops_several_runs_together(shell, sos, tmp_path):
    """Each would outlast its grace, and leave no file, if the other were not stopped meanwhile."""
    masters = []
    for own, other in ("ab", "ba"):
        farewell = f"touch told.{own}; until [ -e told.{other} ]; do sleep 0.02; done; touch met.{own}; exit"
        name = write_list(tmp_path, f"trap '{farewell}' TERM; touch {own}; {GATED}", name=f"{own}.txt")
        masters.append(shell.start_sos("run", name, "-j", "1"))
        wait_for_file(tmp_path / own)
    sos("kill", *run_paths())
    assert [master.wait() for master in masters] == [143, 143]
    assert len(list(tmp_path.glob("met.*"))) == 2


def test_detach_reports_bad_input_itself(sos, tmp_path):
    result = sos("run", write_list(tmp_path, "true"), "--detach", "-j", "2", "--cores", "64", status=2)
    assert result.stdout == "" and "64" in result.stderr
    assert run_paths() == []


def test_purge_by_state_and_age(sos, tmp_path):
    held, good, bad, old = (hold(sos, "--", word) for word in ("true", "true", "false", "true"))
    sos("execute", good, bad, old, status=1)
    description, then = Path(find_run(old).path, "run.json"), time.time() - 3 * 86400
    description.write_text(json.dumps({**json.loads(description.read_text()), "created": then}))
    os.utime(description.parent / "epoch.1" / "journal", (then, then))
    sos("purge", status=2)
    assert sos("purge", "--all", "--dry").stdout.count("would be purged") == 3
    assert sos("purge", "--age", "2").stdout == f"{old}\tpurged\n"
    assert sos("purge", "--state", "failed").stdout == f"{bad}\tpurged\n"
    assert sos("purge", "--all").stdout == f"{good}\tpurged\n"
    assert os.listdir(description.parent.parent) == [held]


def test_ids_and_their_prefixes(home):
    for name in ("abc1", "abc2"):
        save_run(new_run("list", Options())._replace(path=str(home / "runs" / name)))
    assert find_run("abc2").id == find_run(str(home / "runs" / "abc2")).id == "abc2"
    with pytest.raises(InputError, match="start of 2 run ids"):
        find_run("abc")
    for word in ("", ".", "..", "b"):
        with pytest.raises(InputError, match="no run"):
            find_run(word)
