"""Keys and the environment stay out of argument lists and files."""

import base64
import os
import stat
import subprocess
import sys

import psutil

from sos_exec.engine.remote.script import Setup, write_script
from tests.remote.support import both_launchers, lines_of, write_list
from tests.support.processes import wait_until

SECRET = "s3cret-of-the-environment"
TELL_KEYS = """
import os, sys
from sos_exec.cli.main import main
from sos_exec.engine.remote.keys import Keys

keys = Keys.generate()
Keys.generate = lambda: keys
print(*(key.hex() for key in keys), flush=True)
sys.argv[1:] = open("words").read().split("\\n")
main()
"""


@both_launchers
def test_no_key_or_variable_is_in_an_argument_list_or_a_file(cluster, tmp_path, home, launcher):
    task = 'test -n "$TOKEN" && echo >> started; until [ -e go ]; do sleep 0.05; done'
    words = [
        "run",
        write_list(tmp_path, task),
        "-j",
        "node1:0",
        "node2:1",
        "--launcher",
        launcher,
        "-o",
        "out",
    ]
    (tmp_path / "words").write_text("\n".join([*words, "--prolog", "set -xv", "-v"]))
    run = cluster.head.start([sys.executable, "-c", TELL_KEYS], env={"TOKEN": SECRET})
    keys = [bytes.fromhex(word) for word in run.stdout.readline().split()]
    hidden = [*keys, *(key.hex().encode() for key in keys), *map(base64.b64encode, keys)]
    wait_until(lambda: lines_of(tmp_path / "started"))
    arguments, environments = b"", b""
    for process in cluster.processes():
        try:
            arguments += os.fsencode(" ".join(process.cmdline()))
            environments += os.fsencode(str(process.environ()))
        except psutil.NoSuchProcess:
            pass
    (tmp_path / "go").touch()
    stderr = run.communicate(timeout=30)[1].encode()
    files = [path for top in (home, tmp_path) for path in top.rglob("*") if path.is_file()]
    public = arguments + stderr + b"".join(path.read_bytes() for path in files)
    assert len(keys) == 4 and b"remote.entry" in arguments and run.returncode == 0
    assert not [key for key in hidden if key in public + environments]
    assert SECRET.encode() not in public
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_silent_connections_do_not_use_up_the_masters_descriptors(cluster, tmp_path):
    write_list(tmp_path, "touch started; until [ -e go ]; do sleep 0.05; done", "head -c 2000000 /dev/zero")
    run = cluster.head.start("ulimit -Sn 400; exec sos-exec run list.txt -j node1:0 node2:1")
    wait_until((tmp_path / "started").exists)
    port = cluster.head.run("ss -Hltn 'not sport = :22'").stdout.split()[3].rpartition(":")[2]
    connect = f"for n in $(seq 600); do exec {{fd}}<>/dev/tcp/node1/{port}; done; read -n1 -u$fd"
    cluster.on("node3").start(f"{connect}; touch go; exec sleep 600")
    assert (len(run.communicate(timeout=60)[0]), run.returncode) == (2_000_000, 0)


def test_bash_does_not_quote_the_keys_when_python_is_killed(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\nkill -KILL $$\n")
    python.chmod(0o755)
    script = write_script(Setup("/", True, {}, str(python), None), "entry", (SECRET,), over_ssh=False)
    stderr = subprocess.run(["bash", "-s"], input=script.text, capture_output=True).stderr
    assert b"python 137" in stderr and SECRET.encode().hex().encode() not in stderr


def test_a_script_for_a_file_holds_only_search_paths_and_what_the_prolog_names(tmp_path):
    environment = {"TOKEN": SECRET, "LD_LIBRARY_PATH": "/opt/lib", "ROOT": "/opt/tools"}
    setup = Setup(str(tmp_path), True, environment, "/no/python", 'echo "$ROOT $LD_LIBRARY_PATH"')
    script = write_script(setup, "entry", (), over_ssh=False, log=str(tmp_path / "log"))
    assert SECRET.encode() not in script.text and script.deferred == {"TOKEN": SECRET}
    (tmp_path / "script").write_bytes(script.text)
    assert subprocess.run(["bash", tmp_path / "script"], capture_output=True).returncode == 1
    assert not (tmp_path / "script").exists()
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o600
    log = (tmp_path / "log").read_text()
    assert "/opt/tools /opt/lib" in log and "/no/python: No such file" in log
