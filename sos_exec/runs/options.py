"""The options of a run, as given on the command line and recorded with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sos_exec.core.resources import Policy, Resources


class Options(NamedTuple):
    """None means not given. Times are seconds, sizes are bytes and paths are absolute."""

    hosts: Sequence[str] = ()  # the words of -j
    queue: str | None = None
    output: str | None = None
    config: str | None = None
    # for each task
    cores: int | None = None
    memory: int | None = None
    gpus: int | None = None
    retries: int | None = None
    timeout: float | None = None
    # for a batch job
    nodes: int | None = None
    cores_per_node: int | None = None
    walltime: float | None = None
    trunk_size: int | None = None
    # for the run
    fail_fast: bool = False
    keep_order: bool = False
    shell: str | None = None
    grace: float | None = None
    # for a workflow
    pgen: str | None = None
    pargs: Sequence[str] = ()
    rlimit: int | None = None
    throttle: int | None = None
    hashws: bool = False
    # for the hosts
    launcher: str = "auto"
    python: str | None = None
    prolog: str | None = None
    workdir: str | None = None
    interface: str | None = None
    env: Sequence[str] = ()  # names of further variables to record

    @property
    def resources(self) -> Resources:
        return Resources(cores=self.cores or 1, memory=self.memory or 0, gpus=self.gpus or 0)

    @property
    def policy(self) -> Policy:
        return Policy(retries=self.retries or 0, timeout=self.timeout)

    @property
    def queued(self) -> bool:
        """Whether -q sends the work to an execution system."""
        return self.queue not in (None, "none")
