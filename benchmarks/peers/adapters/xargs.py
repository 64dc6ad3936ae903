"""xargs -P, executing the program directly. +bash: each line through `bash -c`."""

from . import WORKERS, write

VERSION = ["xargs", "--version"]


def commands(variant):
    if variant == "bash":
        return ["xargs", f"-P{WORKERS}", "-a", "commands.txt", "-d", "\n", "-n1", "bash", "-c"]
    with open("commands.txt") as lines:
        programs, words = zip(*map(str.split, lines), strict=True)
    write("words.txt", "\n".join(words))
    return ["xargs", f"-P{WORKERS}", "-a", "words.txt", "-n1", programs[0]]
