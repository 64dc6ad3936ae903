"""What is refused or warned of, and in which words."""

import json
import os
import random

import jsonschema
import pytest
import yaml

from sos_exec.core.errors import InputError
from sos_exec.workflow.load import Choices, load_plan
from tests.support.shell import ROOT

STEP = "\nsteps: {s: {cmd: x}}"
EXAMPLES = sorted((ROOT / "examples").rglob("*.yaml"))
STUDIES = [path for path in EXAMPLES if "\nsteps:" in path.read_text()]


def test_all_mistakes_come_together_and_nothing_is_created(sos, write, tmp_path):
    write("""
        global.parameters:
          A: {values: [1, 2], label: A.%%}
          B: {values: [1], label: B.%%}
        study:
          - name: build
            run:
              cmd: make
              depend: [x]
              nodes: many
          - name: build
            run: {cmd: again}
          - name: run
            run:
              cmd: |
                true
                $(LAUNCHER)[8p] a.out
              procs: 2
              walltime: soon
              depends: [biuld, sum]
          - name: sum
            run: {cmd: x, cmd: y, depends: [run_*]}
    """)
    expected = [
        (3, "'B' has 1 value but 'A' has 2"),
        (8, "unknown key 'depend' in 'run'; did you mean 'depends'?"),
        (9, "'nodes' must be a whole number from 1, not 'many'"),
        (10, "step 'build' is repeated; it first appears on line 5"),
        (16, "asks for 8 ranks, but step 'run' has 2"),
        (18, "'soon' is not a time"),
        (19, "'biuld', which is no step; did you mean 'build'?"),
        (19, "run -> sum -> run"),
        (21, "'cmd' is repeated"),
    ]
    for command in (["check"], ["run"], ["run", "--dry"]):
        lines = sos(*command, "study.yaml", status=2).stderr.removeprefix("sos-exec: ").splitlines()
        assert len(lines) == len(expected)
        for line, (number, words) in zip(lines, expected, strict=True):
            assert line.startswith(f"study.yaml:{number}: ") and words in line
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "1: a workflow is a mapping"),
        ("description: x\nstudy: []", "2: the study has no steps"),
        ("steps:\n\ts: {cmd: x}", "indent with spaces, not tabs"),
        ("steps:\n  s:\n    cmd: echo a: b", "3: not valid YAML"),
        ("steps:\n  s:\n    cmd: ! false", "3: YAML takes '!' for a tag"),
        ("steps:\n  s:\n    cmd: [ -f x ]", "3: 'cmd' must be text, not a list"),
        ("steps: {s: {cmd: x}}\n---\nsteps: {}", "3: a second YAML document"),
        ("steps: {'': {cmd: x}}", "a step needs a name"),
        ("steps: {s: {description: x}}", "step 's' needs a 'cmd'"),
        ("steps: {s: {cmd: x, run: {cmd: y}}}", "gives 'cmd' twice"),
        ("steps: {s: {cmd: x, depends: s}}", "a step waits for itself"),
        ("steps: {s: {cmd: x, cores: 2}}", "go under 'resources'"),
        ("steps: {s: {cmd: x, resources: {node: 2}}}", "did you mean 'nodes'?"),
        ("steps: {s: {cmd: x, resources: {mem: 4}}}", "needs a unit"),
        (
            "steps: {s: {cmd: x, resources: {tasks: 2, cores per task: 2, cores: 3}}}",
            "make 4, but 'cores' is 3",
        ),
        ("steps: {s: {cmd: x, resources: {tasks: 2, cores: 3}}}", "not a multiple"),
        ("steps: {s: {cmd: x, resources: {procs: 2, cores: 3}}}", "both count all its cores"),
        ("steps: {s: {cmd: x, resources: {tasks: 2, nodes: 3}}}", "more than its 2 ranks"),
        ("steps: {s: {cmd: x, resources: {tasks: $(N)}}}", "not '$(N)'"),
        ("parameters: {zip: {N: [1, 0]}}\nsteps: {s: {cmd: x, resources: {tasks: $(N)}}}", "not '0'"),
        ("steps: {s: {cmd: x, post: $(LAUNCHER) x}}", "cannot use $(LAUNCHER)"),
        ("steps: {s: {cmd: '$(LAUNCHER)[2n] x'}}", "gives nodes but no ranks"),
        ("paramters: {}" + STEP, "did you mean 'parameters'?"),
        ("parameters: {X: [1]}" + STEP, "under 'cross' for every combination"),
        ("parameters: {cross: {X: [1]}, zip: {X: [2]}}" + STEP, "already defined"),
        ("parameters: {cross: {X: {from: 2, to: 1}}}" + STEP, "never gets from 2 to 1"),
        (f"parameters: {{zip: {{X: {{from: 1, to: 1.{2:028}, factor: 1.{1:028}}}}}}}" + STEP, "never gets"),
        ("name:\xa0x\n\n# far above" + STEP, "a no-break space stands on line 1"),
        ("env: {variables: {A: $(B), B: $(A)}}" + STEP, "A -> B -> A"),
        ("env: {variables: {A: 1}, labels: {A: 2}}" + STEP, "the name 'A' is taken"),
        ("env: {variables: {OUTPUT_PATH: }}" + STEP, "not empty"),
        ("env: {dependencies: {paths: [{name: D, path: nowhere}]}}" + STEP, "does not exist"),
        ("env: {dependencies: {git: [{name: G, url: u, path: ., tag: a, hash: b}]}}" + STEP, "only one of"),
    ],
)
def test_a_mistake_is_named(mistakes, text, words):
    assert words in mistakes(text)


def doubling(first, each):
    return first + "".join(each.format(new=number + 1, old=number) for number in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x-a: " + "[" * 100_000, "nest"),
        ("x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)), "nested deeper"),
        ("x-a: &a [*a]", "no anchor &a"),
        (doubling("x-0: &a0 [x]\n", "x-{new}: &a{new} [*a{old}, *a{old}]\n"), "aliases expand past"),
        (doubling("env:\n variables:\n  V0: x\n", "  V{new}: $(V{old})$(V{old})\n"), "variables expand past"),
        ("parameters: {cross: {X: {from: 0, to: 1e12}}}", "the limit is 2,000,000"),
        (doubling("parameters:\n cross:\n", "  X{new}: [a, b]\n"), "the limit is 2,000,000 rows"),
    ],
    ids=lambda value: value[:20],
)
def test_input_past_a_limit_is_refused(mistakes, text, words):
    assert words in mistakes(text + STEP)


def test_too_many_instances_are_refused(mistakes):
    steps = "".join(f"  s{number}: {{cmd: $(X)}}\n" for number in range(300))
    assert "instances; the limit" in mistakes(
        f"parameters: {{zip: {{X: {{from: 1, to: 10000}}}}}}\nsteps:\n{steps}"
    )


def test_near_misses_and_unordered_workspaces_are_warned_of(plan_of):
    plan = plan_of("""
        merlin: {}
        user: {anything: goes}
        global.parameter: {}
        global.parameters: {SIZE: {values: [1], label: S.%%}, DATA: {values: [1], label: D.%%}}
        study:
          - name: first
            run:
              cmd: |
                echo $(date) $(MPICXX) $(ls -l)
                echo $(SZIE) $(workspace)
                echo $(frist.workspace) $(resources.task)
          - {name: second, run: {cmd: x, depends: [first]}}
          - {name: third, run: {cmd: $(first.workspace) $(other.workspace), depends: [second]}}
          - {name: other, run: {cmd: x}}
    """)
    expected = [
        (1, "Merlin"),
        (3, "did you mean 'global.parameters'?"),
        (10, "did you mean $(SIZE)?"),
        (10, "did you mean $(WORKSPACE)?"),
        (11, "did you mean $(first.workspace)?"),
        (11, "did you mean 'tasks'?"),
        (13, "workspace of 'other' but does not wait"),
    ]
    assert len(plan.warnings) == len(expected)
    for warning, (line, words) in zip(plan.warnings, expected, strict=True):
        assert warning.startswith(f"study.yaml:{line}: warning: ") and words in warning


def test_check_knows_systems_and_recipes(sos, write):
    write("""
        steps:
          a: {cmd: x, adapter: slrum}
          b: {cmd: '$(LAUNCHER)[2p,mpirn] x'}
    """)
    first, second = sos("check", "study", status=2).stderr.splitlines()
    assert "study.yaml:2: " in first and "slurm" in first
    assert "study.yaml:3: " in second and "mpirun" in second


def test_the_published_schema_is_current_and_agrees_with_the_checks(sos):
    schema = json.loads(sos("schema").stdout)
    assert schema == json.loads((ROOT / "docs" / "workflow.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    assert STUDIES
    for path in STUDIES:
        validator.validate(yaml.safe_load(path.read_text()))
    assert validator.is_valid({"study": [{"name": "s", "run": {"cmd": "x", "procs": "$(N)", "walltime": 5}}]})
    for step in ({"cmd": "x", "depend": []}, {"cmd": ["x"]}, {"run": {"cmd": "x", "nodes": 0}}):
        assert not validator.is_valid({"steps": {"s": step}})


RICH_STUDY = {
    "description": {"name": "n"},
    "batch": {"type": "slurm", "walltime": "5", "nodes": 1, "shell": "/bin/sh", "mpi_args": ["-x"]},
    "env": {
        "variables": {"V": "$(W)", "W": 1, "OUTPUT_PATH": "o"},
        "sources": ["s"],
        "dependencies": {
            "paths": [{"name": "P", "path": "."}],
            "git": [{"name": "G", "url": "u", "path": "p"}],
        },
    },
    "global.parameters": {"A": {"values": [1, 2], "label": "A%%"}},
    "parameters": {
        "cross": {"B": {"from": 1, "to": 4, "factor": 2}},
        "zip": {"C": {"values": {"from": 1, "to": 2}}},
    },
    "steps": {
        "a": {
            "cmd": "$(LAUNCHER)[$(A)p] $(V)",
            "resources": {"tasks": "$(A)", "mem": "1G", "exclusive": True},
        },
        "b": {"run": {"cmd": "$(resources.cores)", "depends": ["a_*"], "procs": 2}, "outputs": ["$(B)"]},
        "c": {"cmd": "$(b.workspace) $(C)", "depends": "b", "timeout": 3, "post": "x", "restart": "y"},
    },
}
ODDITIES = [
    None,
    "",
    0,
    -1,
    1.5,
    "x",
    "$(A)",
    "$(",
    "$(V)",
    "a",
    "c*",
    [],
    [[]],
    ["a"],
    [None],
    {},
    {"a": 1},
    "%s",
    "1e99",
    "é\n",
]


def test_a_mangled_study_gives_a_plan_or_a_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcomes = set()
    for seed in range(int(os.environ.get("SOS_TEST_MUTATIONS", 1000))):
        rng = random.Random(seed)
        study = json.loads(json.dumps(RICH_STUDY))
        if seed % 3 == 0:
            study["study"] = [{"name": name, **step} for name, step in study.pop("steps").items()]
        for _ in range(rng.randint(1, 3)):
            node = study
            key = rng.choice(list(node))
            while isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
                node = node[key]
                key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            node[key] = json.loads(json.dumps(rng.choice(ODDITIES)))
        try:
            plan = load_plan("study.yaml", Choices(), json.dumps(study))
        except InputError as error:
            assert str(error).startswith("study.yaml:1: "), seed
            outcomes.add("message")
        else:
            assert all(plan.script(instance, instance.step.cmd, lambda _: "") for instance in plan.instances)
            outcomes.add("plan")
    assert outcomes == {"plan", "message"}
