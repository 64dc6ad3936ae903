"""Every key of a workflow file, in Maestro's shape and in the new one."""

from __future__ import annotations

from sos_exec.workflow.shapes import Described, Fields, ListOf, MapOf, OneOf, Scalar, Schema, Shape

_OR_TOKEN = r"|.*\$\(.*"  # checked again once the token has its value

ANY = Shape()
TEXT = Scalar()
COUNT = Scalar("a whole number from 1", r"0*[1-9][0-9]{0,8}(\.0*)?" + _OR_TOKEN, type=["integer"], minimum=1)
AMOUNT = Scalar("a whole number from 0", r"[0-9]{1,9}(\.0*)?" + _OR_TOKEN, type=["integer"], minimum=0)
SWITCH = Scalar(
    "true or false",
    "[Tt]rue|TRUE|[Yy]es|YES|[Oo]n|ON|[Ff]alse|FALSE|[Nn]o|NO|[Oo]ff|OFF" + _OR_TOKEN,
    type=["boolean"],
)
NUMBER = Scalar(
    "a number", r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?" + _OR_TOKEN, type=["number"]
)

_LEVELS = ("held", "minimal", "low", "medium", "high", "expedited")
_PRIORITY = Scalar(
    f"from 0 to 1, or one of {', '.join(_LEVELS)}",
    "|".join(f"{level}|{level.upper()}|{level.title()}" for level in _LEVELS)
    + r"|0|0?\.[0-9]+|1(\.0*)?"
    + _OR_TOKEN,
    type=["number"],
    minimum=0,
    maximum=1,
)
SYNONYMS = {"sched": "adapter", "memory": "mem"}
_TEXTS = OneOf(TEXT, ListOf(TEXT))

RUN_RESOURCES: dict[str, Described] = {
    "nodes": Described(COUNT, "Hosts to spread the ranks over"),
    "procs": Described(COUNT, "MPI ranks"),
    "cores per task": Described(COUNT, "Cores for each rank"),
    "gpus": Described(AMOUNT, "GPUs on each host"),
    "walltime": Described(
        TEXT, "Longest time for one attempt, such as 4h or 1:30:00; a bare number is minutes"
    ),
    "exclusive": Described(
        OneOf(SWITCH, Fields({"allocation": SWITCH, "launcher": SWITCH})), "Hold every slot of its hosts"
    ),
    "reservation": Described(TEXT, "The reservation that its job uses"),
    "qos": Described(TEXT, "The quality of service that its job asks for"),
    "tasks per rs": Described(COUNT, "jsrun: ranks in a resource set"),
    "rs per node": Described(COUNT, "jsrun: resource sets on a host"),
    "cpus per rs": Described(COUNT, "jsrun: cores in a resource set"),
    "bind": Described(TEXT, "jsrun: how ranks are bound to cores"),
    "bind gpus": Described(TEXT, "jsrun: how ranks are bound to GPUs"),
    "nested": Described(SWITCH, "Flux: accepted for Maestro's sake"),
    "waitable": Described(SWITCH, "Flux: accepted for Maestro's sake"),
    "priority": Described(_PRIORITY, "Flux: the job's urgency"),
}
RESOURCES: dict[str, Described] = {
    **RUN_RESOURCES,
    "tasks": Described(COUNT, "MPI ranks"),
    "cores": Described(COUNT, "Cores for all the ranks together"),
    "procs": Described(COUNT, "The same as cores"),
    "mem": Described(TEXT, "Memory on each host, such as 4G"),
    "memory": Described(TEXT, "The same as mem"),
    "adapter": Described(TEXT, "The execution system that runs the step; local is the pool"),
    "sched": Described(TEXT, "The same as adapter"),
    "queue": Described(TEXT, "The queue that its job goes to"),
    "bank": Described(TEXT, "The account that its job is charged to"),
    "mpi": Described(TEXT, "The launcher recipe for $(LAUNCHER)"),
    "mpi_args": Described(ANY, "Further arguments for the launcher"),
    "shell": Described(TEXT, "The interpreter of its scripts"),
    "retries": Described(AMOUNT, "Further attempts after a failure"),
    "timeout": Described(TEXT, "Longest time for one attempt, such as 90s; a bare number is seconds"),
}
ACTIONS: dict[str, Described] = {
    "cmd": Described(TEXT, "The script, run in the instance's workspace"),
    "restart": Described(TEXT, "Runs instead of cmd after a timeout or an interruption"),
    "pre": Described(TEXT, "Runs before cmd and restart, in their shell"),
    "post": Described(TEXT, "Runs on the master's host after the last attempt, with SOS_EXEC_EXIT_CODE set"),
    "depends": Described(_TEXTS, "Steps to wait for: NAME for the same row, NAME_* for every instance"),
    "inputs": Described(_TEXTS, "Files that must exist first; resume runs the step again if they change"),
    "outputs": Described(_TEXTS, "Files that it must leave; resume runs the step again if they are lost"),
    "retries": RESOURCES["retries"],
    "timeout": RESOURCES["timeout"],
}
STEP_KEYS: dict[str, Shape] = {
    "name": Described(TEXT, "Names the step and its directory"),
    "description": Described(Scalar(blank=True), "What the step does"),
    **ACTIONS,
    "adapter": RESOURCES["adapter"],
    "sched": RESOURCES["sched"],
    "run": Described(Fields({**ACTIONS, **RUN_RESOURCES}), "Maestro's block of commands and resources"),
    "resources": Described(
        Fields(dict(RESOURCES), others=True), "What each instance needs; each key is a $(resources.KEY)"
    ),
}
_STEP_HINT = "a step takes " + ", ".join(STEP_KEYS) + "; cores, nodes and the like go under 'resources'"
_STEP = Fields(STEP_KEYS, hint=_STEP_HINT)
_STEPS = OneOf(
    ListOf(Fields(STEP_KEYS, ["name"], hint=_STEP_HINT), "a step"),
    MapOf(_STEP, "step"),
)

_RANGE = Fields(
    {
        "from": Described(NUMBER, "The first value"),
        "to": Described(NUMBER, "The bound, included if a value meets it"),
        "step": Described(NUMBER, "Added each time; 1 by default"),
        "factor": Described(NUMBER, "Multiplies each time, instead of step"),
    },
    ["from", "to"],
)
_PARAMETERS = MapOf(
    OneOf(
        ListOf(ANY),
        Fields(
            {
                "values": Described(OneOf(ListOf(ANY), _RANGE), "A list, or a range"),
                "label": Described(TEXT, "Names each value's directory; %% is the value; KEY.%% by default"),
                **_RANGE.fields,
            }
        ),
    ),
    "parameter",
)
_TABLE = Fields(
    {
        "file": Described(TEXT, "A CSV or TSV file, relative to this one"),
        "encoding": Described(TEXT, "Its encoding, if not UTF-8"),
        "decimal": Described(
            Scalar("',' or '.'", "[,.]", type=[]),
            "With ',' the cell 0,5 becomes 0.5; with '.' it stays as it is",
        ),
    },
    ["file"],
)
SWEEP = Fields(
    {
        "cross": Described(_PARAMETERS, "Every combination of these values"),
        "zip": Described(_PARAMETERS, "Lists of one length, read across as rows"),
        "table": Described(
            OneOf(TEXT, _TABLE), "Rows from a CSV or TSV file whose header names the parameters"
        ),
    },
    hint="put parameters under 'cross' for every combination, or under 'zip' for rows",
)

_VALUES = OneOf(Scalar(blank=True), ListOf(ANY), MapOf(ANY, "key"))
_GIT = Fields(
    dict.fromkeys(["name", "url", "path", "tag", "branch", "hash"], TEXT),
    ["name", "url", "path"],
    others=True,
)
_PATH = Fields({"name": TEXT, "path": TEXT}, ["name", "path"], others=True)
DEPENDENCIES = Fields(
    {
        "paths": Described(ListOf(_PATH, "a path dependency"), "Paths that must exist"),
        "git": Described(ListOf(_GIT, "a git dependency"), "Repositories to clone before any step"),
    },
    others=True,
)
_ENV = Fields(
    {
        "variables": Described(MapOf(_VALUES, "variable"), "Text that replaces $(NAME) in the steps"),
        "labels": Described(MapOf(_VALUES, "label"), "The same as variables"),
        "sources": Described(_TEXTS, "Shell lines that run before every script"),
        "dependencies": Described(DEPENDENCIES, "Paths and repositories, each a $(NAME)"),
    }
)
_BATCH_DEFAULTS = ("tasks", "cores", "cores per task", "gpus", "walltime", "mem", "retries", "timeout")
BATCH = Fields(
    {
        "type": Described(TEXT, "The execution system for steps that state their size; local is the pool"),
        **dict.fromkeys(["host", "uri", "version", "args", "allocation_args", "launcher_args"], ANY),
        **dict.fromkeys(RESOURCES, ANY),  # Maestro checks none, and studies leave some blank
        **{key: RESOURCES[key] for key in ("shell", "mpi", "mpi_args", *_BATCH_DEFAULTS)},
    },
    others=True,
)
STUDY = Fields(
    {
        "name": Described(TEXT, "Names the study's directory; the file's name by default"),
        "description": Described(
            OneOf(TEXT, Fields({"name": TEXT, "description": ANY}, others=True)), "What the study is for"
        ),
        "env": Described(_ENV, "Variables and dependencies"),
        "batch": Described(BATCH, "The execution system, and defaults for every step's resources"),
        "parameters": Described(SWEEP, "The sweep; its blocks are crossed with one another"),
        "global.parameters": Described(
            _PARAMETERS, "Maestro's parameters: lists of one length, read as rows"
        ),
        "steps": Described(_STEPS, "The steps, as a mapping by name or as a list"),
        "study": Described(_STEPS, "The same as steps; a list here is read as Maestro reads it"),
    },
    others=True,
)


def json_schema() -> Schema:
    schema = STUDY.schema()
    for key in ("steps", "study"):  # stated once, not four times
        listed, mapped, _ = schema["properties"][key]["anyOf"]
        mapped["additionalProperties"] = {"$ref": "#/$defs/step"}
        listed["items"] = {"$ref": "#/$defs/step", "required": listed["items"]["required"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "sos-exec workflow",
        **schema,
        "oneOf": [{"required": ["steps"]}, {"required": ["study"]}],
        "$defs": {"step": _STEP.schema()},
    }
