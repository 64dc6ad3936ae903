"""The examples of docs/clusters.md and docs/mpi.md."""

import re
import shutil

import pytest

from sos_exec.core.resources import Resources
from sos_exec.systems.config import load_config
from sos_exec.systems.mpi.launchers import Launchers
from sos_exec.workflow.launch import Launch
from tests.support.processes import wait_until
from tests.support.shell import ROOT


def example(page, mark):
    (found,) = [
        text
        for text in re.findall(r"(?s)```\w+\n(.*?)```", (ROOT / "docs" / page).read_text())
        if mark in text
    ]
    return found


@pytest.mark.parametrize(("mark", "submit"), [("#SBATCH", "sbatch"), ("#$ -S", "qsub -sync y")])
def test_the_job_scripts_run_the_mpi_study(batch_cluster, mpi_hello, tmp_path, mark, submit):
    (tmp_path / "job.sh").write_text(example("clusters.md", mark))
    (tmp_path / "study.yaml").write_text(example("mpi.md", "solver"))
    shutil.copy(mpi_hello, tmp_path / "solver")
    batch_cluster.head.run(f"{submit} job.sh")
    wait_until(lambda: not batch_cluster.head.run("squeue --noheader").stdout, 120)  # --wait looks too seldom
    (output,) = tmp_path.glob("study_*/solve/*.out")
    assert len(set(re.findall(r"rank \d of 4 on (\w+)", output.read_text()))) == 2


def test_the_recipes(tmp_path, monkeypatch):
    (tmp_path / "pairs.py").write_text(example("mpi.md", "class Pairs"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "config.yaml").write_text(example("mpi.md", "aprun:") + "  pairs: {class: 'pairs:Pairs'}\n")
    launchers = Launchers(load_config(str(tmp_path / "config.yaml")), None, {})
    launcher = launchers.unplaced(Resources(ranks=8, nodes=2), {})
    assert [launcher(Launch(recipe=name)) for name in ("aprun", "srun", "pairs")] == [
        "aprun -n 8 -N 4 -q",
        "srun --ntasks=8 --nodes=2 --label",
        "pairrun --groups 4",
    ]


def test_the_batch_block(sos, tmp_path):
    (tmp_path / "study.yaml").write_text(example("mpi.md", "mpi_args:") + example("mpi.md", "solver"))
    sos("run", "study.yaml", "--dry", "-o", "out")
    assert "--bind-to core --mca btl ^openib /" in (tmp_path / "out/solve/solve.sh").read_text()
