"""Snakemake's local executor."""

from . import CHAIN, SWEEP, WORKERS, script, write

VENV = PACKAGE = "snakemake"


def run(text):
    write("Snakefile", text)
    return [script(VENV, "snakemake"), "--cores", str(WORKERS)]


def sweep():
    return run(f"""
rule gather:
    input: expand("run/{{i}}/value.txt", i=range({SWEEP}))
    output: "gather/all.txt"
    shell: "cat {{input}} > {{output}}"
rule step:
    input: "setup/seed.txt"
    output: "run/{{i}}/value.txt"
    shell: "cat {{input}} > {{output}}; echo {{wildcards.i}} >> {{output}}"
rule setup:
    output: "setup/seed.txt"
    shell: "echo seed > {{output}}"
""")


def chain():
    rules = [
        f"""
rule s{i}:
    input: "s{i - 1}/link.txt"
    output: "s{i}/link.txt"
    shell: "cat {{input}} > {{output}}; echo {i} >> {{output}}"
"""
        for i in range(CHAIN - 1, 0, -1)
    ]
    return run("".join(rules) + 'rule s0:\n    output: "s0/link.txt"\n    shell: "echo 0 > {output}"\n')
