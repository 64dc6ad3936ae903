"""Which of several systems is innermost.

Variables do not tell: they pass into a job nested in another, and also into a job that was merely
submitted from another. The process that started this one does.
"""

from __future__ import annotations

import os

from sos_exec.hosts.limits import read_kernel_file

_STARTERS = {
    "flux": ("flux-broker", "flux-shell"),
    "slurm": ("slurmstepd", "salloc"),
    "pbs": ("pbs_mom",),
    "lsf": ("res", "sbatchd"),
    "sge": ("sge_shepherd",),
}


def innermost_first(systems: list[str]) -> list[str]:
    """The same systems, led by the one whose process is our nearest ancestor."""
    pid = os.getppid()
    while pid and (status := read_kernel_file(f"/proc/{pid}/stat")):
        name, _, fields = status.partition("(")[2].rpartition(")")
        for system in systems:
            if any(name == starter or name.startswith(f"{starter}-") for starter in _STARTERS[system]):
                return sorted(systems, key=system.__ne__)
        pid = int(fields.split()[1])
    return systems
