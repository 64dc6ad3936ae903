"""Whole runs inside jobs."""

import json
import re
import sys
from collections import Counter

import pytest

from tests.support.processes import wait_until

# Passes only once that many tasks are running at the same time.
MEET = "touch {place}/at.$SOS_EXEC_TASK; until set -- {place}/at.*; [ $# -ge {count} ]; do sleep 0.05; done"


def meet(directory, count):
    return MEET.format(place=directory, count=count)


def slots_shown(text):
    return {host["name"]: host["slots"] for host in json.loads(text)["hosts"]}


def one_wide_study(jobs, program, mpi, slots):
    """Two MPI steps and enough ordinary ones to fill the job, all at once."""
    together = meet(jobs.directory, slots - 2)
    (jobs.directory / "study.yaml").write_text(
        f"""
batch: {{{f"mpi: {mpi}" if mpi else ""}}}
global.parameters:
  SIDE: {{values: [left, right]}}
steps:
  wide:
    resources: {{nodes: 2, tasks: 2}}
    cmd: |
      {together}
      export FROM_THE_STEP=seen
      exec >{jobs.directory}/$(SIDE)
      $(LAUNCHER) sh -c 'echo $(hostname) $FROM_THE_STEP $OMP_NUM_THREADS; {program}'
      touch {jobs.directory}/$(SIDE).done
"""
        + "".join(
            f"""
  plain{number}:
    cmd: |
      {together}
      until [ -e {jobs.directory}/left.done -a -e {jobs.directory}/right.done ]; do sleep 0.05; done
      echo $(hostname) $OMP_NUM_THREADS >>{jobs.directory}/plain
"""
            for number in range(slots - 4)
        )
    )


SIX_SLOTS = {"sbatch": "-N2 -n6", "salloc": "-N2 -n6 -w node[2-3]", "qsub": "-pe mpi 6"}


@pytest.mark.parametrize(
    ("system", "mpi"),
    [
        ("sbatch", ""),
        ("sbatch", "mpirun"),
        ("salloc", ""),
        ("salloc", "mpirun"),
        ("qsub", ""),
        ("openpbs", ""),
        ("torque", ""),
        ("lsf", ""),
        ("flux", "mpirun"),
    ],
)
def test_every_slot_is_used_and_real_mpi_runs_beside_ordinary_tasks(jobs, mpi_hello, system, mpi):
    one_wide_study(jobs, mpi_hello, mpi, 6)
    request = SIX_SLOTS.get(system, {"node1": 4, "node2": 2})
    out, _ = jobs.run(system, "sos-exec hosts --json; sos-exec run study.yaml --timeout 120 >&2", request)
    used = Counter()
    for side in ("left", "right"):
        hosts = re.findall(r"rank \d of 2 on (\w+), sum 1", jobs.read(side))
        assert (
            sorted(hosts)
            == sorted(re.findall(r"(?m)^(\w+) seen 1$", jobs.read(side)))
            == sorted(slots_shown(out))
        )
        used.update(hosts)
    used.update(re.findall(r"(?m)^(\w+) 1$", jobs.read("plain")))
    assert used == slots_shown(out)
    assert sorted(used.values()) in ([2, 4], [3, 3])


@pytest.mark.parametrize("system", ["flux", "lsf with launch nodes"])
def test_steps_start_by_the_systems_own_mpi_launcher(jobs, system):
    one_wide_study(jobs, "true", "", 5)
    jobs.run(system, "sos-exec run study.yaml --timeout 120", {"node2": 3, "node3": 2})
    assert sorted(jobs.read("left").splitlines()) == ["node2 seen 1", "node3 seen 1"]
    assert jobs.read("plain") == "node2 1\n"


def test_jsrun_starts_an_uneven_step_on_the_hosts_reserved(jobs):
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  wide: {{resources: {{tasks: 4}}, cmd: $(LAUNCHER) hostname >{jobs.directory}/ranks}}
""")
    jobs.run("lsf with launch nodes", "sos-exec run study.yaml", {"node2": 1, "node3": 3})
    assert Counter(jobs.read("ranks").split()) == {"node2": 1, "node3": 3}


@pytest.mark.parametrize("system", ["sbatch", "salloc"])
def test_a_heterogeneous_job_is_filled_and_mpi_spans_its_components(jobs, mpi_hello, system):
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  all:
    resources: {{tasks: 5}}
    cmd: $(LAUNCHER) {mpi_hello} >{jobs.directory}/ranks
""")
    jobs.run(system, "sos-exec run study.yaml", "-N1 -c2 : -N2 -n3")
    assert sorted(Counter(re.findall(r"of 5 on (\w+)", jobs.read("ranks"))).values()) == [1, 2, 2]


def test_uneven_ranks_and_their_gpus_under_srun(jobs, mpi_hello):
    (jobs.directory / "study.yaml").write_text(f"""
global.parameters:
  SIDE: {{values: [left, right]}}
steps:
  wide:
    resources: {{nodes: 2, tasks: 3, gpus: 1}}
    cmd: |
      {meet(jobs.directory, 2)}
      $(LAUNCHER) sh -c 'echo gpu $(hostname) $CUDA_VISIBLE_DEVICES; {mpi_hello}' >{jobs.directory}/$(SIDE)
""")
    jobs.run("sbatch", "sos-exec run study.yaml --timeout 120", "-N2 --exclusive")
    left, right = (set(re.findall(r"gpu (\w+) (\d)\n", jobs.read(side))) for side in ("left", "right"))
    assert (len(left), len(right), len(left | right)) == (2, 2, 4)
    assert jobs.read("left").count("of 3 on") == 3


@pytest.mark.parametrize(
    ("system", "shape", "gpus"),
    [("sbatch", "-N2 -n3 --gpus-per-task=1", 3), ("salloc", "-N2 -n8 --gres=gpu:2", 4)],
)
def test_each_task_gets_a_gpu_of_its_own(jobs, system, shape, gpus):
    line = f"{meet(jobs.directory, gpus)}; echo $(hostname) $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES\n"
    (jobs.directory / "list").write_text(line * gpus)
    out, _ = jobs.run(system, "sos-exec run list --gpus 1 --timeout 120", shape)
    assert len(set(re.findall(r"(?m)^(\w+) (\d) \2$", out))) == gpus


def test_grid_engine_jobs_get_only_as_many_gpus_as_they_asked_for(jobs):
    jobs.hosts.head.run(
        "(qconf -sc; echo cuda cuda INT '<=' YES YES 0 0) >complexes && qconf -Mc complexes"
        " && qconf -mattr exechost complex_values cuda=4 node2"
    )
    (jobs.directory / "list").write_text(f"{meet(jobs.directory, 2)}; echo $CUDA_VISIBLE_DEVICES\n" * 2)
    script = "sos-exec run list --gpus 1 --timeout 120 && sos-exec run list --gpus 3"
    out, said = jobs.run("qsub", script, "-pe smp 2 -l cuda=1 -q all.q@node2", status=2)
    assert sorted(out.split()) == ["0", "1"]
    assert "but not which" in said


@pytest.mark.parametrize("mpi", ["srun", "mpirun"])
def test_ranks_on_another_host_are_held_to_the_steps_memory(jobs, mpi):
    (jobs.directory / "rank.py").write_text("""
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20) * (os.uname().nodename != os.environ["FIRST"])
time.sleep(float(sys.argv[2]))
""")
    launch = f"FIRST=$(hostname) $(LAUNCHER) {sys.executable} {jobs.directory}/rank.py"
    (jobs.directory / "study.yaml").write_text(f"""
batch: {{mpi: {mpi}}}
steps:
  modest: {{resources: {{nodes: 2, tasks: 4, mem: 200M}}, cmd: {launch} 20 1}}
  greedy: {{resources: {{nodes: 2, tasks: 4, mem: 200M}}, cmd: {launch} 120 100}}
""")
    _, said = jobs.run("salloc", "sos-exec run study.yaml", "-N2 -n8 --mem=1G", status=1)
    assert re.search(r"greedy failed .*memory", said)
    assert "1 completed, 1 failed" in said


def test_under_srun_the_work_is_done_once(jobs):
    (jobs.directory / "list").write_text("echo ran\n")
    out, said = jobs.run("salloc", "srun sos-exec run list", "-N2 -n3", status=2)
    assert (out, said.count("Start it once")) == ("ran\n", 2)


def test_the_jobs_memory_is_not_oversubscribed(jobs):
    (jobs.directory / "list").write_text("mkdir held && sleep 0.2 && rmdir held\n" * 3)
    script = "sos-exec run list --mem 600M && sos-exec run list --mem 2G"
    _, said = jobs.run("sbatch", script, "-n4 -N1 --mem=1G", status=2)
    assert "2GB of memory" in said


@pytest.mark.parametrize(("before", "expected"), [("", "2"), ("export OMP_NUM_THREADS=7;", "7")])
def test_the_users_thread_count_wins_and_the_schedulers_does_not(jobs, before, expected):
    (jobs.directory / "list").write_text(f"{meet(jobs.directory, 3)}; echo $OMP_NUM_THREADS\n" * 3)
    out, _ = jobs.run(
        "openpbs", f"{before} sos-exec run list --cores 2 --timeout 120", {"node1": 3, "node2": 4}
    )
    assert out.split() == [expected] * 3


@pytest.mark.parametrize("system", ["salloc", "openpbs"])
def test_an_executor_takes_the_allocation(jobs, system):
    (jobs.directory / "program.py").write_text("""
import os, subprocess
from sos_exec import Executor

def where(number):
    meet = f"touch at.{number}; until set -- at.*; [ $# = 5 ]; do sleep 0.05; done"
    subprocess.run(meet, shell=True, timeout=120)
    return os.uname().nodename

with Executor() as pool:
    print(*[future.result() for future in [pool.submit(where, number) for number in range(5)]])
""")
    out, _ = jobs.run(system, f"sos-exec hosts --json >shown; {sys.executable} program.py")
    assert Counter(out.split()) == slots_shown(jobs.read("shown"))


@pytest.mark.parametrize("how", ["absent", "declined"])
def test_ssh_takes_the_launchers_place(jobs, how):
    jobs.allow_ssh()
    (jobs.directory / "list").write_text(f"{meet(jobs.directory, 5)}; hostname\n" * 5)
    prepare, option = ("rm bin/pbsdsh", "") if how == "absent" else ("echo >bin/pbsdsh", "--launcher ssh")
    out, _ = jobs.run("torque", f"{prepare}; sos-exec run list --timeout 120 {option}")
    assert Counter(out.split()) == {"node1": 3, "node2": 2}


@pytest.mark.parametrize("where", ["-j", "torque"])
def test_mpi_over_ssh_where_no_launcher_leads(jobs, mpi_hello, where):
    """Torque's pbsdsh works only from the job's first host."""
    jobs.allow_ssh()
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  wide:
    resources: {{nodes: 2, tasks: 4}}
    cmd: $(LAUNCHER) {mpi_hello} >{jobs.directory}/ranks
""")
    if where == "-j":
        jobs.hosts.head.sos("run", "study.yaml", "-j", "2", "node3:2")
    else:
        jobs.run("torque", "sos-exec run study.yaml", {"node1": 1, "node2": 2, "node3": 2})
    first = "node1" if where == "-j" else "node2"
    assert Counter(re.findall(r"of 4 on (\w+)", jobs.read("ranks"))) == {first: 2, "node3": 2}


def test_open_mpi_launches_share_no_session_directory_and_leave_none(jobs, mpi_hello):
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  wide:
    resources: {{nodes: 2, tasks: 4}}
    cmd: |
      rank='{mpi_hello} >&2 && test -d $OMPI_FILE_LOCATION && echo $OMPI_FILE_LOCATION | cut -d/ -f1-4'
      $(LAUNCHER)[2n,2p] sh -c "$rank" >{jobs.directory}/left &
      $(LAUNCHER)[2n,2p] sh -c "$rank" >{jobs.directory}/right
      wait $!
""")
    jobs.hosts.head.sos("run", "study.yaml", "-j", "2", "node3:2")
    (left,), (right,) = (set(jobs.read(side).split()) for side in ("left", "right"))
    assert left != right
    check = f"test ! -e {left} -a ! -e {right}"
    wait_until(lambda: not jobs.hosts.head.run(f"{check} && ssh node3 {check}", status=None).returncode)


def test_a_stored_command_launches_a_rank_on_every_slot(jobs, mpi_hello):
    script = f"sos-exec execute $(sos-exec submit --hold -- '$(LAUNCHER) {mpi_hello}')"
    out, _ = jobs.run("sbatch", script)
    assert sorted(Counter(re.findall(r"of 5 on (\w+)", out)).values()) == [1, 4]


def test_a_run_inside_a_step_keeps_to_that_steps_slots(jobs):
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  one: {{resources: {{cores: 2}}, cmd: sos-exec hosts --json >{jobs.directory}/one}}
  two: {{resources: {{nodes: 2, tasks: 2}}, cmd: sos-exec hosts --json >{jobs.directory}/two}}
""")
    jobs.run("sbatch", "sos-exec run study.yaml")
    assert [list(slots_shown(jobs.read(name)).values()) for name in ("one", "two")] == [[2], [1, 1]]


@pytest.mark.parametrize("system", ["sbatch", "qsub", "openpbs", "lsf", "flux"])
def test_start_up_errors_reach_the_user(jobs, system):
    (jobs.directory / "list").write_text("sleep 100\n" * 5)
    prolog = "[ $(hostname) = $FIRST ] || { echo no licence on $(hostname) >&2; false; }"
    _, said = jobs.run(system, f"FIRST=$(hostname) sos-exec run list --prolog '{prolog}'", status=3)
    assert re.search(r"no licence on node\d", said)


@pytest.mark.parametrize("system", ["sbatch", "qsub", "lsf"])
def test_one_lost_agent_does_not_end_the_job(jobs, system):
    line = "touch on.$(hostname).$SOS_EXEC_TASK; until [ -e go ]; do sleep 0.05; done; echo done\n"
    (jobs.directory / "list").write_text(line * 5)
    jobs.start(system, "hostname >first; sos-exec run list")
    wait_until(lambda: len(list(jobs.directory.glob("on.*"))) == 5)
    (other,) = {path.name.split(".")[1] for path in jobs.directory.glob("on.*")} - {
        jobs.read("first").strip()
    }
    agents = jobs.processes(lambda process: process.name().startswith("python"), other)
    (launched,) = [process for process in agents if process.parent() not in agents]
    launched.kill()
    (jobs.directory / "go").touch()
    out, _ = jobs.finish()
    assert out == "done\n" * 5


@pytest.mark.parametrize("system", ["sbatch", "qsub"])
def test_stopping_an_mpi_step_leaves_no_rank_and_spares_the_job(jobs, system):
    (jobs.directory / "study.yaml").write_text(f"""
batch: {{mpi: mpirun}}
steps:
  stuck:
    resources: {{nodes: 2, tasks: 2}}
    cmd: $(LAUNCHER) sh -c 'touch {jobs.directory}/on.$(hostname); exec sleep 987'
""")
    script = """sos-exec run study.yaml & until set -- on.*; [ $# = 2 ]; do sleep 0.05; done
        kill $!; wait; touch stopped; until [ -e go ]; do sleep 0.05; done"""
    # Grid Engine takes up to 3 s to end a job whose qrsh was signalled.
    jobs.start(system, script + ("; sleep 4" if system == "qsub" else ""))
    wait_until((jobs.directory / "stopped").exists)
    wait_until(lambda: not jobs.processes(lambda process: "987" in process.cmdline()), 15)
    (jobs.directory / "go").touch()
    jobs.finish()


SLOW_LIST = "echo quick\n" + "touch on.$SOS_EXEC_TASK; until [ -e go ]; do sleep 0.05; done; echo slow\n" * 5


def resume_elsewhere(jobs, said):
    (jobs.directory / "go").touch()
    resumed = jobs.hosts.head.sos("resume", re.search(r"sos-exec resume (\S+)", said)[1], "-j", "2")
    assert sorted(resumed.stdout.split()) == ["quick"] + ["slow"] * 5


@pytest.mark.parametrize(("system", "shape"), [("sbatch", "-N2 -n5 -t 2"), ("qsub", "-pe mpi 5 -l h_rt=120")])
def test_the_run_stops_ahead_of_the_walltime_and_can_be_resumed(jobs, system, shape):
    (jobs.directory / "list").write_text(SLOW_LIST)
    _, said = jobs.run(system, "sos-exec run list --grace 116", shape, status=75)
    resume_elsewhere(jobs, said)


@pytest.mark.parametrize(
    ("system", "shape", "warn"),
    [
        ("sbatch", None, "scancel --full --signal=USR1 --user=root"),
        (
            "sbatch",
            None,
            "scancel --signal=USR1 --user=root",
        ),  # as --signal does: to steps, so to agents only
        ("qsub", "-pe mpi 5 -notify", "qdel -u root"),
    ],
)
def test_a_warning_signal_stops_the_run_and_spends_no_retries(jobs, system, shape, warn):
    (jobs.directory / "list").write_text(SLOW_LIST)
    jobs.start(system, "exec sos-exec run list", shape)
    wait_until(lambda: len(list(jobs.directory.glob("on.*"))) == 5)
    jobs.hosts.head.run(warn)
    _, said = jobs.finish(75)
    shown = jobs.hosts.head.sos("status", re.search(r"sos-exec resume (\S+)", said)[1], "--json", status=None)
    assert "failed" not in json.loads(shown.stdout)["counts"]
    resume_elsewhere(jobs, said)


def test_a_step_longer_than_the_time_left_is_not_started(jobs):
    (jobs.directory / "study.yaml").write_text(f"""
steps:
  long: {{resources: {{walltime: 2h}}, cmd: touch {jobs.directory}/long}}
  short: {{resources: {{walltime: 1m}}, cmd: touch {jobs.directory}/short}}
""")
    jobs.run("sbatch", "sos-exec run study.yaml", "-n2 -t 30", status=75)
    assert [(jobs.directory / name).exists() for name in ("short", "long")] == [True, False]
