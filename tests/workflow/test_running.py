"""Studies in the pool, through the command."""

import csv
import os
import signal
from collections import Counter

import pytest

from tests.remote.support import QUICK
from tests.support.processes import wait_until
from tests.support.shell import ROOT


def test_the_examples(sos, tmp_path):
    sos("run", ROOT / "examples" / "hello.yaml", "-j", 2)
    (study,) = tmp_path.glob("hello_*")
    assert len((study / "gather" / "all.txt").read_text().splitlines()) == 6
    sos("run", ROOT / "examples" / "heat" / "study.yaml", "-o", "my heat", "-j", 2)
    with open(tmp_path / "my heat" / "summarise" / "summary.csv") as file:
        orders = [float(row["order"]) for row in csv.DictReader(file) if row["order"]]
    assert orders == pytest.approx([2] * 9, abs=0.2)


def test_files_are_laid_out_as_maestro_does(run, out, status_rows):
    result = run("""
        description: {name: layout, description: x}
        global.parameters: {X: {values: ["a,b", "=1+1"], label: "%%"}}
        study:
          - {name: "=s", description: x, run: {cmd: "false; echo '$(X)'; pwd >&2"}}
    """)
    assert result.stdout == ""
    row = status_rows()["'=s_a,b"]
    assert (row["Workspace"], row["State"], row["Params"]) == ("s/ab", "FINISHED", "X:a,b")
    workspace, log = out / "s" / "ab", f"s_ab.{row['Job ID']}"
    assert sorted(os.listdir(workspace)) == [f"{log}.err", f"{log}.out", "s_ab.sh"]
    assert (workspace / f"{log}.out").read_text() == "a,b\n"
    assert (workspace / f"{log}.err").read_text() == f"{workspace}\n"
    assert os.access(workspace / "s_ab.sh", os.X_OK)
    assert (out / "study.yaml").read_text() == (out.parent / "study.yaml").read_text()


def test_a_failure_skips_only_its_descendants(run, tasks, status_rows):
    result = run(
        """
        parameters: {zip: {X: [1, 2]}}
        steps:
          a: {cmd: "echo last words >&2; test $(X) = 1 | cat; true"}
          b: {cmd: "true", depends: a}
          all: {cmd: "true", depends: b_*}
          apart: {cmd: "true"}
        """,
        status=1,
    )
    assert {name: task["state"] for name, task in tasks().items()} == {
        **dict.fromkeys(["a_X.1", "b_X.1", "apart"], "completed"),
        **dict.fromkeys(["b_X.2", "all"], "skipped"),
        "a_X.2": "failed",
    }
    assert "a_X.2 failed on localhost" in result.stderr and "last words" in result.stderr
    assert [row["State"] for row in status_rows().values()] == [
        *["FINISHED", "FAILED", "FINISHED"],
        *["FINISHED", "FAILED", "FAILED"],
    ]


def test_one_slot_keeps_the_written_order(run, out):
    run(
        """
        env: {variables: {NOTE: echo $SOS_EXEC_TASK >> $(OUTPUT_PATH)/order}}
        parameters: {zip: {X: [2, 1]}}
        steps:
          a: {cmd: $(NOTE)}
          b: {cmd: "$(NOTE) # $(X)", depends: a, retries: 1, post: sleep 0.2}
          c: {cmd: $(NOTE)}
          d: {cmd: $(NOTE), depends: b_*}
          e: {cmd: $(NOTE)}
        """,
        slots=1,
    )
    assert (out / "order").read_text().split() == ["a", "b_X.2", "b_X.1", "c", "d", "e"]


def test_independent_steps_run_together_up_to_the_throttle(run, out):
    run(
        """
        parameters: {zip: {X: {from: 1, to: 6}}}
        steps:
          s:
            cmd: |
              cd $(OUTPUT_PATH); touch began.$(X) running.$(X)
              until [ $(ls began.* | wc -l) -ge 2 ]; do sleep 0.02; done
              sleep 0.1; find -name 'running.*' | wc -l >> counts; rm running.$(X)
        """,
        "--throttle=2",
    )
    assert max(map(int, (out / "counts").read_text().split())) <= 2


def test_post_follows_the_last_attempt_and_shares_in_the_result(run, out, tasks):
    result = run(
        """
        steps:
          fails: {cmd: exit 7, retries: 2, post: echo $SOS_EXEC_EXIT_CODE >> seen}
          spoilt: {cmd: "true", post: "echo from post >&2; exit 3"}
          never: {cmd: "true", depends: spoilt}
          good: {pre: V=shared, cmd: echo $V > f, post: cp f g, outputs: g}
          after: {cmd: cat $(good.workspace)/g > h, depends: good}
        """,
        status=1,
    )
    found = tasks()
    assert (out / "fails" / "seen").read_text() == "7\n"
    assert (found["fails"]["attempts"], found["fails"]["exit_code"]) == (3, 7)
    assert (found["spoilt"]["exit_code"], found["never"]["state"]) == (3, "skipped")
    assert "'post' failed" in result.stderr and "from post" in result.stderr
    assert (out / "after" / "h").read_text() == "shared\n"


def test_a_step_past_its_walltime_restarts_up_to_the_limit(run, out, status_rows):
    run(
        """
        steps:
          recovers: {cmd: sleep 600, restart: echo $SOS_EXEC_ATTEMPT > attempt, resources: {walltime: 2s}}
          endless: {cmd: sleep 600, restart: sleep 600, timeout: 0.3}
          plain: {cmd: sleep 600, timeout: 0.3}
          broken: {cmd: exit 1, restart: "true"}
        """,
        "--rlimit=2",
        status=1,
    )
    assert {name: (row["State"], row["Number Restarts"]) for name, row in status_rows().items()} == {
        "recovers": ("FINISHED", "1"),
        "endless": ("FAILED", "2"),
        "plain": ("TIMEDOUT", "0"),
        "broken": ("FAILED", "0"),
    }
    assert (out / "recovers" / "attempt").read_text() == "2\n"


def test_a_step_too_long_for_the_time_left_waits_for_a_resume(run, sos, tasks):
    result = run(
        """
        parameters: {zip: {X: [1, 2, 3]}}
        steps:
          long: {cmd: "true $(X)", resources: {walltime: 2h}}
          short: {cmd: "true", resources: {walltime: 5}}
        """,
        "--walltime=1h",
        slots=1,
        status=75,
    )
    assert result.stderr.count("not starting step 'long'") == 1
    assert [task["attempts"] for task in tasks().values()] == [0, 0, 0, 1]
    sos("resume", "out", "--walltime=3h")
    assert [task["attempts"] for task in tasks().values()] == [1, 1, 1, 1]


def test_a_wide_step_gets_the_largest_host_unless_it_launches_ranks(run, out):
    result = run(
        "steps: {a: {cmd: ':'},\n wide: {cmd: $(LAUNCHER) true, depends: a, resources: {tasks: 9}}}",
        status=2,
    )
    assert "study.yaml:2: step 'wide'" in result.stderr and not out.exists()
    result = run(
        """
        study:
          - {name: ranks, run: {cmd: echo $SOS_EXEC_CORES > n, procs: 36, nodes: 2}}
          - {name: fits, run: {cmd: echo $SOS_EXEC_CORES $OMP_NUM_THREADS > n, cores per task: 3}}
          - {name: single, run: {cmd: "$(LAUNCHER) echo 1 > n; $(LAUNCHER)[1n,1p] echo 2 >> n"}}
    """,
        env={"OMP_NUM_THREADS": None},
    )
    assert "gets the largest host" in result.stderr
    assert [(out / step / "n").read_text() for step in ("ranks", "fits", "single")] == [
        "4\n",
        "3 3\n",
        "1\n2\n",
    ]


def test_declared_files_must_exist(run, tasks):
    result = run(
        """
        steps:
          lazy: {cmd: "true", outputs: [result.txt]}
          next: {cmd: "true", depends: lazy}
          needy: {cmd: "true", inputs: [data.csv]}
          many: {cmd: "touch a.dat 'b[1]'", outputs: ["*.dat", "b[1]"]}
          again: {cmd: "test -e tried || { touch tried half; false; }", outputs: half, retries: 1}
        """,
        status=1,
    )
    assert [task["state"] for task in tasks().values()] == [
        "failed",
        "skipped",
        "failed",
        "completed",
        "failed",
    ]
    assert "again/half" in result.stderr
    assert "lazy/result.txt" in result.stderr and "$(SPECROOT)" in result.stderr


def test_another_shell(run, out):
    run("""
        batch: {shell: python3}
        steps: {s: {cmd: "open('f', 'w').write(str(6 * 7))"}}
    """)
    assert (out / "s" / "f").read_text() == "42"


def test_an_interrupt_marks_the_rest_cancelled(shell, write, out, status_rows):
    write("steps: {a: {cmd: 'true'}, b: {cmd: touch up; sleep 600, depends: a}, c: {cmd: x, depends: b}}")
    process = shell.start_sos("run", "study.yaml", "-o", "out", "-j", 2)
    wait_until(lambda: (out / "status.csv").exists() and status_rows()["b"]["State"] == "RUNNING")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert [row["State"] for row in status_rows().values()] == ["FINISHED", "CANCELLED", "CANCELLED"]


def test_a_directory_with_an_earlier_study_is_left_alone(run, sos, out, tmp_path):
    text = "steps: {s: {cmd: echo x >> f}}"
    run(text, "--dry")
    run(text)
    before = (out / "status.csv").read_text()
    for options in ([], ["--dry"]):
        assert "earlier run" in run(text, *options, status=2).stderr
    (out / ".sos-exec-run").unlink()  # as if Maestro had made it
    assert "earlier study" in run(text, status=2).stderr
    assert ((out / "s" / "f").read_text(), (out / "status.csv").read_text()) == ("x\n", before)


def test_a_dry_runs_workspaces_do_not_reach_a_later_funnel(run, out):
    text = "parameters: {zip: {X: [1, 2]}}\nsteps: {a: {cmd: ': $(X)'}, b: {cmd: ls ../a > f, depends: a_*}}"
    run(text, "--dry")
    run(text.replace("[1, 2]", "[2, 3]"))
    assert (out / "b" / "f").read_text().split() == ["X.2", "X.3"]


def test_runs_started_together_get_their_own_directories(shell, write, tmp_path):
    write("steps: {s: {cmd: echo $(WORKSPACE) >> f}}")
    processes = [shell.start_sos("run", "study.yaml", "-j", 1) for _ in range(4)]
    assert [process.wait(120) for process in processes] == [0] * 4
    files = list(tmp_path.glob("study_*/s/f"))
    assert len(files) == 4 and all(file.read_text() == f"{file.parent}\n" for file in files)


GIT_STUDY = """
    env:
      dependencies:
        git: [{name: CODE, url: $(SPECROOT)/origin, path: $(OUTPUT_PATH), tag: TAG}]
    steps: {s: {cmd: cp $(CODE)/version .}}
"""


def test_a_repository_is_cloned_at_its_revision(run, shell, sos, out):
    shell.run("""
        set -e; git init -q origin; cd origin
        for n in 1 2; do
          echo $n > version; git add version
          git -c user.name=test -c user.email=test@localhost commit -qm $n; git tag v$n
        done
    """)
    assert "study.yaml:3: this dependency could not be cloned" in run(GIT_STUDY, status=2).stderr
    run(GIT_STUDY.replace("TAG", "v1"))
    assert (out / "s" / "version").read_text() == "1\n"
    sos("resume", "out")


def test_a_dry_run_needs_no_host_scheduler_or_network(sos, write, out, status_rows, home):
    write("""
        env: {dependencies: {git: [{name: CODE, url: $(SPECROOT)/nowhere, path: $(OUTPUT_PATH)}]}}
        batch: {type: slurm, queue: long, bank: lab, host: unused, nodes: 3}
        global.parameters: {N: {values: [2, 4], label: N.%%}}
        study:
          - {name: make, description: x, run: {cmd: cd $(CODE)}}
          - name: sim
            description: Size $(N)
            run: {cmd: $(LAUNCHER) a.out, restart: again, procs: $(N), walltime: 10:00:00, depends: [make]}
    """)
    lines = sos("run", "study.yaml", "--dry", "-o", "out").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:4]] == [
        "make 1 1 core pool",
        "sim 1 2 ranks of 1 core, 10h00m slurm:long make",
        "1 4 ranks of 1 core, 10h00m slurm:long",
    ]
    script = (out / "sim" / "N.4" / "sim_N.4.slurm.sh").read_text()
    assert (
        "--time=10:00:00" in script and "Size 4" in script and "--nodes=3" in script and "\nsrun " in script
    )
    assert (out / "sim" / "N.4" / "sim_N.4.restart.slurm.sh").exists()
    assert {row["State"] for row in status_rows().values()} == {"DRYRUN"}
    assert not (out / "CODE").exists() and not home.exists()


def test_a_study_spreads_over_real_hosts_and_posts_on_the_masters(cluster, write, out):
    write("""
        parameters: {zip: {X: [1, 2, 3, 4]}}
        steps:
          meet:
            cmd: |
              hostname > host; touch ../$(X).up
              until [ $(ls ../*.up | wc -l) = 4 ]; do sleep 0.05; done
            post: hostname > post
          gather: {depends: meet_*, cmd: "cat $(meet.workspace)/*/{host,post} | sort > all"}
    """)
    cluster.head.sos("run", "study.yaml", "-o", "out", "-j", "localhost:0", "node2:2", "node3:2")
    assert (out / "gather" / "all").read_text().split() == ["node1"] * 4 + ["node2"] * 2 + ["node3"] * 2


def test_a_lost_host_leaves_no_second_log_and_restarts_what_can(private_cluster, write, out):
    write("""
        env: {variables: {HANG_ONCE: 'test -e up || { touch up; sleep 600; }; touch again'}}
        steps:
          plain: {cmd: echo once; $(HANG_ONCE), post: echo from post}
          saved: {cmd: $(HANG_ONCE), restart: touch again restarted}
          gather: {cmd: cat ../plain/*.out > all, depends: [plain]}
    """)
    hosts = ("localhost:0", "node2:1", "node3:1")
    process = private_cluster.head.start_sos("run", "study.yaml", "-o", "out", "-j", *hosts, env=QUICK)
    wait_until(lambda: len(list(out.glob("*/up"))) == 2)
    private_cluster.crash("node2")
    private_cluster.boot("node2")
    wait_until(lambda: list(out.glob("*/again")))
    private_cluster.crash("node3")
    assert process.wait(120) == 0
    assert (out / "gather" / "all").read_text() == "once\n"
    assert (out / "saved" / "restarted").exists()


def test_a_slurm_study_has_maestros_file_names(batch_cluster, write, out, status_rows):
    write("""
        batch: {type: slurm, queue: main}
        study:
          - {name: job, run: {cmd: $(LAUNCHER) hostname, nodes: 2, procs: 2}}
          - {name: own, run: {cmd: srun hostname, procs: 6}}
          - {name: after, run: {cmd: cat $(job.workspace)/job.out > hosts, depends: [job]}}
    """)
    batch_cluster.head.sos("run", "study.yaml", "-o", "out")
    hosts = (out / "after" / "hosts").read_text()
    assert len(set(hosts.split())) == 2
    assert sorted(os.listdir(out / "job")) == ["job.err", "job.out", "job.slurm.sh"]
    assert batch_cluster.head.sos("logs", "out", "job", "--stdout").stdout == hosts
    assert status_rows()["job"]["Job ID"].isdecimal()
    assert len((out / "own" / "own.out").read_text().split()) == 6  # more than one host holds


def test_a_step_as_large_as_an_uneven_allocation_runs_there(batch_cluster, write, out):
    write("steps: {mpi: {cmd: $(LAUNCHER) hostname > hosts, resources: {nodes: 2, tasks: 5}}}")
    batch_cluster.head.run("salloc -N2 -n5 -m block sos-exec run study.yaml -o out")
    assert sorted(Counter((out / "mpi" / "hosts").read_text().split()).values()) == [1, 4]
