"""Scheduler commands that give recorded answers."""

import shlex


class Tools:
    """A PATH that holds only commands made by the test, so no real scheduler is asked."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()

    def environment(self, **variables):
        return {"PATH": str(self.directory), "PBS_CONF_FILE": "/dev/null", **variables}

    def add(self, name, answers=None):
        """A command that prints the answer for exactly those arguments, and otherwise fails."""
        cases = "".join(
            f"{shlex.quote(arguments)}) printf %s {shlex.quote(answer)};;\n"
            for arguments, answer in (answers or {}).items()
        )
        path = self.directory / name
        path.write_text(f'#!/bin/sh\ncase "$*" in\n{cases}*) exit 1;;\nesac\n')
        path.chmod(0o755)
        return str(path)


def slots_of(allocation):
    return " ".join(f"{host.name}:{host.slots}" for host in allocation.hosts)
