import re

from sos_exec.workflow import schema
from tests.support.shell import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_first_example_runs(run, out):
    run(blocks("workflows.md", "yaml")[0])
    lines = (out / "summarise" / "all.txt").read_text().splitlines()
    assert len(lines) == 15 and "40 5 200" in lines


def test_every_example_is_sound(plan_of, write):
    write("CASE\na\nb\n", "cases.csv")
    plans = [plan_of(text) for text in blocks("workflows.md", "yaml")]
    assert [(len(plan.instances), plan.warnings) for plan in plans] == [(16, []), (32, []), (2, [])]


def test_the_generator(commands, write):
    write(*blocks("from-maestro.md", "python"), "rows.py")
    assert list(commands("steps: {s: {cmd: $(TRIAL)}}", pgen="rows.py").values()) == ["0", "1", "2"]


def test_every_key_is_documented():
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("workflows.md", "from-maestro.md"))
    keys = {*schema.STUDY.fields, *schema.STEP_KEYS, *schema.RESOURCES, *schema.SWEEP.fields}
    assert [key for key in sorted(keys) if f"`{key}`" not in pages] == []
