"""`run --dry`: write the scripts and print the plan, with no host, scheduler or network."""

from __future__ import annotations

import os
import sys
from collections import Counter

from sos_exec.core.units import format_duration, format_size
from sos_exec.core.words import counted
from sos_exec.runs.store import Run
from sos_exec.runs.study.attic import Attic
from sos_exec.runs.study.directory import keep_sources, refuse_earlier_study, writing
from sos_exec.runs.study.fitting import reserved_in_job
from sos_exec.runs.study.memory import Memory
from sos_exec.runs.study.meta import write_parameters
from sos_exec.runs.study.planning import plan_run
from sos_exec.runs.study.routes import Routes
from sos_exec.runs.study.status import StatusTable
from sos_exec.workflow.plan import Instance, Plan, Request, Step

_HEADINGS = ("STEP", "INSTANCES", "RESOURCES", "RUNS ON", "AFTER")
_MOST_KINDS = 3  # of request, shown for one step


def dry_study(run: Run) -> None:
    if run.options.output:
        refuse_earlier_study(run.options.output, run)
    routes = Routes(run.options)
    plan = plan_run(run, run.file, Memory(), routes)
    for warning in plan.warnings:
        print(f"sos-exec: {warning}", file=sys.stderr)
    keep_sources(plan, run.options.pgen)
    with writing(plan.directory):
        Attic(plan, "dry").take_dry_workspaces()
        for step in plan.steps:
            os.makedirs(f"{plan.directory}/{step.directory}", exist_ok=True)
        for instance in plan.instances:
            _write_scripts(plan, instance, routes)
    write_parameters(plan)
    StatusTable(plan, {}, "DRYRUN").write()
    print(_describe(plan, routes))


def _write_scripts(plan: Plan, instance: Instance, routes: Routes) -> None:
    step, request = instance.step, instance.request
    try:  # noqa: SIM105 - `suppress` would cost a tenth of a large dry run
        os.mkdir(plan.workspace(instance))
    except FileExistsError:
        pass
    destination = routes.destination(step, request)
    for body in filter(None, (step.cmd, step.restart, step.post)):
        path, header = plan.script_path(instance, body), ""
        if destination and body is not step.post:
            job = destination.job._replace(name=instance.stem, comment=step.description.render(instance.row))
            job = job._replace(nodes=job.nodes or reserved_in_job(plan, request).nodes)
            header = destination.site.header(job, path)
        text = plan.script(instance, body, routes.unplaced_launcher(step, request), header)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777), "wb", 0) as file:
            data = os.fsencode(text)
            while data:
                data = data[file.write(data) :]


def _describe(plan: Plan, routes: Routes) -> str:
    rows: list[tuple[str, ...]] = [_HEADINGS]
    for step in plan.steps:
        kinds = _kinds(plan, step, routes)
        lines = [(f"{count:,}", *kind) for kind, count in kinds.most_common(_MOST_KINDS)] or [("0", "", "")]
        if len(kinds) > _MOST_KINDS:
            rest = kinds.most_common()[_MOST_KINDS:]
            lines.append((f"{sum(count for _, count in rest):,}", counted(len(rest), "other request"), ""))
        rows.append((step.name, *lines[0], ", ".join(step.depends)))
        rows += [("", *line, "") for line in lines[1:]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    clones = [f"Not cloned: {repository.url}" for repository in plan.repositories]
    total = f"{counted(len(plan.instances), 'instance')} of {counted(len(plan.steps), 'step')}"
    return "\n".join([*table, "", *clones, f"{total}; nothing ran. The scripts are in {plan.directory}"])


def _kinds(plan: Plan, step: Step, routes: Routes) -> Counter[tuple[str, str]]:
    """How many instances have each need and place."""
    counts = Counter(id(plan.instances[number].request) for number in step.instances)
    kinds: Counter[tuple[str, str]] = Counter()
    for request in plan.requests(step):
        kinds[_needs(request), str(routes.destination(step, request) or "pool")] += counts[id(request)]
    return kinds


def _needs(request: Request) -> str:
    need = request.resources
    cores = counted(need.cores, "core")
    words = [
        need.nodes and counted(need.nodes, "node"),
        f"{need.ranks:,} ranks of {cores}" if need.ranks > 1 else cores,
        need.memory and format_size(need.memory),
        need.gpus and counted(need.gpus, "GPU"),
        need.exclusive and "exclusive",
        request.time_limit and format_duration(request.time_limit),
    ]
    return ", ".join(word for word in words if isinstance(word, str))
