"""A run's options and memory, applied to its workflow file."""

from __future__ import annotations

from sos_exec.core.errors import InputError
from sos_exec.runs import records
from sos_exec.runs.store import Run
from sos_exec.runs.study.memory import Memory
from sos_exec.runs.study.routes import Routes
from sos_exec.workflow.document import read_text
from sos_exec.workflow.load import Choices, load_plan
from sos_exec.workflow.plan import Plan
from sos_exec.workflow.requests import Defaults


def plan_run(run: Run, file: str | None, memory: Memory, routes: Routes) -> Plan:
    """`file` is the original, or a stored task's copy of it."""
    options = run.options
    if options.pargs and not options.pgen:
        raise InputError("--pargs are the arguments of a generator; give its file with --pgen")
    assert run.file and file
    # A generator may be random, so its rows stand. A table is read again whenever the original file is.
    keeps_sweep = options.pgen or file == run.copy
    choices = Choices(
        directory=memory.directory or options.output,
        defaults=Defaults(options.resources, options.policy, options.shell),
        hashws=options.hashws,
        pgen=options.pgen,
        pargs=options.pargs,
        sweep=memory.sweep if keeps_sweep else None,
    )
    return load_plan(_as_shown(run.file, run.directory), choices, read_text(file), routes.vet)


def journal_steps(plan: Plan) -> list[records.Step]:
    steps = []
    for step in plan.steps:
        instances = plan.instances[step.instances.start : step.instances.stop]
        needs = [request.resources for request in plan.requests(step)]
        steps.append(
            records.Step(
                step.name,
                [instance.name for instance in instances],
                depends=step.parents,
                cores=max((need.cores * need.ranks for need in needs), default=1),
                memory=max((need.memory for need in needs), default=0),
                gpus=max((need.gpus for need in needs), default=0),
            )
        )
    return steps


def _as_shown(path: str, directory: str) -> str:
    return path.removeprefix(f"{directory}/")
