import csv
import json
import textwrap

import pytest

from sos_exec.core.errors import InputError
from sos_exec.workflow.load import Choices, load_plan


@pytest.fixture
def write(tmp_path):
    """Writes dedented text, by default as study.yaml. Its first line is the one after the quotes."""

    def write(text, name="study.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).removeprefix("\n"))
        return path

    return write


@pytest.fixture
def plan_of(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan_of(text, **choices):
        write(text)
        directory = str(tmp_path / "out") if "pgen" in choices else "/out"  # a generator is lent it
        return load_plan("study.yaml", Choices(**{"directory": directory, **choices}))

    return plan_of


@pytest.fixture
def commands(plan_of):
    """Each instance's `cmd`, by name."""

    def commands(text, **choices):
        plan = plan_of(text, **choices)
        return {instance.name: instance.step.cmd.render(instance.row) for instance in plan.instances}

    return commands


@pytest.fixture
def mistakes(plan_of):
    def mistakes(text, **choices):
        with pytest.raises(InputError) as refusal:
            plan_of(text, **choices)
        return str(refusal.value)

    return mistakes


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(sos, write):
    """Writes the study and runs it into `out`."""

    def run(text, *options, slots=4, **expectations):
        write(text)
        return sos("run", "study.yaml", "-o", "out", *options, "-j", slots, **expectations)

    return run


@pytest.fixture
def tasks(sos):
    return lambda: {task["name"]: task for task in json.loads(sos("status", "out", "--json").stdout)["tasks"]}


@pytest.fixture
def status_rows(out):
    def status_rows():
        with open(out / "status.csv", newline="") as file:
            return {row["Step Name"]: row for row in csv.DictReader(file)}

    return status_rows
