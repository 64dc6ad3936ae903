"""Maestro's local adapter, which runs one step at a time, with no sleep between polls (default: 60 s)."""

from . import CHAIN, SWEEP, script, write

VENV, PACKAGE = "maestro", "maestrowf"


def step(name, command, depends=None):
    text = f"  - name: {name}\n    description: {name}\n    run:\n      cmd: |\n        {command}\n"
    return text + (f"      depends: [{depends}]\n" if depends else "")


def study(*parts):
    write("study.yaml", "description:\n  name: bench\n  description: benchmark\nstudy:\n" + "".join(parts))
    return [script(VENV, "maestro"), "run", "study.yaml", "-fg", "-y", "-s", "0", "-o", "out"]


def sweep():
    return study(
        step("setup", "echo seed > seed.txt"),
        step("run", "cat $(setup.workspace)/seed.txt > value.txt; echo $(I) >> value.txt", "setup"),
        step("gather", "cat $(run.workspace)/*/value.txt > all.txt", "run_*"),
        f"global.parameters:\n  I:\n    values: {list(range(SWEEP))}\n    label: I.%%\n",
    )


def chain():
    return study(
        step("s0", "echo 0 > link.txt"),
        *(
            step(f"s{i}", f"cat $(s{i - 1}.workspace)/link.txt > link.txt; echo {i} >> link.txt", f"s{i - 1}")
            for i in range(1, CHAIN)
        ),
    )
