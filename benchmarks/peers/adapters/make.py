"""GNU make -j, with its default shell (/bin/sh)."""

from . import CHAIN, SWEEP, WORKERS, write

VERSION = ["make", "--version"]


def run(text):
    write("Makefile", text)
    return ["make", f"-j{WORKERS}"]


def sweep():
    return run(f"""
gather/all.txt: {" ".join(f"run/{i}/value.txt" for i in range(SWEEP))}
\tmkdir -p $(@D); cat run/*/value.txt > $@
run/%/value.txt: setup/seed.txt
\tmkdir -p $(@D); cat $< > $@; echo $* >> $@
setup/seed.txt:
\tmkdir -p $(@D); echo seed > $@
""")


def chain():
    rules = [
        f"s{i}/link.txt: s{i - 1}/link.txt\n\tmkdir -p $(@D); cat $< > $@; echo {i} >> $@\n"
        for i in range(CHAIN - 1, 0, -1)
    ]
    return run("".join(rules) + "s0/link.txt:\n\tmkdir -p $(@D); echo 0 > $@\n")
