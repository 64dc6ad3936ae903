"""How steps relate: which wait for which, and so which parameters each one uses."""

from __future__ import annotations

from collections import Counter, deque

from sos_exec.workflow.ordering import describe_cycle, in_dependency_order
from sos_exec.workflow.problems import Problems, suggestion
from sos_exec.workflow.spec import StepSpec

_MOST_SUGGESTIONS = 10  # each compares against every step


class Links:
    """Dependencies by step name, in any order of declaration."""

    def __init__(self, steps: dict[str, StepSpec], declared: set[str], problems: Problems) -> None:
        self.parents: dict[str, list[str]] = {}  # waited for row by row
        self.funnelled: dict[str, list[str]] = {}  # waited for as a whole
        self._steps = steps
        self._problems = problems
        self._unknown = 0
        for name, step in steps.items():
            self._read_depends(name, step, declared)
        self._needs = {name: self.parents[name] + self.funnelled[name] for name in steps}
        self._order, cycles = in_dependency_order(self._needs)
        for cycle in cycles:
            line = next(
                entry.line for entry in steps[cycle[0]].depends if self._parse(entry)[0] == (cycle * 2)[1]
            )
            what = "steps wait for one another" if len(cycle) > 1 else "a step waits for itself"
            problems.error(line, f"{what}: {describe_cycle(cycle)}")

    def inherit_parameters(self, used: dict[str, set[str]], named: dict[str, dict[str, int]]) -> None:
        """Add to each step's parameters those of its parents, and of the steps whose workspace it names."""
        heirs: dict[str, list[str]] = {}
        for name in self._order:
            sources = named[name].keys() - self.funnelled[name] if named[name] else ()
            for source in (*self.parents[name], *sources):
                heirs.setdefault(source, []).append(name)
        # One pass in this order would do, except that a step may name the workspace of a later one.
        changed = deque(name for name in self._order if used[name])
        while changed:
            source = changed.popleft()
            for heir in heirs.get(source, ()):
                if not used[source] <= used[heir]:
                    used[heir] |= used[source]
                    changed.append(heir)

    def warn_of_unordered(self, named: dict[str, dict[str, int]]) -> None:
        """Naming a workspace does not wait for its step, which matters now that steps run side by side."""
        distant = {other for name in self._order for other in named[name].keys() - {name, *self._needs[name]}}
        if not distant:
            return
        bits = {name: position for position, name in enumerate(distant)}
        readers = Counter(parent for needs in self._needs.values() for parent in needs)
        lineage: dict[str, int] = {}  # a bit for itself and each ancestor, kept while a child is to come
        for name in self._order:
            mask = 1 << bits[name] if name in bits else 0
            for parent in self._needs[name]:
                mask |= lineage.get(parent, 0)
                readers[parent] -= 1
                if not readers[parent]:
                    lineage.pop(parent, None)
            if readers[name]:
                lineage[name] = mask
            for other, line in named[name].items():
                if other in bits and not mask >> bits[other] & 1:
                    message = f"step '{name}' names the workspace of '{other}' but does not wait for it"
                    self._problems.warn(line, f"{message}; add it to 'depends' if it reads files there")

    def _parse(self, entry: str) -> tuple[str, bool]:
        """The parent, and whether it is funnelled."""
        if entry in self._steps or not entry.endswith("*"):
            return str(entry), False
        shorter = entry[:-1].removesuffix("_")
        return shorter if shorter in self._steps or entry[:-1] not in self._steps else entry[:-1], True

    def _read_depends(self, name: str, step: StepSpec, declared: set[str]) -> None:
        self.parents[name], self.funnelled[name] = [], []
        seen = set()
        for entry in step.depends:
            parent, is_funnel = self._parse(entry)
            if (parent, is_funnel) in seen:
                self._problems.error(entry.line, f"step '{name}' lists '{entry}' twice in 'depends'")
            elif parent in self._steps:
                (self.funnelled if is_funnel else self.parents)[name].append(parent)
            elif parent not in declared:
                self._unknown += 1
                advice = suggestion(parent, self._steps) if self._unknown <= _MOST_SUGGESTIONS else ""
                if "," in entry:
                    advice = "; write several as a list, [a, b]"
                elif "*" in entry and not advice:
                    advice = "; NAME_* means every instance of the step NAME, and is not a pattern"
                self._problems.error(
                    entry.line, f"step '{name}' depends on '{entry}', which is no step{advice}"
                )
            seen.add((parent, is_funnel))
