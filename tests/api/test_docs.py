import re
import sys

import pytest

from tests.support.shell import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("number", range(len(blocks("docs/python.md", "python"))))
def test_the_examples_of_the_python_page_hold(shell, number):
    example = blocks("docs/python.md", "python")[number]
    assert "assert" in example
    shell.run([sys.executable, "-c", example])


def test_the_readme_runs_as_written(shell, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    _install, run = blocks("README.md", "sh")
    assert shell.run(["bash", "-ec", run]).stdout == "one\ntwo\nthree\n8 queens: 92 solutions\n"
    assert "Bonjour, Grace!" in (tmp_path / "hello-results/gather/all.txt").read_text()
    [example] = blocks("README.md", "python")
    assert shell.run([sys.executable, "-c", example]).stdout == "333332833333500000\n"
