"""Header recipes, and the script around them."""

import re

import pytest

from sos_exec.systems.batch.catalog import BUILT_IN, Catalog
from sos_exec.systems.batch.script import job_script
from sos_exec.systems.batch.spool import Spool
from sos_exec.systems.batch.system import Job
from sos_exec.systems.config import load_config

WIDE = Job("sim", queue="long", bank="lab", nodes=2, ranks=8, cores=2, memory=2**30, gpus=1, walltime=5400)
WITH_HEADERS = [kind for kind in BUILT_IN if kind not in ("local", "custom")]


@pytest.fixture
def site(tmp_path):
    def load(name, config=""):
        (tmp_path / "config.yaml").write_text(config)
        return Catalog(load_config(str(tmp_path / "config.yaml"))).site(name)

    return load


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (
            "slurm",
            "--job-name=sim --output=/j/scheduler.log --partition=long --account=lab --nodes=2 --ntasks=8 "
            "--ntasks-per-node=4 --cpus-per-task=2 --mem=1024M --gres=gpu:1 --time=01:30:00 --no-kill",
        ),
        (
            "openpbs",
            "-N sim -S /bin/bash -o /j/scheduler.log -j oe -q long -A lab "
            "-l select=2:ncpus=8:mpiprocs=4:mem=1024mb:ngpus=1 -l place=scatter -l walltime=01:30:00",
        ),
        (
            "torque",
            "-N sim -S /bin/bash -o /j/scheduler.log -j oe -q long -A lab -l nodes=2:ppn=8:gpus=1 "
            "-l walltime=01:30:00 -l mem=2048mb",
        ),
        (
            "lsf",
            '-J sim -o /j/scheduler.log -q long -G lab -n 16 -R "span[ptile=8]" -M 1024MB -gpu num=1 -W 90',
        ),
        (
            "sge",
            "-N sim -S /bin/bash -o /j/scheduler.log -j y -notify -w e -q long -A lab -pe mpi 16 "
            "-l mem_free=128M -w n -l gpu=1 -l h_rt=01:30:00",
        ),
        (
            "flux",
            "--job-name=sim --output=/j/scheduler.log --queue=long --setattr=system.bank=lab --nodes=2 "
            "--nslots=2 --cores-per-slot=8 --gpus-per-slot=1 --time-limit=5400s",
        ),
    ],
)
def test_each_scheduler_is_asked_in_its_own_words(site, system, expected):
    assert " ".join(site(system).options(WIDE, "/j/job.sh")) == expected


def test_a_threaded_task_is_kept_on_one_host(site):
    job = Job("sim", cores=4)
    assert {"--nodes=1", "--cpus-per-task=4"} <= set(site("slurm").options(job, "/j/job.sh"))
    assert "-pe smp 4" in site("sge").options(job, "/j/job.sh")
    assert '-R "span[ptile=4]"' in site("lsf").options(job, "/j/job.sh")


@pytest.mark.parametrize("system", WITH_HEADERS)
def test_every_scheduler_is_told_of_a_need_for_whole_hosts(site, system):
    options = site(system).options
    assert options(WIDE._replace(exclusive=True), "/j/job.sh") != options(WIDE, "/j/job.sh")


def test_on_openpbs_a_reservation_is_the_last_queue_named(site):
    options = site("openpbs").options(WIDE._replace(reservation="R7"), "/j/job.sh")
    assert [option for option in options if option.startswith("-q")] == ["-q long", "-q R7"]


def test_a_recipe_can_be_changed_extended_and_given_fields(site):
    config = """
headers:
  slurm:
    lines: {mail: --mail-type=END, comment: }
  fast:
    extends: slurm
    defaults: {chip: any}
    lines: {gpus: "--gpus-per-node={chip}:{gpus}", ranks: }
systems:
  big: {type: slurm, header: fast, chip: a100, options: ["#SBATCH --nice=5"]}
"""
    header = site("big", config).header(WIDE._replace(comment="text"), "/j/job.sh").splitlines()
    assert header[-2:] == ["#SBATCH --mail-type=END", "#SBATCH --nice=5"]
    assert "#SBATCH --gpus-per-node=a100:1" in header
    assert not [line for line in header if re.search("--comment|--ntasks=|--gres", line)]


@pytest.mark.parametrize("system", WITH_HEADERS)
def test_names_comments_and_paths_stay_text(site, system):
    text = "1 a\"b'c\\ $(touch x) `y` %j\n#SBATCH --evil\n#$ --evil\r#PBS --evil\n#BSUB --evil\u2028é"
    script = job_script(site(system), Job(text, comment=text), Spool(f"/tmp/{text}"), ["echo", text], "")
    prefix = site(system).recipe.prefix
    directives = [line for line in script.splitlines()[1:] if line.startswith("#")]
    assert len(directives) == len(site(system).options(Job("plain", comment="plain"), "/j/job.sh"))
    for line in directives:
        assert re.fullmatch(r"""([^"'$`\\#%]|"[^"'$`\\]*")*""", line.removeprefix(prefix)), line
    assert "/dev/null" in "".join(directives)
