"""What a sound study means."""

import re

import pytest

from sos_exec.core.resources import Policy, Resources
from sos_exec.workflow.launch import Launch
from sos_exec.workflow.requests import Defaults

INHERITANCE = """
    global.parameters:
      Z: {values: [1, 1, 2], label: Z.%%}
      B: {values: [p, q, r], label: B.%%}
    steps:
      e: {depends: a, cmd: $(a.workspace)}
      a: {cmd: $(Z)}
      b: {depends: [a], cmd: $(B) $(WORKSPACE)/$(a.workspace)}
      c: {depends: [b_*], cmd: $(b.workspace)}
      d: {depends: [b*], cmd: $(Z.label) $(Z.name)}
"""


def test_parameters_are_inherited_except_through_a_funnel(commands):
    assert commands(INHERITANCE) == {
        "e_Z.1": "/out/a/Z.1",
        "e_Z.2": "/out/a/Z.2",
        "a_Z.1": "1",
        "a_Z.2": "2",
        "b_B.p.Z.1": "p /out/b/B.p.Z.1//out/a/Z.1",
        "b_B.q.Z.1": "q /out/b/B.q.Z.1//out/a/Z.1",
        "b_B.r.Z.2": "r /out/b/B.r.Z.2//out/a/Z.2",
        "c": "/out/b",
        "d_Z.1": "Z.1 Z",
        "d_Z.2": "Z.2 Z",
    }


@pytest.mark.parametrize(
    "steps",
    [
        "steps: {a: {cmd: one}, b: {cmd: two, depends: a}}",
        "steps: [{name: a, cmd: one}, {name: b, run: {cmd: two, depends: [a]}}]",
        "study: {a: {run: {cmd: one}, depends: []}, b: {depends: [a], run: {cmd: two}, description: }}",
        "x-base: &base {cmd: one}\nsteps: {a: *base, b: {<<: *base, cmd: two, depends: a}}\n---\n",
    ],
)
def test_every_spelling_of_the_new_shape_gives_one_plan(plan_of, steps):
    plan = plan_of(steps)
    scripts = [plan.script(instance, instance.step.cmd) for instance in plan.instances]
    assert scripts == [f"#!/bin/bash\n\nset -eo pipefail\n{word}\n" for word in ("one", "two")]
    assert plan.edges == [(1, 0)]


def test_values_stay_as_typed_but_for_maestros_booleans(commands):
    values = "global.parameters: {X: {values: [3.10, 3.1, 010, no, 1:30, 1e3, true, 'false', [1, a]]}}\n"
    typed = ["3.10", "3.1", "010", "no", "1:30", "1e3", "true", "false", "[1, 'a']"]
    assert list(commands(values + "steps: {a: {cmd: $(X)}}").values()) == typed
    typed[6] = "True"
    assert list(commands(values + "study: [{name: a, run: {cmd: $(X)}}]").values()) == typed


def test_variables_resolve_in_any_order_and_leave_the_shell_its_own(commands, tmp_path):
    (tmp_path / "data").mkdir()
    found = commands("""
        env:
          variables: {C: $(B)/c, B: $(A)/b, A: a, hostname: $(hostname), N: $(X)}
          dependencies: {paths: [{name: DATA, path: $(SPECROOT)/data}]}
        parameters: {zip: {X: [$(A), $(WORKSPACE)/x]}}
        steps:
          s (1): {cmd: $(C) $(hostname) $(DATA) $(OUTPUT_PATH) $((1+$(N))) $(MPICXX) 5%}
          t: {cmd: $(s (1).workspace), depends: s (1)_*}
    """)
    start = f"a/b/c $(hostname) {tmp_path}/data /out"
    assert list(found.values()) == [
        f"{start} $((1+$(A))) $(MPICXX) 5%",
        f"{start} $((1+/out/s_(1)/X.(WORKSPACE)x/x)) $(MPICXX) 5%",
        "/out/s_(1)",
    ]


def test_a_variable_may_choose_another(commands):
    found = commands("""
        env: {variables: {CHOSEN: $(CC_$(SITE)), SITE: lab, CC_lab: icc}}
        steps: {s: {cmd: $(CHOSEN) $(CC_$(SITE)) $($(SITE))}}
    """)
    assert found == {"s": "icc icc $(lab)"}


def test_the_study_directory_is_new_and_under_output_path(plan_of, tmp_path):
    text = "name: my/ study\nenv: {variables: {OUTPUT_PATH: $(UP)/r, UP: a}}\nsteps: {a: {cmd: x}}"
    directory = plan_of(text, directory=None).directory
    assert re.fullmatch(rf"{tmp_path}/a/r/my_study_\d{{8}}-\d{{6}}", directory)


def test_sources_and_pre_come_before_cmd_and_restart(plan_of):
    plan = plan_of("""
        env: {sources: [module load a, . b]}
        study: [{name: s, run: {pre: first, cmd: main, restart: again, post: last}}]
    """)
    (step,) = plan.steps
    assert [body.render(0) for body in (step.cmd, step.restart, step.post)] == [
        "module load a\n. b\nfirst\nmain",
        "module load a\n. b\nfirst\nagain",
        "module load a\n. b\nlast",
    ]
    assert len([warning for warning in plan.warnings if "Maestro ignores it" in warning]) == 3


def test_no_value_shares_a_workspace_escapes_hides_or_overflows(plan_of):
    long = "x" * 400
    values = [
        "a/b",
        "ab",
        "a b",
        "a_b",
        "..",
        "../../etc",
        "",
        "é",
        "è",
        ".5",
        f"{long}1",
        f"{long}2",
        "safe",
    ]

    def workspaces(values):
        plan = plan_of(
            f"global.parameters: {{X: {{values: {values}, label: '%%'}}}}\nsteps: {{s: {{cmd: $(X)}}}}"
        )
        assert len({instance.stem for instance in plan.instances}) == len(values)
        assert all(re.fullmatch(r"[\w.-]{1,230}", instance.stem) for instance in plan.instances)
        return {plan.parameters(instance)["X"]: instance.workspace for instance in plan.instances}

    found = workspaces(values)
    assert len(set(found.values())) == len(values)
    assert all(re.fullmatch(r"s/\w[\w.-]{0,254}", workspace) for workspace in found.values())
    assert found["safe"] == "s/safe"
    assert workspaces(values[::-1]) == found


def test_names_stay_distinct_across_steps_and_under_one_label(plan_of):
    plan = plan_of("""
        global.parameters: {X: {values: [1, 2], label: same}, Y: {values: [1, 2], label: Y.%%}}
        steps: {a: {cmd: $(X)}, b: {cmd: $(Y)}, b_Y.1: &x {cmd: x}, c/d: *x, cd: *x, status.csv: *x, ..: *x}
    """)
    for field in ("name", "workspace", "stem"):
        assert len({getattr(instance, field) for instance in plan.instances}) == 9
    assert not {"status.csv", ".."} & {instance.workspace for instance in plan.instances}


def test_an_empty_list_leaves_its_steps_without_instances(plan_of):
    plan = plan_of("parameters: {zip: {X: []}}\nsteps: {a: {cmd: $(X)}, b: {cmd: x, depends: a_*}}")
    assert [instance.name for instance in plan.instances] == ["b"]
    assert plan.graph().start() == [0]
    assert "has no values" in plan.warnings[0]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("run: {cmd: x, procs: 4, cores per task: 2, nodes: 2}", Resources(2, ranks=4, nodes=2)),
        ("cmd: x, resources: {cores: 4, mem: 2G, gpus: 1}", Resources(4, 2 * 10**9, 1)),
        ("cmd: x, resources: {procs: 4}", Resources(4)),
        ("cmd: x, resources: {tasks: 2, procs: 8}", Resources(4, ranks=2)),
        ("cmd: x, resources: {cores: 8, cores per task: 2}", Resources(2, ranks=4)),
        ("cmd: x, resources: {cores: 8, nodes: 2}", Resources(4, ranks=2, nodes=2)),
        (
            "run: {cmd: x, nodes: 3, exclusive: {allocation: yes}}",
            Resources(ranks=3, nodes=3, exclusive=True),
        ),
        ("cmd: '$(LAUNCHER)[2n,6p] x; $(LAUNCHER)[4p] y'", Resources(ranks=6, nodes=2)),
    ],
)
def test_resources(plan_of, step, expected):
    assert plan_of(f"steps: {{s: {{{step}}}}}").instances[0].request.resources == expected


@pytest.mark.parametrize(
    ("system", "written", "seconds"),
    [
        ("slurm", "10:00:00", 36_000),
        ("slurm", "30:00", 1800),
        ("lsf", "1:30", 5400),
        ("slurm", "5", 300),
        ("flux", "inf", None),
    ],
)
def test_walltime_is_read_from_its_text(plan_of, system, written, seconds):
    plan = plan_of(
        f"batch: {{type: {system}}}\nstudy: [{{name: s, run: {{cmd: x, nodes: 1, walltime: {written} }}}}]"
    )
    assert plan.instances[0].request.walltime == seconds


def test_a_step_beats_batch_which_beats_the_command_line(plan_of):
    plan = plan_of(
        """
        batch: {type: slurm, queue: short, tasks: 4, retries: 2}
        steps:
          inherits: {cmd: x}
          own: {cmd: x, retries: 0, timeout: 90, resources: {cores: 3, sched: flux, queue: long}}
          here: {cmd: x, resources: {adapter: local}}
        """,
        defaults=Defaults(Resources(cores=2), Policy(5, 10)),
    )
    requests = [instance.request for instance in plan.instances]
    assert [(request.resources, request.policy, request.system) for request in requests] == [
        (Resources(2, ranks=4), Policy(2, 10), "slurm"),
        (Resources(3), Policy(0, 90), "flux"),
        (Resources(2), Policy(2, 10), None),
    ]
    assert [request.settings["queue"] for request in requests[:2]] == ["short", "long"]


def test_maestro_schedules_only_the_steps_that_state_their_size(plan_of):
    plan = plan_of("""
        batch: {type: slurm, nodes: 2}
        study: [{name: a, run: {cmd: x, walltime: 5}}, {name: b, run: {cmd: x, procs: 2}}]
    """)
    assert [instance.request.system for instance in plan.instances] == [None, "slurm"]
    assert plan.instances[0].request.resources == Resources()


def test_resources_vary_by_parameter_and_can_be_read(plan_of):
    plan = plan_of("""
        batch: {bank: lab}
        parameters: {zip: {N: [2, 4]}}
        steps:
          s:
            cmd: $(LAUNCHER)[$(N)p,mpirun] $(resources.cores) $(resource.tasks)
              $(resources.mesh) $(resources.bank)
            resources: {tasks: $(N), cores per task: 3, mesh: fine$(N)}
    """)
    assert [instance.step.cmd.render(instance.row).split()[1:] for instance in plan.instances] == [
        ["6", "2", "fine2", "lab"],
        ["12", "4", "fine4", "lab"],
    ]
    assert [instance.request.launches for instance in plan.instances] == [
        (Launch(None, ranks, "mpirun"),) for ranks in (2, 4)
    ]


def test_a_funnel_between_large_steps_is_one_group(plan_of):
    plan = plan_of("""
        parameters: {zip: {X: {from: 1, to: 20000}}}
        steps: {a: {cmd: $(X)}, b: {cmd: $(X), depends: a_*}}
    """)
    assert (plan.edges, plan.funnels) == ([], {range(20_000): [range(20_000, 40_000)]})
    graph = plan.graph()
    assert [len(graph.succeed(task)) for task in graph.start()][-2:] == [0, 20_000]


def test_long_chains_need_no_recursion(plan_of):
    size = 10_000
    variables = "".join(f"    V{number}: $(V{number + 1})\n" for number in range(size))
    steps = "".join(
        f"  s{number}: {{cmd: $(s0.workspace), depends: s{number - 1}}}\n" for number in range(size, 0, -1)
    )
    plan = plan_of(
        f"env:\n  variables:\n{variables}    V{size}: $(X)\n"
        f"parameters: {{zip: {{X: [1]}}}}\nsteps:\n{steps}  s0: {{cmd: $(V0)}}"
    )
    assert plan.instances[0].name == f"s{size}_X.1"
    assert (len(plan.edges), plan.warnings) == (size, [])
