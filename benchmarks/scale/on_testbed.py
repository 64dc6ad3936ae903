"""Runs a measurement on the first host of a test cluster of its own. That takes root."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CLUSTER = ROOT / "testbed" / "cluster"


def run_on_testbed(measure, hosts):
    """Brings the hosts up and runs this same script on node1, where it calls `measure`."""
    if os.environ.get("SOS_BENCHMARK_INSIDE"):
        return measure()
    compileall.compile_dir(ROOT / "sos_exec", quiet=1)  # as installing it would
    with tempfile.TemporaryDirectory(prefix="sos-scale-") as directory:
        environment = os.environ | {
            "SOS_CLUSTER_DIR": f"{directory}/cluster",
            "SOS_EXEC_HOME": f"{directory}/home",
            "SOS_BENCHMARK_INSIDE": "1",
        }
        subprocess.run([CLUSTER, "up", str(hosts)], env=environment, check=True)
        try:
            again = [sys.executable, os.path.abspath(sys.argv[0]), *sys.argv[1:]]
            status = subprocess.call([CLUSTER, "on", "node1", *again], env=environment, cwd=directory)
        finally:
            subprocess.run([CLUSTER, "down"], env=environment, check=True)
    sys.exit(status)
