import sys
import textwrap

import pytest

from tests.support.shell import ROOT


class Scripts:
    """Runs a test's Python text as a user's script, with HOSTS set to two slots' worth of hosts."""

    def __init__(self, shell, hosts):
        self.shell, self.hosts = shell, hosts
        self.path = shell.directory / "script.py"

    def write(self, code):
        head = f"import os, sys, time\nfrom tests.api.helpers import *\nHOSTS = {self.hosts!r}\n"
        self.path.write_text(head + textwrap.dedent(code))

    def python(self, code, **options):
        self.write(code)
        return self.shell.run([sys.executable, self.path], env={"PYTHONPATH": ROOT}, **options)

    def program(self, code, *arguments, hosts=None, **options):
        self.write(code)
        words = (hosts or self.hosts).split()
        return self.shell.sos(
            "run", self.path, "-j", *words, "--", *arguments, env={"PYTHONPATH": ROOT}, **options
        )


@pytest.fixture
def here(shell):
    return Scripts(shell, "2")


@pytest.fixture
def across(cluster):
    return Scripts(cluster.head, "node1:0 node2:1 node3:1")


@pytest.fixture(params=["here", pytest.param("across", marks=pytest.mark.cluster)])
def anywhere(request):
    return request.getfixturevalue(request.param)
