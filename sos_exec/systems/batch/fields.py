"""A job as the `{fields}` of header recipes and command templates.

Schedulers each read their directives in their own way, and few can escape anything. So no value may
hold a character that one of them would act on.
"""

from __future__ import annotations

import math
import os
import re

from sos_exec.core.errors import InputError
from sos_exec.systems.batch.system import Job
from sos_exec.systems.batch.tools import is_plain

FIELD = re.compile(r"\{([a-z_]+)\}")
SCHEDULER_LOG = "scheduler.log"  # beside the script
_SITE_WORD = re.compile(r"[\w@*][\w.@:,+/=*-]*")
_LONGEST_NAME = 64
_LONGEST_COMMENT = 200


def job_fields(job: Job, script: str) -> dict[str, str | None]:
    """None marks what the job does not ask for."""
    nodes = job.nodes or (1 if job.ranks == 1 else 0)
    chunks = nodes or job.ranks  # the pieces that the scheduler may put on different hosts
    ranks_per_chunk = math.ceil(job.ranks / chunks)
    cores_per_chunk = ranks_per_chunk * job.cores
    total_cores = job.ranks * job.cores
    memory = math.ceil(job.memory / 2**20)
    seconds = math.ceil(job.walltime or 0)
    log = os.path.join(os.path.dirname(script), SCHEDULER_LOG)
    fields = {
        "name": _name(job.label or job.name),
        "comment": _comment(job.comment or ""),
        "log": log if is_plain(log) else os.devnull,
        **{key: site_word(key, getattr(job, key)) for key in ("queue", "bank", "reservation", "qos")},
        "nodes": nodes,
        "ranks": job.ranks,
        "cores": job.cores,
        "total_cores": total_cores,
        "cores_per_node": nodes and cores_per_chunk,
        "even_ranks_per_node": nodes and job.ranks % nodes == 0 and ranks_per_chunk,
        "cores_on_one_node": nodes == 1 and total_cores > 1 and total_cores,
        "cores_on_many_nodes": nodes != 1 and total_cores,
        "placement": "scatter" if nodes > 1 else "free",
        "chunks": chunks,
        "ranks_per_chunk": ranks_per_chunk,
        "cores_per_chunk": cores_per_chunk,
        "memory_mb": memory,
        "memory_mb_per_core": math.ceil(memory / cores_per_chunk),
        "total_memory_mb": memory * chunks,
        "gpus": job.gpus,
        "seconds": seconds,
        "minutes": math.ceil(seconds / 60),
        "walltime": seconds and f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
    }
    switches = {"if_exclusive": job.exclusive, "if_many_nodes": nodes > 1}
    return {
        **{name: str(value) if value else None for name, value in fields.items()},
        **{name: "" if on else None for name, on in switches.items()},
    }


def _name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.+-]+", "_", text)
    return (name if name[:1].isalpha() else f"job_{name}")[:_LONGEST_NAME]  # Grid Engine wants a letter first


def _comment(text: str) -> str:
    return " ".join(re.sub(r"[^\w.,:;!?()/+=%@-]", " ", text).split())[:_LONGEST_COMMENT]


def site_word(key: str, value: str | None) -> str | None:
    if value and not _SITE_WORD.fullmatch(value):
        raise InputError(f"{value!r} cannot be the name of a {key}: use one word, without quotes")
    return value
