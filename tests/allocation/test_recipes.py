import os
import signal

import psutil
import pytest

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Resources, Share
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import Allocation
from sos_exec.systems.config import load_config
from sos_exec.systems.mpi import TOOLS
from sos_exec.systems.mpi.launchers import Launchers
from sos_exec.systems.mpi.recipe import Parameter, Recipe
from sos_exec.workflow.launch import Launch
from tests.support.processes import assert_all_exit, live_processes

STEP = Resources(ranks=8, nodes=2, cores=2)
EVEN = (Share("a", 4, 8), Share("b", 4, 8))
UNEVEN = (Share("a", 2, 2), Share("b", 1, 1))


@pytest.fixture
def launchers(tools, tmp_path):
    def make(config="", system=None, mpi="mpirun", targets=None):
        (tmp_path / "c.yaml").write_text(config)
        targets = targets or {"a": "", "b": ""}
        allocation = system and Allocation(
            system, "1", "", (Host("a", 8), Host("b", 8)), mpi=mpi, targets=targets
        )
        return Launchers(load_config(str(tmp_path / "c.yaml")), allocation, tools.environment())

    return make


@pytest.mark.parametrize(
    ("system", "settings", "expected"),
    [
        ("slurm", {}, "srun --ntasks=8 --nodes=2 --cpus-per-task=2"),
        ("slurm", {"mpi_args": "--label  -K"}, "srun --ntasks=8 --nodes=2 --cpus-per-task=2 --label  -K"),
        ("slurm", {"mpi_args": ["-J", "a b;"]}, "srun --ntasks=8 --nodes=2 --cpus-per-task=2 -J 'a b;'"),
        (
            "slurm",
            {"mpi_args": {"protocol": "pmi2"}},
            "srun --ntasks=8 --nodes=2 --cpus-per-task=2 --mpi=pmi2",
        ),
        ("slurm", {"mpi": "MPIRUN"}, "mpirun -n 8 --map-by ppr:4:node --bind-to none"),
        ("pbs", {"bind": "rs"}, "mpirun -n 8 --map-by ppr:4:node --bind-to none"),
        ("pbs", {"mpi": "mpiexec"}, "mpiexec -n 8 -ppn 4"),
        ("pbs", {"mpi": "pals"}, "mpiexec -n 8 --ppn 4 --depth=2 --cpu-bind none"),
        (
            "flux",
            {"args": {"mpi": "spectrum"}},
            "flux run --ntasks=8 --nodes=2 --cores-per-task=2 -o mpi=spectrum",
        ),
        (
            "pbs",
            {"mpi": "flux run", "launcher_args": {"setopt": {"a": {"b": "1"}}, "unbuffered": None}},
            "flux run --ntasks=8 --nodes=2 --cores-per-task=2 --setopt=a.b=1 --unbuffered",
        ),
        ("lsf", {}, "jsrun --nrs 8 --tasks_per_rs 1 --cpu_per_rs 2 --rs_per_host 4 --bind rs"),
        (
            "lsf",
            {"rs per node": "2"},
            "jsrun --nrs 4 --tasks_per_rs 2 --cpu_per_rs 4 --rs_per_host 2 --bind packed:2",
        ),
    ],
)
def test_lines_for_each_system(launchers, system, settings, expected):
    assert launchers().unplaced(STEP, settings, system)(Launch()) == expected


def test_ranks_that_share_a_gpu_share_a_resource_set(launchers):
    line = launchers().unplaced(STEP._replace(gpus=2), {}, "lsf")(Launch())
    assert line.startswith("jsrun --nrs 4 --tasks_per_rs 2 --cpu_per_rs 4 --gpu_per_rs 1 --rs_per_host 2")


@pytest.mark.parametrize(
    ("recipe", "placement", "expected"),
    [
        ("srun", EVEN, "srun --ntasks=8 --nodes=2 --nodelist=a,b --ntasks-per-node=4 --overlap"),
        ("srun", UNEVEN, "fresh-step a:2,b:1 srun --ntasks=3 --distribution=arbitrary --overlap"),
        ("mpirun", UNEVEN, "mpirun -n 3 --host a:2,b:1 --bind-to none"),
        ("hydra", UNEVEN, "mpiexec -n 3 -hosts a:2,b:1"),
        ("pals", UNEVEN, "mpiexec -n 3 --ppn 1 --hosts a,a,b"),
        ("jsrun", UNEVEN, "on-hosts a:2,b:1 jsrun"),
        ("flux", EVEN, "flux run --ntasks=8 --nodes=2 --requires=host:a,b"),
    ],
)
def test_lines_name_the_slots_reserved(launchers, recipe, placement, expected):
    resources = Resources(ranks=sum(share.ranks for share in placement))
    assert expected in launchers().placed(resources, placement, {})(Launch(recipe=recipe))


def test_jsrun_keeps_the_resource_sets_that_a_step_describes(launchers):
    placement = tuple(share._replace(gpus=("0",)) for share in EVEN)
    line = launchers().placed(STEP, placement, {"mpi": "jsrun", "rs per node": "1"})(Launch())
    assert (
        line == "jsrun --nrs 2 --tasks_per_rs 4 --cpu_per_rs 8 --gpu_per_rs 1 --rs_per_host 1 --bind packed:2"
    )


def test_the_allocation_prefers_its_own_launcher_where_that_reaches(launchers):
    def line(**targets):
        return launchers("", "slurm", "srun", targets).placed(STEP, EVEN, {})(Launch())

    assert " srun " in line(a="", b="")
    assert "--het-group=1" in line(a="1", b="1")
    assert " mpirun " in line(a="0", b="1")
    assert " mpirun " in line(a="")
    crowded = launchers("", "slurm", "srun").placed(Resources(ranks=9), (Share("a", 9, 9),), {})
    assert " mpirun " in crowded(Launch())


def test_a_token_beats_batch_mpi_which_beats_the_systems(launchers):
    make = launchers("systems: {big: {type: slurm, mpi: hydra, mpi_args: -l}}").unplaced
    assert make(STEP, {}, "big")(Launch(ranks=2)) == "mpiexec -n 2 -l"
    assert make(STEP, {"mpi": "pals"}, "big")(Launch(ranks=2)) == "mpiexec -n 2 --depth=2 --cpu-bind none"
    assert make(STEP, {}, "big")(Launch(1, 1, "openmpi")) == "mpirun -n 1 --map-by ppr:1:node --bind-to none"


@pytest.mark.parametrize(
    ("version", "option"),
    [
        ("mpirun (Open MPI) 5.0.11", "--host"),
        ("mpirun.openmpi (OpenRTE) 4.1.4", "--host"),
        ("HYDRA build details:", "-hosts"),
    ],
)
@pytest.mark.parametrize("name", ["mpirun", "mpiexec"])
def test_the_version_tells_which_launcher_has_the_name(launchers, tools, name, version, option):
    tools.add(name, {"--version": version})
    assert f"{name} -n 8 {option} a:4,b:4" in launchers().placed(STEP, EVEN, {"mpi": name})(Launch())


@pytest.mark.parametrize("launch", [Launch(), Launch(1, 1, "mpirun"), Launch(1, 1, "srun")])
def test_a_single_rank_needs_no_mpi(launchers, launch):
    assert launchers().placed(Resources(), (Share("a", 1, 1),), {})(launch) == ""


def test_a_single_rank_uses_a_launcher_that_is_named_and_installed(launchers, tools):
    tools.add("mpirun")
    launcher = launchers().placed(Resources(), (Share("alias", 1, 1),), {})
    assert launcher(Launch()) == ""
    assert launcher(Launch(1, 1, "mpirun")).endswith(" mpirun -n 1 --host localhost:1 --bind-to none")


APRUN = """\
launchers:
  aprun:
    program: aprun
    parameters:
      threads per core: {type: integer, minimum: 1, requires: [binding]}
      binding: {type: choice, choices: [none, depth]}
      quiet: {type: flag, default: true}
      export: list
    arguments:
      - [-n, "{ranks}"]
      - [-j, "{threads per core}"]
      - [-cc, "{binding}"]
      - {when: quiet, words: [-q]}
      - {each: export, words: [-e, "{value}"]}
  srun: {extends: srun, arguments: [--label]}
  doubled: {class: "tests.allocation.test_recipes:Doubled"}
"""


class Doubled(Recipe):
    parameters = {"factor": Parameter("integer", default=2)}  # noqa: RUF012

    def words(self, layout, values):
        return ["run", str(layout.ranks * values["factor"])]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("aprun", None, "aprun -n 8 -q"),
        ("aprun", {"quiet": "No", "export": ["A=1", "B=x y"]}, "aprun -n 8 -e A=1 -e 'B=x y'"),
        ("aprun", {"threads per core": "2", "binding": "DEPTH"}, "aprun -n 8 -j 2 -cc depth -q"),
        ("srun", None, "srun --ntasks=8 --nodes=2 --cpus-per-task=2 --label"),
        ("doubled", None, "run 16"),
    ],
)
def test_users_add_and_change_recipes(launchers, name, arguments, expected):
    assert launchers(APRUN).unplaced(STEP, {"mpi": name, "mpi_args": arguments})(Launch()) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mpirn", None, "no launcher recipe 'mpirn'.*'mpirun'"),
        ("no.such:Class", None, "cannot be loaded"),
        (["srun"], None, "'mpi' must be the name"),
        ("aprun", {"bindng": "none"}, "no parameter 'bindng'.*'binding'"),
        ("aprun", {"binding": "core"}, "'binding' .* must be one of none, depth, not 'core'"),
        ("aprun", {"threads per core": "two"}, "must be a whole number from 1 up"),
        ("aprun", {"threads per core": "2"}, "needs 'binding' too"),
        ("aprun", {"quiet": "maybe"}, "must be true or false"),
        ("aprun", "-x 'open", "no closing quotation"),
        ("aprun", [["a"]], "must be one word"),
        ("jsrun", {"tasks per rs": "3"}, "8 ranks do not fill sets of 3"),
        ("jsrun", {"tasks per rs": "1", "rs per node": "3"}, "no multiple of 3"),
    ],
)
def test_bad_settings_are_explained(launchers, name, arguments, message):
    with pytest.raises(InputError, match=message):
        launchers(APRUN).unplaced(STEP, {"mpi": name, "mpi_args": arguments})(Launch())


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("{arguments: [-n]}", "'program' must be given"),
        ("{program: p, argumnets: []}", "unknown key 'argumnets'.*'arguments'"),
        ("{program: p, arguments: -n}", "must be a list"),
        ("{program: p, arguments: ['{rank}']}", "no value 'rank'.*'ranks'"),
        ("{program: p, arguments: [{ranks}]}", "put it in quotes"),
        ("{program: p, arguments: [[-n, {ranks}]]}", "in quotes"),
        ("{program: p, environment: [A]}", "NAME=VALUE"),
        ("{program: p, parameters: {a: {type: float}}}", "'type' must be one of"),
        ("{program: p, parameters: {a: {requires: b}}}", "requires 'b', which is not a parameter"),
        ("{program: p, parameters: {a: {type: integer, default: x}}}", "default must be a whole number"),
        ("{program: p, parameters: {ranks: text}}", "built-in value"),
        ("{program: p, version: '('}", "not a regular expression"),
        ("{extends: srn}", "no launcher 'srn'"),
        ("{extends: mpirun, arguments: [-v]}", "extend openmpi or hydra"),
        ("{program: p, one of: [x]}", "circle"),
        ("{class: 'os:getcwd'}", "must be a subclass"),
    ],
)
def test_bad_recipes_are_explained_with_their_line(launchers, recipe, message):
    with pytest.raises(InputError, match=rf"c\.yaml:[23]: .*{message}"):
        launchers(f"\nlaunchers:\n  x: {recipe}\n").unplaced(STEP, {"mpi": "x"})(Launch())


def test_a_rank_sees_the_gpus_of_its_own_host(shell):
    own_gpus = os.path.join(TOOLS, "own-gpus")
    show = ["--", "printenv", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
    assert (
        shell.run([own_gpus, "other=0", f"{os.uname().nodename}.example=2,3", *show]).stdout == "2,3\n2,3\n"
    )
    assert shell.run([own_gpus, "=1", *show]).stdout == "1\n1\n"
    assert "another name" in shell.run([own_gpus, "other=0", *show], status=2).stderr
    assert "mpi_args" in shell.run([own_gpus, "=1", "--", "--label", "true"], status=2).stderr


def test_a_plugin_offers_a_recipe_by_entry_point(launchers, tmp_path, monkeypatch):
    (tmp_path / "site-1.dist-info").mkdir()
    (tmp_path / "site-1.dist-info" / "METADATA").write_text("Name: site\n")
    (tmp_path / "site-1.dist-info" / "entry_points.txt").write_text(
        "[sos_exec.launchers]\ntwice = tests.allocation.test_recipes:Doubled\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert launchers().unplaced(STEP, {"mpi_args": {"factor": "3"}})(Launch(recipe="twice")) == "run 24"


@pytest.mark.parametrize("how", ["TERM", "KILL"])
def test_ranks_do_not_outlive_their_daemon(shell, how):
    rank = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 987' & wait"
    shield = shell.start([os.path.join(TOOLS, "shield"), rank])
    left = psutil.Process(int(shield.stdout.readline()))
    shield.send_signal(signal.Signals[f"SIG{how}"])
    assert shield.wait() == (1 if how == "TERM" else -signal.SIGKILL)
    assert_all_exit(lambda: live_processes(lambda process: process == left, [left.pid]))
