"""Seeded random studies, dry-run by real Maestro and by us. They avoid where we differ on purpose."""

import csv
import json
import os
import random
import re
import shlex
import sys
from pathlib import Path

import yaml

from sos_exec.runs.options import Options
from sos_exec.runs.store import new_run
from sos_exec.runs.study.dry import dry_study
from sos_exec.workflow.load import Choices, load_plan
from sos_exec.workflow.names import sanitise

STUDIES = int(os.environ.get("SOS_TEST_STUDIES", 60))
VALUES = [2, 30, -4, 0.5, 2.25, True, False, "a", "B", "x y", "p+q", "it's", "(z)", "50%", "1e-3", "k=v"]
SHELL_TEXT = ["$(date)", "$(ls -l)", "${HOME}", "$((1+2))", "$(MPICXX)", "'%s %%'", "$(", "| wc", "\n", "$$"]
GENERATOR = """
from maestrowf.datastructures.core import ParameterGenerator

def get_custom_generator(env, **kwargs):
    rows = range(int(kwargs["rows"]))
    generator = ParameterGenerator()
    generator.add_parameter("Z", [row // 2 * env.find("V0").value for row in rows], "z%%")
    generator.add_parameter("B", [row / 3 for row in rows], [f"b{row}" for row in rows], name="thirds")
    generator.add_parameter("SIZE", [kwargs["SPECROOT"].value.count("/")] * len(rows))
    generator.add_parameter("SIZE2", list(rows))
    return generator
"""


def random_study(rng):
    keys = rng.sample(["Z", "B", "SIZE", "SIZE2", "alpha"], rng.randint(0, 4))
    rows = rng.randint(1, 5)
    parameters = {
        key: {
            "values": rng.choices(rng.sample(VALUES, 3), k=rows),
            "label": rng.choice([f"{key}.%%", f"{key.lower()} %%", "v%%_%%", "run-%%"]),
        }
        for key in keys
    }
    tokens = [f"$({key}{suffix})" for key in keys for suffix in ("", "", ".label", ".name")]
    variables = {"V0": 7, "V1": "two words", "V2": "$(V0)/x"}
    labels = {"L0": ".".join(rng.sample(tokens, min(len(tokens), 2))) + ".log"}
    words = [
        *tokens,
        *SHELL_TEXT,
        "$(V0)",
        "$(V1)",
        "$(V2)",
        "$(L0)",
        "$(DATA)",
        "$(OUTPUT_PATH)",
        "$(SPECROOT)",
    ]
    words += ["$(WORKSPACE)", *(f"$((1+{token}))" for token in tokens[:1]), "$(cat $(V0))"]
    steps = []
    for name in rng.sample(["build", "run", "post-process", "sum up", "a.b", "x_1"], rng.randint(1, 6)):
        parents = [step["name"] for step in rng.sample(steps, rng.randint(0, min(len(steps), 2)))]
        named = [f"$({parent}.workspace)" for parent in parents if " " not in parent]
        run = {
            "cmd": " ".join(["echo", *rng.choices(words + named * 3, k=rng.randint(0, 4))])
            + rng.choice(["", "\n"]),
            "depends": [parent + rng.choice(["", "", "_*", "*"]) for parent in parents],
        }
        if rng.random() < 0.3:
            run["restart"] = " ".join(["again", *rng.choices(words + named, k=2)])
        steps.append({"name": name, "description": rng.choice(["plain"] * 5 + tokens[:1]), "run": run})
    study = {
        "description": {"name": "random", "description": "A random study"},
        "env": {
            "variables": variables,
            "labels": labels,
            "dependencies": {"paths": [{"name": "DATA", "path": "."}]},
        },
        "study": steps,
    }
    if rng.random() < 0.4:
        send_to_slurm(rng, study)
    return {**study, "global.parameters": parameters} if parameters else study


def send_to_slurm(rng, study):
    def some(**options):
        return {key.replace("_", " "): value for key, value in options.items() if rng.random() < 0.4}

    study["batch"] = {"type": "slurm", "host": "h", "bank": "lab", "queue": "long"}
    study["batch"] |= some(reservation="all", qos="low", nodes=2)
    for step in study["study"]:
        run = step["run"]
        if rng.random() < 0.3:  # it stays on this host
            continue
        run |= {"procs": rng.choice([4, 6, 128]), **some(nodes=rng.randint(2, 4), cores_per_task=3, gpus=2)}
        run |= some(
            walltime=rng.choice(["00:10:00", "12:00:00"]), reservation="own", qos="high", exclusive=True
        )
        forms = ["", "[2p]", *(["[2n,4p]", "[3p, 1n]", "[1,2]"] if "nodes" in run else [])]
        if rng.random() < 0.8:
            run["cmd"] = f"$(LAUNCHER){rng.choice(forms)} {run['cmd']}"


# Where Maestro says nothing, we state the ranks, how they are spread, and Slurm's own defaults.
SPELT_OUT = {"ntasks", "ntasks-per-node", "cpus-per-task", "no-kill"}
OUR_OWN_NAMES = {"job-name", "output", "error"}
SRUN = re.compile(r"^srun((?: -[nNc] \d+| --[a-z-]+=\d+| --exclusive)+)", re.MULTILINE)
LONG_OPTIONS = {"-n": "--ntasks", "-N": "--nodes", "-c": "--cpus-per-task"}


def meaning(script):
    """The header's options, and the rest with those of `srun` in one spelling."""

    def respelt(match):
        options = re.sub(r"(-[nNc]) ", lambda short: f"{LONG_OPTIONS[short[1]]}=", match[1])
        return " ".join(["srun", *sorted(options.split())])

    header = {}
    for line in re.findall(r"^#SBATCH --(.*)\n", script, re.MULTILINE):
        name, *value = re.split("[= ]", line, maxsplit=1)
        if name not in OUR_OWN_NAMES:
            header[name] = " ".join(shlex.split("".join(value))).replace(
                "'", " "
            )  # we put no quote in a header
    return header, SRUN.sub(respelt, re.sub(r"#SBATCH .*\n", "", script))


def assert_same_scripts(ours, theirs, study):
    assert ours.keys() == theirs.keys(), study
    for path in ours:
        (header, body), (their_header, their_body) = meaning(ours[path]), meaning(theirs[path])
        header = {
            name: value for name, value in header.items() if name in their_header or name not in SPELT_OUT
        }
        assert (header, body) == (their_header, their_body), f"{study}: {path}"


def what_was_written(directory):
    with open(directory / "status.csv") as file:
        rows = {
            (row["Step Name"], row["Workspace"], row["State"], frozenset(row["Params"].split(";")))
            for row in csv.DictReader(file)
        }
    scripts = {  # Maestro sanitises every name but a restart script's
        str(path.parent.relative_to(directory) / sanitise(path.name)): path.read_text().replace(
            str(directory), "STUDY"
        )
        for path in directory.rglob("*.sh")
    }
    sweep = yaml.unsafe_load((directory / "meta" / "parameters.yaml").read_text())
    return (rows, list(sweep.items())), scripts


def edges_of(plan):
    pairs = [*plan.edges]
    for parents, waiting in plan.funnels.items():
        pairs += [(child, parent) for children in waiting for child in children for parent in parents]
    return {(plan.instances[parent].name, plan.instances[child].name) for child, parent in pairs}


def test_instances_workspaces_scripts_and_dependencies_are_maestros(tmp_path, shell, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.py").write_text(GENERATOR)
    chosen, command_lines = [], []
    for seed in range(STUDIES):
        Path(f"{seed}.yaml").write_text(yaml.safe_dump(random_study(random.Random(seed)), sort_keys=False))
        choices, flags = {}, []
        if seed % 5 == 0:
            choices, flags = {"hashws": True}, ["--hashws"]
        elif seed % 7 == 0:
            choices, flags = (
                {"pgen": "rows.py", "pargs": ["rows: 4"]},
                ["--pgen", "rows.py", "--pargs", "rows: 4"],
            )
        chosen.append(choices)
        command_lines.append([f"{seed}.yaml", "-o", f"theirs/{seed}", *flags])
    shell.run(
        [sys.executable, Path(__file__).with_name("maestro_dry_runs.py")], input=json.dumps(command_lines)
    )
    their_graphs = json.loads(Path("maestro-edges.json").read_text())

    for seed, (choices, graph) in enumerate(zip(chosen, their_graphs, strict=True)):
        ours = tmp_path / "ours" / str(seed)
        dry_study(new_run("workflow", Options(output=str(ours), **choices), file=f"{seed}.yaml"))
        tables, scripts = what_was_written(ours)
        their_tables, their_scripts = what_was_written(tmp_path / "theirs" / str(seed))
        assert tables == their_tables, f"{seed}.yaml"
        assert_same_scripts(scripts, their_scripts, f"{seed}.yaml")
        their_edges = {(parent, child) for parent in graph.keys() - {"_source"} for child in graph[parent]}
        assert edges_of(load_plan(f"{seed}.yaml", Choices(**choices))) == their_edges, f"{seed}.yaml"
