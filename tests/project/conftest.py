import contextlib
import fcntl
import os
import select
import struct
import termios

import pyte
import pytest

from tests.support.processes import wait_until

STUDY = """\
name: demo
steps:
  build: {cmd: echo built}
  quick: {cmd: "true", depends: [build]}
  sim:
    cmd: |
      echo out $(N); echo err $(N) >&2
      dd if=/dev/zero of=/dev/null bs=60MB count=1 status=none
      while [ ! -e $(SPECROOT)/go ]; do sleep 0.02; done; [ $(N) != 2 ]
    depends: [build, quick]
    resources: {mem: 1G}
  sum: {cmd: "true", depends: [sim_*]}
global.parameters:
  N: {values: [1, 2, 3], label: N.%%}
"""


@pytest.fixture
def study(tmp_path):
    """study.yaml, whose `sim` tasks wait for the returned file. Then sim_N.2 fails, and `sum` is skipped."""
    (tmp_path / "study.yaml").write_text(STUDY)
    return tmp_path / "go"


class Terminal:
    """A command on a pseudo-terminal of 80 columns, and what an emulator makes of its output."""

    def __init__(self, shell, command, env):
        self.fd, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.raw = b""
        self._screen = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self._screen)
        environment = {"TERM": "xterm", "COLUMNS": None, "LINES": None, **env}
        self.process = shell.start(
            ["setsid", "--ctty", "bash", "-c", command],
            env=environment,
            start_new_session=False,
            **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        )
        os.close(inner)

    def lines(self):
        with contextlib.suppress(OSError):  # the other end has closed
            while select.select([self.fd], [], [], 0)[0]:
                data = os.read(self.fd, 65536)
                self.raw += data
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip().splitlines()

    def wait_for(self, *words):
        """The screen, once one of its lines starts with these words."""

        def shown():
            lines = self.lines()
            return any(tuple(line.split()[: len(words)]) == words for line in lines) and lines

        try:
            return wait_until(shown)
        except pytest.fail.Exception:
            pytest.fail(f"no line starts with {words}:\n" + "\n".join(self.lines()))

    def finish(self):
        def ended():
            self.lines()
            return self.process.poll() is not None

        wait_until(ended)
        return self.lines()


@pytest.fixture
def terminal(shell):
    with contextlib.ExitStack() as stack:

        def start(command, **env):
            opened = Terminal(shell, command, env)
            stack.callback(os.close, opened.fd)
            return opened

        yield start
