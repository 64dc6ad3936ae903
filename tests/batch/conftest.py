import os
import re

import pytest

from tests.batch.schedulers import STANDINS, Scheduler, install_standin

CUSTOM_SLURM = {
    "type": "custom",
    "submit": "sbatch {script}",
    "job_id": r"batch job (\d+)",
    "status": "squeue --noheader --states=all --format '%i %T' | awk '{print $1, $2}'",
    "kill": "scancel {ids}",
    "header": "slurm",
}
# name: the family and dialect of its stand-in, its settings, and the option that holds a job
STANDIN_SYSTEMS = {
    "openpbs": ("pbs", "openpbs", {"type": "pbs"}, "-h"),
    "torque": ("pbs", "torque", {"type": "pbs"}, "-h"),
    "lsf": ("lsf", "lsf", {"type": "lsf"}, "-H"),
    "openlava": ("lsf", "openlava", {"type": "lsf"}, "-H"),
    "flux": ("flux", "flux", {"type": "flux"}, "--urgency=0"),
    "pbs-drmaa": ("pbs", "torque", {"type": "pbs-drmaa", "library": "/opt/libdrmaa-pbs.so"}, "-h"),
    "lsf-drmaa": ("lsf", "lsf", {"type": "lsf-drmaa", "library": "/opt/libdrmaa-lsf.so"}, "-H"),
}
REAL_SYSTEMS = {
    "slurm": ({"type": "slurm"}, "--hold"),
    "sge": ({"type": "sge"}, "-h"),
    "sge-drmaa": ({"type": "sge-drmaa"}, "-h"),
    "custom": (CUSTOM_SLURM, "--hold"),
}
EVERY_SYSTEM = [
    "local",
    *STANDIN_SYSTEMS,
    *(pytest.param(name, marks=pytest.mark.cluster) for name in REAL_SYSTEMS),
]


@pytest.fixture
def open_scheduler(request, shell, home, tmp_path):
    def standin(name):
        family, dialect, settings, hold = STANDIN_SYSTEMS[name]
        variables = {"PATH": f"{install_standin(tmp_path, family, dialect)}:{os.environ['PATH']}"}
        if "drmaa" in name:
            variables["PYTHONPATH"] = STANDINS / "queue_drmaa"
        down = tmp_path / "queue" / "down"
        return Scheduler(
            shell.through([], variables),
            home,
            settings,
            hold=hold,
            down=lambda: down.touch() or {},
            wrong_id="fx9999" if name == "flux" else "9999",
        )

    def real(name):
        cluster = request.getfixturevalue("batch_cluster")

        def down():
            """The cluster is shared, so clients are pointed at a port of node1 where nothing listens."""
            conf = re.sub(
                r"(?m)^Node.*\n|^Part.*\n", "", (cluster.state / "slurm/etc/slurm.conf").read_text()
            )
            (tmp_path / "slurm.conf").write_text(f"{conf}SlurmctldPort=6999\nMessageTimeout=1\n")
            return {"SLURM_CONF": tmp_path / "slurm.conf", "SGE_QMASTER_PORT": "6999"}

        settings, hold = REAL_SYSTEMS[name]
        return Scheduler(cluster.head, home, settings, hold=hold, down=down, wrong_id="999999")

    def open_(name):
        if name == "local":
            return Scheduler(shell, home, {"type": "local"}, wrong_id=f"1.1@{os.uname().nodename}")
        return real(name) if name in REAL_SYSTEMS else standin(name)

    return open_


@pytest.fixture(params=EVERY_SYSTEM)
def scheduler(request, open_scheduler):
    return open_scheduler(request.param)


@pytest.fixture
def pbs(open_scheduler):
    """The OpenPBS stand-in: the quickest system with a queue, for tests of what all systems share."""
    return open_scheduler("openpbs")


@pytest.fixture
def slurm(open_scheduler, batch_cluster):
    return open_scheduler("slurm")
