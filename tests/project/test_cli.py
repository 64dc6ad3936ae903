"""The command group, and `hosts`."""

import json
import os
import re
import shutil
import sys

import click
import pytest

from sos_exec import __version__
from sos_exec.cli.main import SUMMARIES, group
from tests.support.processes import wait_until
from tests.support.shell import ROOT


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_command_has_help_with_an_example(name):
    command = group.get_command(None, name)
    text = command.get_help(click.Context(command, info_name=name))
    assert f"sos-exec {name}" in text.partition("Example")[2]


def test_help_loads_no_command(shell):
    result = shell.run([sys.executable, "-X", "importtime", "-m", "sos_exec", "--help"])
    assert all(name in result.stdout for name in SUMMARIES)
    loaded = {line.split()[-1] for line in result.stderr.splitlines() if "sos_exec." in line}
    assert {name for name in loaded if not name.startswith("sos_exec.core")} == {
        "sos_exec.cli",
        "sos_exec.cli.main",
    }


def test_version(sos):
    assert sos("--version").stdout == f"sos-exec {__version__}\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("stauts", "did you mean 'status'?"),
        ("study.yaml", "sos-exec run study.yaml"),
        ("status nothing", "`sos-exec status` lists the runs"),
        ("hosts -j study.yaml", "-j @study.yaml"),
        ("hosts -j node1:many", "whole number"),
        ("hosts node1", "hosts -j node1"),
        ("cancel 3fa9", "write `sos-exec kill`"),
        ("help run", "write `sos-exec --help`"),
        ("-j 4 run study.yaml", "-j belongs after a command"),
        ("run echo hello", "| sos-exec run -"),
        ("run prog.py --samples 3", "prog.py -- ARGS"),
        ("submit ls -l", "-- COMMAND"),
        ("run stduy.yaml", "did you mean 'study.yaml'?"),
        ("run study.yaml -q slrum", "did you mean 'slurm'?"),
        ("run study.yaml --mem 4", "write 4M or 4G"),
    ],
)
def test_mistakes_get_advice(sos, study, words, advice):
    result = sos(*words.split(), status=2)
    assert advice in result.stderr
    assert result.stdout == ""


def test_a_full_disk_under_stdout_is_a_message(shell):
    errors = shell.run("sos-exec hosts >/dev/full", status=74).stderr
    assert errors == "sos-exec: No space left on device\n"


def test_a_removed_working_directory_is_a_message(shell):
    errors = shell.run("mkdir gone; cd gone; rmdir ../gone; sos-exec run -", status=2).stderr
    assert errors == "sos-exec: the working directory has been removed: `cd` to one that exists\n"


@pytest.mark.parametrize(
    ("name", "startup"),
    [("bash", ".bashrc"), ("zsh", ".zshrc"), ("fish", ".config/fish/completions/sos-exec.fish")],
)
def test_the_tab_key_completes(sos, terminal, study, tmp_path, name, startup):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    study.touch()
    run_id = re.search(r"run (\w+) failed", sos("run", "study.yaml", "-o", "out", status=1).stderr)[1]
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)  # or it parses every man page
    (tmp_path / startup).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / startup).write_text(sos("completion", name).stdout)
    unset = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR"))
    screen = terminal(f"exec {name}", HOME=tmp_path, **unset)
    wait_until(screen.lines)
    for typed, whole in [
        ("resu", "resume"),
        ("run stu", "run study.yaml"),
        ("status --wa", "status --watch"),
        (f"kill {run_id[:5]}", f"kill {run_id}"),
        ("logs out sim_N.2 qu", "logs out sim_N.2 quick"),
        ("status out --step bu", "status out --step build"),
    ]:
        os.write(screen.fd, f"\x15sos-exec {typed}\t".encode())
        wait_until(lambda whole=whole: f"sos-exec {whole}" in "".join(screen.lines()), message=whole)


def test_hosts_prints_what_j_means(sos):
    words = ["hosts", "-j", "node1:4", "node2"]
    assert json.loads(sos(*words, "--json").stdout) == {
        "source": "-j",
        "hosts": [{"name": "node1", "slots": 4}, {"name": "node2", "slots": None}],
    }
    assert sos(*words).stdout.endswith("4 slots on 1 host and all the cores of 1 more, from -j.\n")


def test_the_examples_in_the_manual_print_what_they_show(shell):
    examples = re.findall(r"```console\n\$ (.*?)\n(.*?)```", (ROOT / "docs/hosts.md").read_text(), re.S)
    assert examples
    for command, output in examples:
        assert shell.run(command).stdout == output


def test_hosts_says_where_they_came_from(sos, tmp_path):
    assert "by default" in sos("hosts").stdout
    (tmp_path / "nodes").write_text("a\na\nb\n")
    text = sos("hosts", env={"PBS_NODEFILE": tmp_path / "nodes", "PBS_JOBID": "7.head"}).stdout
    assert "3 slots on 2 hosts, from pbs job 7.head" in text


def test_check_uses_the_schedulers_launcher_in_a_job(batch_cluster):
    text = batch_cluster.head.run("salloc -Q -w node2,node3 -N2 sos-exec hosts --check").stdout
    assert [line.split()[:2] for line in text.splitlines()[1:3]] == [["node2", "srun"], ["node3", "srun"]]


def test_check_shows_good_hosts_beside_the_remedy_for_a_bad_one(cluster, tmp_path):
    (tmp_path / "lab").write_text("node1\nnode2\nnode3 python=/no/such/python\n")
    text = cluster.head.sos("hosts", "-j", "@lab", "--check", status=3).stdout
    version = ".".join(map(str, sys.version_info[:3]))
    assert text.splitlines()[2].split()[:5] == ["node2", "ssh", version, "yes", "10.77.0.1"]
    assert "/no/such/python" in text.partition("\nnode3: ")[2]
    assert text.endswith("2 of 3 hosts ready.\n")
    (host,) = json.loads(cluster.head.sos("hosts", "-j", "node2", "--check", "--json").stdout)["hosts"]
    assert host["check"]["ok"]
    assert host["check"]["cores"] >= 1
