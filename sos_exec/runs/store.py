"""Where runs are kept: a directory for each under $SOS_EXEC_HOME/runs. docs/runs.md has the layout."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError, StorageError
from sos_exec.runs.environment import recorded_variables
from sos_exec.runs.options import Options
from sos_exec.systems.config import home_directory

FORMAT = 1
MARKER = ".sos-exec-run"  # in an output directory: the path of its run


class Run(NamedTuple):
    """What a run was asked to do. What became of it is in its `History`."""

    path: str
    kind: str  # "list", "command", "workflow" or "program"; a batch job may have a kind of its own
    created: float
    directory: str  # where it was started or submitted
    file: str | None  # the original, absolute; None for stdin and for a single command
    arguments: Sequence[str]  # a single command, or a program's arguments
    options: Options
    environment: dict[str, str]  # only the variables that may be written to disk
    stored: bool = False  # made by `submit`
    parent: str | None = None  # the id of the run that made this one as a batch job

    @property
    def id(self) -> str:
        return os.path.basename(self.path)

    @property
    def title(self) -> str:
        return self.file or " ".join(self.arguments) or "standard input"

    @property
    def output_directory(self) -> str:
        return self.options.output or self.path

    @property
    def copy(self) -> str:
        """Where a stored task keeps its file as it was when submitted."""
        return os.path.join(self.path, "source", os.path.basename(self.file or "stdin"))

    @property
    def log(self) -> str:
        """Where a detached run writes what it would have shown."""
        return os.path.join(self.path, "log")


def command_text(run: Run) -> str:
    """A single command as a line for the shell. One word is such a line already."""
    import shlex

    return run.arguments[0] if len(run.arguments) == 1 else shlex.join(run.arguments)


@contextlib.contextmanager
def storing(path: str) -> Iterator[None]:
    """Turns a failed write under `path` into an error that the user can act on."""
    try:
        yield
    except OSError as error:
        raise storage_error(path, error) from error


def storage_error(path: str, error: OSError) -> StorageError:
    return StorageError(
        f"cannot record the run in {path}: {error.strerror}\n"
        "Make room there or make it writable, or point SOS_EXEC_HOME at another directory."
    )


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_CLOEXEC, 0o600)


def write_file(path: str, data: bytes) -> None:
    """A private file that readers see whole or not at all. Its directory is made if missing."""
    with storing(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        draft = f"{path}.{os.urandom(4).hex()}.draft"
        with open(draft, "wb", opener=private) as file:
            file.write(data)
        os.replace(draft, path)


def new_run(
    kind: str,
    options: Options,
    *,
    file: str | None = None,
    arguments: Sequence[str] = (),
    stored: bool = False,
    parent: Run | None = None,
) -> Run:
    """A run with a fresh id, not on disk until `save_run`. A child takes after its parent."""
    return Run(
        path=os.path.join(home_directory(), "runs", os.urandom(6).hex()),
        kind=kind,
        created=time.time(),
        directory=parent.directory if parent else os.getcwd(),
        file=file and os.path.abspath(file),
        arguments=arguments,
        options=options,
        environment=parent.environment if parent else recorded_variables(os.environ, options.env),
        stored=stored,
        parent=parent.id if parent else None,
    )


def save_run(run: Run) -> None:
    fields = {"format": FORMAT, **run._asdict(), "options": run.options._asdict()}
    del fields["path"]
    runs = os.path.dirname(run.path)
    with storing(runs):
        for directory in (os.path.dirname(runs), runs):  # makedirs gives its mode to the last part only
            os.makedirs(directory, 0o700, exist_ok=True)
    write_file(os.path.join(run.path, "run.json"), json.dumps(fields).encode())


def load_run(path: str) -> Run:
    description = os.path.join(path, "run.json")
    try:
        with open(description, "rb") as file:
            fields = json.load(file)
        check_format(fields.pop("format"), description)
        options = Options(**_known(fields.pop("options"), Options._fields))
        return Run(path=path, options=options, **_known(fields, Run._fields))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {description}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{description} is damaged; remove {path} and start the run again") from error


def _known(fields: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}


def check_format(found: int, path: str) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this sos-exec reads up to format {FORMAT}. Upgrade sos-exec."
        )


def run_paths() -> list[str]:
    """Every run's directory, in no order. A batch job's own run lies inside its parent's, and is left out."""
    runs = os.path.join(home_directory(), "runs")
    paths = (os.path.join(runs, name) for name in (os.listdir(runs) if os.path.isdir(runs) else ()))
    return [path for path in paths if os.path.exists(os.path.join(path, "run.json"))]


def find_run(word: str) -> Run:
    """The run with this id, output directory, own directory or unique prefix of an id."""
    exact = os.path.join(home_directory(), "runs", word)
    if word and os.sep not in word and os.path.exists(os.path.join(exact, "run.json")):
        return load_run(exact)
    if word and os.path.exists(marker := os.path.join(word, MARKER)):
        with open(marker, "rb") as file:
            path = os.fsdecode(file.read().rstrip(b"\n"))
        if not os.path.isdir(path):
            raise InputError(f"the run that wrote {word} has been purged, or is not visible here: {path}")
        return load_run(path)
    if os.sep in word and os.path.exists(os.path.join(word, "run.json")):
        return load_run(os.path.abspath(word))
    matches = sorted(path for path in run_paths() if word and os.path.basename(path).startswith(word))
    if len(matches) > 1:
        ids = ", ".join(map(os.path.basename, matches[:5]))
        raise InputError(f"'{word}' is the start of {len(matches)} run ids ({ids}). Give more of the id.")
    if not matches:
        raise InputError(
            f"no run in {home_directory()} has the id or directory '{word}'. "
            "`sos-exec status` lists the runs."
        )
    return load_run(matches[0])


def take_directory(run: Run, directory: str) -> None:
    """Make `directory` this run's output directory, so that it serves as its id. Refuses another run's."""
    marker = os.path.join(directory, MARKER)
    content = os.fsencode(run.path) + b"\n"
    try:
        os.makedirs(directory, exist_ok=True)
        try:
            with open(marker, "xb") as new:
                new.write(content)
        except FileExistsError:
            with open(marker, "rb") as old:
                if os.path.basename(old.read()) != os.path.basename(content):
                    raise InputError(
                        f"{directory} holds an earlier run. Continue it with `sos-exec resume {directory}`, "
                        "or give -o another directory."
                    ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {directory}: {error.strerror}. Give -o another directory."
        ) from error


def remove_run(run: Run) -> None:
    import shutil

    with storing(run.path):
        os.unlink(os.path.join(run.path, "run.json"))  # first, so that nobody finds half a run
        shutil.rmtree(run.path)


def abandon_run(run: Run) -> None:
    """Undo a run that was refused: its record goes, and its output directory is free for the next try."""
    with contextlib.suppress(OSError, InputError):
        if run.options.output and find_run(run.options.output).id == run.id:
            os.unlink(os.path.join(run.options.output, MARKER))
    with contextlib.suppress(StorageError):  # NFS keeps a file that is still open; the refusal matters more
        remove_run(run)
