"""Starting agents on real hosts, by both SSH launchers."""

import os
import signal
import subprocess
import sys

import pytest

from sos_exec import __version__
from tests.remote.support import both_launchers, lines_of, prepend, write_list
from tests.support.processes import wait_until
from tests.support.shell import BIN, ROOT

AWKWARD = """it's a "dir" $HOME; é"""
MEET = "touch here.$(hostname); until [ -e here.node2 -a -e here.node3 ]; do sleep 0.05; done"


@both_launchers
def test_awkward_paths_and_the_masters_environment_reach_every_host(cluster, tmp_path, launcher):
    directory = tmp_path / AWKWARD
    directory.mkdir()
    (python := directory / "my python").write_text(f'#!/bin/sh\nVIA=wrapper exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    (directory / "zmq.py").write_text("raise SystemExit('the working directory is on the path')")
    show = 'echo "$(hostname)|$PWD|$VIA|$ODD|$(printenv a.b)|${DISPLAY-}|$(greet)|${#LONG}"'
    environment = {"ODD": "'\"$x `y`\\\t!\x01\x7fé→", "a.b": "dotted", "DISPLAY": ":0", "LONG": "x" * 120_000}
    environment |= {"BASH_FUNC_greet%%": "() { echo hello; }", "LONG2": "y" * 120_000}
    result = cluster.head.sos(
        *("run", write_list(directory, *[f"{MEET}; {show}"] * 2), "--launcher", launcher, "--python", python),
        *("-j", "node1:0", "node2:1", "root@node3:1"),
        cwd=directory,
        env=environment,
    )
    assert sorted(result.stdout.splitlines()) == [
        f"{node}|{directory}|wrapper|{environment['ODD']}|dotted||hello|120000" for node in ("node2", "node3")
    ]
    assert not list(directory.glob(".sos-exec*"))


def test_a_prolog_sees_the_masters_environment_and_has_the_last_word(cluster, tmp_path):
    (tmp_path / "modules").mkdir()
    for name in ("early", "late"):
        (tmp_path / "modules" / name).write_text(f"#%Module\nsetenv {name.upper()} loaded\n")
    (tmp_path / "hosts").write_text("node1:0\nnode2:1\nnode3:1 prolog='export WORD=own'\n")
    prolog = "cat; set -x; module load early; export WORD=$WORD-changed; unset GONE; sleep 600 & echo chatter"
    show = 'module load late; echo "$(hostname) $WORD ${GONE-unset} ${EARLY-no} $LATE"'
    result = cluster.head.sos(
        *("run", write_list(tmp_path, *[f"{MEET}; {show}"] * 2), "-j", "@hosts", "--prolog", prolog),
        env={"WORD": "given", "GONE": "here", "MODULEPATH": tmp_path / "modules", "BASH_FUNC_module%%": None},
    )
    assert sorted(result.stdout.splitlines()) == [
        "node2 given-changed unset loaded loaded",
        "node3 own here no loaded",
    ]


@pytest.mark.parametrize("hosts", ["node1", "node1:0 node2", "node2"], ids=["own", "other", "moved"])
def test_the_umask_and_the_directory_are_the_same_on_every_kind_of_host(cluster, tmp_path, hosts):
    (tmp_path / "sub").mkdir()
    run = f"sos-exec run {tmp_path / write_list(tmp_path, 'echo $(umask) $PWD')} -j {hosts}"
    script = f"umask 27; {run} --prolog 'cd /'; {run} --workdir sub; {run} --workdir '~/'"
    directories = [tmp_path, tmp_path / "sub", os.path.expanduser("~")]
    printed = cluster.head.run(script).stdout.splitlines()
    assert [line.rstrip("/") for line in printed] == [f"0027 {directory}" for directory in directories]


def test_work_starts_before_a_slow_host_and_does_not_wait_for_it(cluster, tmp_path):
    (tmp_path / "hosts").write_text("node1:0\nnode2:1\nnode3:1 prolog='touch began; sleep 600'\n")
    commands = write_list(tmp_path, "until [ -e began ]; do sleep 0.05; done; hostname")
    assert cluster.head.sos("run", commands, "-j", "@hosts").stdout == "node2\n"


def test_ctrl_c_stops_every_host(cluster, tmp_path):
    task = "trap 'echo $(hostname) >> told; exit' TERM; hostname >> started; sleep 600 & wait"
    run = cluster.head.start_sos(
        "run", write_list(tmp_path, task, task), "-j", "node1:0", "node2:1", "node3:1"
    )
    wait_until(lambda: len(lines_of(tmp_path / "started")) == 2)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(30) == 130
    assert sorted(lines_of(tmp_path / "told")) == ["node2", "node3"]


@both_launchers
def test_ssh_config_is_honoured_and_chatty_logins_do_no_harm(private_cluster, tmp_path, launcher):
    cluster, ssh = private_cluster, private_cluster.state / "ssh"
    (ssh / "more").write_text("Host behind\n HostName 10.77.0.3\n ProxyJump lab\n")
    prepend(ssh / "ssh_config", "Include more\nHost lab\n HostName node2\n User root\nHost *\n")
    (ssh / "bashrc").write_text("echo Welcome; printf 'no newline'; echo warning >&2; sleep 0.2\n")
    commands = write_list(
        tmp_path, *[f"{MEET}; echo $SOS_EXEC_HOST $(hostname); head -c 3000000 /dev/zero"] * 2
    )
    # Nothing answers at that interface's address, so both agents fall back to tunnels.
    result = cluster.head.sos(
        *("run", commands, "-j", "node1:0", "lab:1", "behind:1", "--launcher", launcher, "--interface", "lo")
    )
    assert sorted(result.stdout.replace("\0", "").splitlines()) == ["behind node3", "lab node2"]
    assert result.stdout.count("\0") == 6_000_000


@both_launchers
def test_logins_that_a_busy_sshd_drops_are_tried_again(private_cluster, tmp_path, launcher):
    cluster, ssh = private_cluster, private_cluster.state / "ssh"
    prepend(ssh / "sshd_config", "MaxStartups 1\n")
    prepend(ssh / "ssh_config", "Host alias*\n HostName node2\nHost *\n")
    cluster.crash("node2")
    cluster.boot("node2")
    log = cluster.state / "node2" / "log" / "sshd.log"
    loiterer = cluster.head.start("exec 3<>/dev/tcp/node2/22; head -1 <&3; exec sleep 600")
    loiterer.stdout.readline()
    words = ("run", write_list(tmp_path, "hostname"), "-j", "node1:0", "alias1", "--launcher", launcher)
    run = cluster.head.start_sos(*words)
    wait_until(lambda: "MaxStartups" in log.read_text())
    loiterer.kill()
    assert run.communicate(timeout=60)[0] == "node2\n"


def test_an_agent_tries_all_the_masters_addresses_at_once(private_cluster):
    cluster = private_cluster
    cluster.head.run("for n in $(seq 40); do ip address add 10.99.0.$n/32 dev lo; done")
    cluster.on("node2").run(  # where they vanish with no answer
        "ip neighbour add 10.77.0.250 lladdr 02:00:00:00:00:99 dev eth0; "
        "ip route add 10.99.0.0/24 via 10.77.0.250"
    )
    code = (
        "from sos_exec.engine.remote.check import *\n"
        "for interface in (None, '10.99.0.1'):\n"
        "    print(check_hosts([Host('node2')], Settings('/', {}, interface=interface))[0].route)"
    )
    assert cluster.head.python(code).stdout.split() == ["10.77.0.1", "tunnel"]


@both_launchers
def test_a_refused_login_is_explained(private_cluster, tmp_path, launcher):
    cluster, known = private_cluster, private_cluster.state / "ssh" / "ssh_known_hosts"
    commands = write_list(tmp_path, "touch ran")
    key = next(line for line in lines_of(known) if line.startswith("node1")).split(" ", 1)[1]
    others = [line for line in lines_of(known) if not line.startswith(("node2", "node3"))]
    prepend(cluster.state / "ssh" / "ssh_config", "Host closed\n HostName node1\n Port 1\nHost *\n")
    known.write_text("\n".join([*others, f"node3 {key}\n"]))
    for host, problem, remedy in [
        ("node2", "node2: its host key is not known", "`ssh node2`"),
        ("node3", "node3: its host key has changed", "ssh-keygen -R node3"),
        ("stranger@node1", "node1: the login was refused", "ssh-copy-id"),
        ("nodee2", "nodee2: no such host is known", "spelling"),
        ("closed", "closed: it does not answer SSH", "sshd"),
    ]:
        words = ("run", commands, "-j", "localhost:0", host, "--launcher", launcher)
        stderr = cluster.head.sos(*words, status=3).stderr
        assert problem in stderr and remedy in stderr and f"ran:    {launcher} {host}" in stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--python", "/no/python"], ["cannot run Python as /no/python", "No such file", "--python PATH"]),
        (["--python", "./bare"], ["its Python has no module sos_exec", f"Install sos-exec {__version__}"]),
        (["--python", "./other"], [f"it has sos-exec 9.9, but this host has {__version__}"]),
        (["--prolog", "echo no licence >&2; false"], ["the prolog failed with status 1", "no licence"]),
        (["--prolog", "exit 0"], ["the prolog failed", "must not exit"]),
        (["--workdir", "/no/place"], ["cannot enter the directory /no/place", "No such file"]),
    ],
)
def test_a_host_that_cannot_start_ends_the_run(cluster, tmp_path, options, expected):
    (tmp_path / "sos_exec").mkdir()
    (tmp_path / "sos_exec" / "__init__.py").write_text("__version__ = '9.9'")
    for name, start in [("bare", "exec {} -I -S"), ("other", f"PYTHONPATH='{tmp_path}' exec {{}} -S")]:
        (tmp_path / name).write_text(f'#!/bin/sh\n{start.format(sys.executable)} "$@"\n')
        (tmp_path / name).chmod(0o755)
    words = ("run", write_list(tmp_path, "true"), "-j", "node1:0", "node2", *options)
    stderr = cluster.head.sos(*words, status=3).stderr
    assert all(text in stderr for text in ["node2: ", "ran:    ssh node2", *expected]), stderr


def test_a_start_that_hangs_is_given_up(cluster, tmp_path):
    words = ("run", write_list(tmp_path, "true"), "-j", "node1:0", "node2", "--prolog", "sleep 600")
    stderr = cluster.head.sos(*words, status=3, env={"SOS_EXEC_FENCE": 1}).stderr
    assert "node2: its agent had not started after 6 s" in stderr


def test_a_directory_of_the_same_name_is_not_a_shared_one(cluster, tmp_path):
    commands = tmp_path / write_list(tmp_path, "pwd")
    run = f"cd /run/scratch && {BIN}/sos-exec run {commands} -j node1:0 node2"
    stderr = cluster.head.run(run, status=3).stderr
    assert "node2: its /run/scratch is not the same directory as the master's" in stderr
    assert "--workdir" in stderr
    assert ".sos-exec" not in cluster.head.run("ls -A /run/scratch").stdout
    assert cluster.head.run(f"{run} --workdir /run/scratch").stdout == "/run/scratch\n"


def test_a_shared_directory_whose_inodes_differ_is_proved_by_a_marker(cluster, tmp_path):
    code = (
        "from sos_exec.engine.remote import check, sharing\n"
        "sharing.stamp = lambda path: (0, 0)\n"
        f"print(check.check_hosts([check.Host('node2')], check.Settings({str(tmp_path)!r}, {{}}))[0].shared)"
    )
    assert cluster.head.python(code, cwd=ROOT).stdout == "True\n"
    assert not list(tmp_path.iterdir())


def test_checking_reports_on_each_host_despite_the_others(cluster):
    code = (
        "from sos_exec.engine.remote.check import *\n"
        "hosts = [Host('node1'), Host('node2'), Host('node3', python='/none'), Host('nowhere')]\n"
        "print([(r.login, r.shared, r.route, r.python, bool(r.latency), [p.what for p in r.problems])\n"
        "       for r in check_hosts(hosts, Settings('/run/scratch', {}))])"
    )
    version = sys.version.split()[0]
    unshared = "its /run/scratch is not the same directory as the master's"
    assert cluster.head.python(code).stdout.strip() == str(
        [
            ("local", True, "local", version, False, []),
            ("ssh", False, "10.77.0.1", version, True, [unshared]),
            ("ssh", None, None, None, False, ["cannot run Python as /none"]),
            ("failed", None, None, None, False, ["no such host is known"]),
        ]
    )


def test_bad_settings_are_refused_before_anything_starts(cluster, tmp_path):
    words = ("run", write_list(tmp_path, "true"), "-j", "node1:0", "node2")
    assert "eth0 (10.77.0.1)" in cluster.head.sos(*words, "--interface", "ib0", status=2).stderr
    assert "not inside a batch job" in cluster.head.sos(*words, "--launcher", "scheduler", status=2).stderr
    many = f"ulimit -n 1024; {BIN}/sos-exec run list.txt -j node1:0 'x[1-385]'"
    assert "385 hosts need 1026 open files" in cluster.head.run(many, status=3).stderr
    assert "SOS_EXEC_FENCE" in cluster.head.sos(*words, env={"SOS_EXEC_FENCE": "soon"}, status=2).stderr


def test_an_agent_starts_without_the_slow_modules():
    code = "import sys; from sos_exec.engine.remote import entry, visit; print(*sys.modules)"
    bare, agent = (
        set(subprocess.check_output([sys.executable, "-c", each], text=True).split())
        for each in ("import sys; print(*sys.modules)", code)
    )
    assert "sos_exec.engine.agent" in agent
    assert not (agent - bare) & {
        "typing",
        "enum",
        "re",
        "contextlib",
        "collections",
        "socket",
        "threading",
        "zmq",
    }
