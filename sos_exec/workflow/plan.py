"""A workflow, expanded: everything needed to run its instances in the pool or as batch jobs.

Scripts are rendered when asked for, not kept.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sos_exec.core.graph import Graph
from sos_exec.core.resources import Policy, Resources
from sos_exec.workflow.launch import Launch, Launcher, fill_launches
from sos_exec.workflow.tokens import Template

STATUS_FILE = "status.csv"
_NAMED_IN_SCRIPTS = ("slurm", "lsf", "flux")  # as Maestro does, wherever the script then runs


class Request(NamedTuple):
    """What an instance asks for. Instances of a step that ask alike share one object."""

    resources: Resources  # as written: `cores` for each rank, `nodes` 0 if not given
    policy: Policy  # `retries` and `timeout`
    walltime: float | None  # seconds
    adapter: str | None  # the step's own `adapter` or `sched`; "local" means the pool
    system: str | None  # `adapter`, else `batch.type` where that applies; None is the pool
    launches: tuple[Launch, ...]  # the distinct $(LAUNCHER) tokens of its scripts
    settings: dict[str, Any]  # `batch`, overlaid with the step's own keys: text, or lists and dicts of text

    @property
    def time_limit(self) -> float | None:
        return min(filter(None, (self.walltime, self.policy.timeout)), default=None)


class Step(NamedTuple):
    name: str
    line: int
    directory: str  # relative to the study
    instances: range  # their numbers in the plan
    parameters: tuple[str, ...]  # the keys that it uses, sorted
    depends: tuple[str, ...]  # as written
    parents: tuple[str, ...]  # the steps that those name
    description: Template
    cmd: Template  # with `env.sources` and `pre` before it
    restart: Template | None
    post: Template | None
    inputs: tuple[Template, ...]
    outputs: tuple[Template, ...]
    shell: str
    preamble: str  # `set -eo pipefail`, where that applies


class Instance(NamedTuple):
    """One task: a step with one combination of the parameters that it uses."""

    name: str  # unique; holds any character that a value does
    step: Step
    row: int  # the first row of the parameter table with this combination
    workspace: str  # relative to the study
    stem: str  # of its scripts and logs; unique, and safe as a file name
    request: Request


class Parameter(NamedTuple):
    """One column of the parameter table."""

    name: str
    values: list[str]
    labels: list[str]


class Sweep(NamedTuple):
    table: dict[str, Parameter]
    variables: dict[str, str]  # those that a generator set


class Repository(NamedTuple):
    """A git dependency, cloned before any step."""

    url: str
    destination: str
    revision: str | None
    line: int


class Plan(NamedTuple):
    name: str
    path: str  # of the spec, as messages show it
    text: str  # of the spec
    maestro_shape: bool
    directory: str  # the study's, absolute
    steps: list[Step]  # in the order written
    instances: list[Instance]  # by step, then by row
    sweep: Sweep
    batch: dict[str, Any]
    repositories: list[Repository]
    edges: list[tuple[int, int]]  # child and parent instances
    funnels: dict[range, list[range]]  # the instances of a step, and those that wait for all of them
    warnings: list[str]

    def graph(self) -> Graph:
        """A fresh state machine, whose tasks are the instances' numbers."""
        graph = Graph(len(self.instances))
        for child, parent in self.edges:
            graph.require(child, parent)
        for parents, waiting in self.funnels.items():
            group = graph.group(parents)
            for children in waiting:
                for child in children:
                    graph.require(child, group)
        return graph

    def workspace(self, instance: Instance) -> str:
        return f"{self.directory}/{instance.workspace}"

    def parameters(self, instance: Instance) -> dict[str, str]:
        return {key: self.sweep.table[key].values[instance.row] for key in instance.step.parameters}

    def script(
        self, instance: Instance, body: Template, launcher: Launcher | None = None, header: str = ""
    ) -> str:
        """The whole file for the step's `cmd`, `restart` or `post`. Without `launcher`, tokens stay open."""
        step = instance.step
        text = body.render(instance.row)
        if launcher and instance.request.launches:
            text = fill_launches(text, launcher)
        return f"#!{step.shell}\n{header}\n{step.preamble}{text}\n"

    def script_path(self, instance: Instance, body: Template) -> str:
        step, system = instance.step, self.batch.get("type")
        if body is step.post:
            return f"{self.log(instance)}.post.sh"
        kind = "" if body is step.cmd else ".restart"
        return f"{self.log(instance)}{kind}{f'.{system}' if system in _NAMED_IN_SCRIPTS else ''}.sh"

    def log(self, instance: Instance) -> str:
        """Its logs are this, then `.PID.out` and `.PID.err`."""
        return f"{self.directory}/{instance.workspace}/{instance.stem}"

    def post_log(self, instance: Instance) -> str:
        """Hidden, so that a funnel's `*.out` finds only what `cmd` wrote."""
        return f"{self.directory}/{instance.workspace}/.{instance.stem}.post"

    def requests(self, step: Step) -> list[Request]:
        """The distinct ones of its instances."""
        asked = (self.instances[number].request for number in step.instances)
        return list({id(request): request for request in asked}.values())
