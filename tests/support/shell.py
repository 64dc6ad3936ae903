"""Running commands as a user would, on this machine or on a test host."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent


class Shell:
    """Commands run in the test's directory and environment, and exchange text unless told otherwise.

    A command is an argument list, or one string for bash. `env` adds variables, and None removes one.
    """

    def __init__(self, directory, prefix=(), environment=None, started=None):
        self.directory = directory
        self._prefix = list(prefix)
        self._environment = environment or {}
        self._started = [] if started is None else started

    def through(self, prefix, environment):
        return Shell(self.directory, prefix, environment, self._started)

    def start(self, command, *, env=None, **options):
        """A Popen with piped output, in a session of its own. It is killed if the test leaves it running."""
        words = ["bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]
        environment = {**os.environ, **self._environment, **(env or {})}
        defaults = {
            "cwd": self.directory,
            "env": {name: str(value) for name, value in environment.items() if value is not None},
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        process = subprocess.Popen(self._prefix + words, **defaults | options)
        self._started.append(process)
        return process

    def run(self, command, *, status=0, input=None, timeout=120, **options):
        """A CompletedProcess. Fails the test on another exit status, unless `status` is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(command, **options)
        try:
            stdout, stderr = process.communicate(input, timeout)
        except subprocess.TimeoutExpired as expired:
            raise AssertionError(f"{command} hung\n{_ends(expired.stdout, expired.stderr)}") from None
        assert status in (None, process.returncode), (
            f"{command} exited with {process.returncode}, not {status}\n{_ends(stdout, stderr)}"
        )
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def sos(self, *arguments, **options):
        return self.run([BIN / "sos-exec", *arguments], **options)

    def start_sos(self, *arguments, **options):
        return self.start([BIN / "sos-exec", *arguments], **options)

    def python(self, code, **options):
        return self.run([sys.executable, "-c", code], **options)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(BrokenPipeError):
                    stream.close()


def _ends(stdout, stderr):
    return f"--- stdout\n{(stdout or '')[-2000:]}\n--- stderr\n{(stderr or '')[-4000:]}"
