"""From a step's resource keys, over the `batch` defaults, to what its instances ask for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Policy, Resources
from sos_exec.core.units import parse_duration, parse_size, parse_walltime
from sos_exec.workflow import schema
from sos_exec.workflow.document import Node, Table, Text, plain
from sos_exec.workflow.launch import Launch
from sos_exec.workflow.plan import Request
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.shapes import Scalar
from sos_exec.workflow.spec import Spec, StepSpec

T = TypeVar("T")

_TOTALS = frozenset(["tasks", "cores", "procs"])
_SIZES = _TOTALS | {"nodes"}
_NEEDS = _SIZES | {"cores per task", "gpus", "mem", "exclusive", "queue"}
_NEW_IN_BATCH = ("mem", "retries", "timeout")  # Maestro's own keys there are only for job headers
_GPUS_BY_RANK = ("flux", "lsf")  # where Maestro counts them so


class Defaults(NamedTuple):
    """From the command line, for steps that do not say."""

    resources: Resources = Resources()
    policy: Policy = Policy()
    shell: str | None = None


def inherit(spec: Spec, step: StepSpec) -> dict[str, Node]:
    """The step's settings, over those of `batch` that apply to it."""
    own, batch = step.settings, spec.batch
    if spec.maestro_shape:
        return {**{key: batch[key] for key in _NEW_IN_BATCH if key in batch}, **own}
    overruled: set[str] = {"adapter"}
    if own.keys() & _TOTALS:
        overruled |= _TOTALS
    if "cores" in own or ("procs" in own and not step.procs_are_ranks):
        overruled.add("cores per task")
    if own.get("adapter") == "local" and batch.get("type", "local") != "local":
        overruled |= _NEEDS | {"walltime"}  # those size the jobs
    return {**{key: value for key, value in batch.items() if key not in overruled}, **own}


class Sizing:
    """One step's settings for one row of values: checked, and turned into numbers."""

    def __init__(
        self, spec: Spec, step: StepSpec, settings: dict[str, Node], defaults: Defaults, problems: Problems
    ) -> None:
        self._spec = spec
        self._step = step
        self._settings = settings
        self._defaults = defaults
        self._problems = problems
        for key, node in settings.items():
            shape = schema.RESOURCES[key].shape if key in schema.RESOURCES else None
            if isinstance(shape, Scalar) and shape is not schema.TEXT:
                self._checked(key, node, shape)
        self._nodes = self._count("nodes")
        self._ranks, self._cores = self._divide_cores()
        if self._ranks and self._nodes > self._ranks:
            if "nodes" not in step.settings:
                self._nodes = 0
            elif not spec.maestro_shape:
                self._error("nodes", f"{self._nodes} nodes are more than its {self._ranks} ranks")

    def readable(self) -> dict[str, str]:
        """The values of `$(resources.KEY)`: what is written, and the counts that follow from it."""
        ranks = self._ranks or self._nodes or 1
        total = ranks * self._cores
        counts = {"tasks": ranks, "cores": total, "procs": total, "cores per task": self._cores}
        counts |= {"nodes": self._nodes or 1, "gpus": self._defaults.resources.gpus}
        written = {**self._spec.batch, **self._settings}
        for key in counts.keys() - (self._settings.keys() & self._step.settings.keys()) - {"gpus"}:
            written.pop(key, None)
        texts = {key: str(value) for key, value in written.items() if isinstance(value, Text)}
        texts |= {synonym: texts[key] for synonym, key in schema.SYNONYMS.items() if key in texts}
        return {key: str(count) for key, count in counts.items()} | texts

    def request(self, launches: dict[Launch, int]) -> Request:
        """`launches` gives the line of each token."""
        spec, settings, defaults = self._spec, self._settings, self._defaults
        ranks, nodes = self._fit(launches)
        adapter = settings.get("adapter")
        sized = settings.keys() & (_SIZES if spec.maestro_shape else _NEEDS)
        system = adapter or (spec.batch.get("adapter") or spec.batch.get("type") if sized else None)
        gpus = self._count("gpus", defaults.resources.gpus)
        if spec.maestro_shape and system in _GPUS_BY_RANK and "gpus" in settings and gpus:
            nodes = nodes or 1
            gpus *= -(-ranks // nodes)
        resources = Resources(
            cores=self._cores,
            memory=self._parsed("mem", parse_size, defaults.resources.memory),
            gpus=gpus,
            ranks=ranks,
            nodes=nodes,
            exclusive=self._is_exclusive(),
        )
        timeout = self._parsed("timeout", parse_duration, defaults.policy.timeout)
        walltime = self._parsed(
            "walltime", _lsf_walltime if system == "lsf" and spec.maestro_shape else _walltime, None
        )
        return Request(
            resources,
            Policy(self._count("retries", defaults.policy.retries), timeout or None),
            walltime or None,
            str(adapter) if adapter else None,
            str(system) if system and system != "local" else None,
            tuple(launches),
            {str(key): plain(value) for key, value in {**spec.batch, **settings}.items()},
        )

    def _divide_cores(self) -> tuple[int, int]:
        """Ranks, 0 if nothing says how many, and the cores of each."""
        ranks = self._count("tasks")
        total_key = "cores" if "cores" in self._settings or self._step.procs_are_ranks else "procs"
        total, each, procs = self._count(total_key), self._count("cores per task"), self._count("procs")
        if self._step.procs_are_ranks:
            if ranks and procs and ranks != procs:
                self._error(
                    "tasks", f"'tasks' is {ranks}, but 'procs' under 'run' also counts ranks and is {procs}"
                )
            ranks = ranks or procs
        elif procs and total and procs != total:
            self._error(
                "procs", f"'procs' ({procs}) and 'cores' ({total}) both count all its cores; keep one"
            )
        if not total:
            return ranks, each or self._defaults.resources.cores
        if ranks and each:
            if ranks * each != total:
                self._error(
                    total_key,
                    f"{ranks} tasks of {each} cores make {ranks * each}, but '{total_key}' is {total}",
                )
            return ranks, each
        parts = ranks or each or self._nodes or 1
        if total % parts:
            among = "tasks" if ranks else "cores per task" if each else "nodes"
            self._error(total_key, f"'{total_key}' ({total}) is not a multiple of '{among}' ({parts})")
        share = max(total // parts, 1)
        return (share, each) if each else (parts, share)

    def _fit(self, launches: dict[Launch, int]) -> tuple[int, int]:
        """Ranks and nodes. What the step leaves out, its widest token says. Tokens are checked one by one."""
        ranks, nodes = self._ranks, self._nodes
        for launch, line in launches.items():
            for noun, asked, held in (("ranks", launch.ranks, ranks), ("nodes", launch.nodes, nodes)):
                if asked and held and asked > held:
                    message = f"$(LAUNCHER) asks for {asked} {noun}, but step '{self._step.name}' has {held}"
                    self._problems.error(line, message + self._ranks_hint())
        if launches and ranks == 1 and (hint := self._ranks_hint()):
            self._problems.warn(min(launches.values()), f"$(LAUNCHER) starts one rank{hint}")
        nodes = nodes or max((launch.nodes or 0 for launch in launches), default=0)
        if launches and 0 < ranks < nodes:
            return ranks, ranks
        return max(ranks or max((launch.ranks or 0 for launch in launches), default=0), nodes, 1), nodes

    def _ranks_hint(self) -> str:
        is_likely_slip = "procs" in self._settings and "tasks" not in self._settings and self._cores > 1
        if is_likely_slip and not self._step.procs_are_ranks:
            return "; under 'resources', 'procs' counts cores and 'tasks' counts ranks"
        return ""

    def _is_exclusive(self) -> bool:
        node = self._settings.get("exclusive")
        node = node.get("allocation") if isinstance(node, Table) else node
        if node is None or not self._checked("exclusive", node, schema.SWITCH):
            return False
        return str(node).lower() in ("true", "yes", "on")

    def _checked(self, key: str, node: Node, shape: Scalar) -> bool:
        sound = isinstance(node, Text) and "$(" not in node and shape.accepts(node)
        if not sound:
            self._error(key, f"'{key}' must be {shape.expected}, not {str(node)[:60]!r}")
        return sound

    def _count(self, key: str, default: int = 0) -> int:
        node = self._settings.get(key)
        sound = isinstance(node, Text) and "$(" not in node and schema.AMOUNT.accepts(node)
        return int(float(str(node))) if sound else default

    def _parsed(self, key: str, parse: Callable[[str], T], default: T) -> T:
        try:
            return parse(str(self._settings[key])) if key in self._settings else default
        except InputError as error:
            self._error(key, f"'{key}': {error}")
            return default

    def _error(self, key: str, message: str) -> None:
        self._problems.error(self._settings[key].line, f"step '{self._step.name}': {message}")


def _walltime(text: str) -> float | None:
    return None if text.strip().lower() in ("", "inf", "infinite", "unlimited") else parse_walltime(text)


def _lsf_walltime(text: str) -> float | None:
    return _walltime(f"{text}:00" if text.count(":") == 1 else text)
