"""GNU parallel."""

from . import WORKERS

VERSION = ["parallel", "--version"]


def commands(variant):
    return ["parallel", f"-j{WORKERS}", "-a", "commands.txt"]
