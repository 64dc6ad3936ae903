"""Builds of Python that lack a function, played by this one with the function removed."""

import os
import subprocess
import sys

SCRIPT = """
import os
from sos_exec import Executor
with Executor(1) as pool:
    assert pool.submit(lambda data: (data, hasattr(os, "memfd_create")), bytes(1 << 21)).result() == (
        bytes(1 << 21), False
    )
"""


def test_a_python_without_memfd_create_works_as_condas_must(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nvars(os).pop('memfd_create', None)")
    subprocess.run([sys.executable, "-c", SCRIPT], env={**os.environ, "PYTHONPATH": tmp_path}, check=True)
