"""SoS Workflow (Script of Scripts). ./setup points its address discovery at loopback."""

from . import CHAIN, SWEEP, WORKERS, script, write

VENV = PACKAGE = "sos"


def run(text):
    write("flow.sos", text)
    return [script(VENV, "sos"), "run", "flow.sos", "-j", str(WORKERS)]


def sweep():
    return run(
        f"""
[1]
output: "setup/seed.txt"
sh: expand=True
    echo seed > {{_output}}
[2]
input: for_each=dict(i=range({SWEEP}))
output: f"run/{{i}}/value.txt"
sh: expand=True
    cat {{_input}} > {{_output}}; echo {{i}} >> {{_output}}
[3]
input: group_by="all"
output: "gather/all.txt"
sh: expand=True
    cat {{_input}} > {{_output}}
"""
    )


def chain():
    return run(
        '[0]\noutput: "s0/link.txt"\nsh: expand=True\n    echo 0 > {_output}\n'
        + "".join(
            f"""
[{i}]
output: "s{i}/link.txt"
sh: expand=True
    cat {{_input}} > {{_output}}; echo {i} >> {{_output}}
"""
            for i in range(1, CHAIN)
        )
    )
