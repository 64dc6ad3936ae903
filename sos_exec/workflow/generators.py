"""`--pgen`: the parameter table from a Python file written for Maestro, without Maestro installed."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.core.words import counted
from sos_exec.workflow.document import read_text, typed
from sos_exec.workflow.parameters import MAX_ROWS, labelled
from sos_exec.workflow.plan import Parameter, Sweep
from sos_exec.workflow.variables import Variables

_ENTRY_POINT = "get_custom_generator"


class Variable:
    def __init__(self, name: str, value: Any, token: str = "$") -> None:
        self.name = name
        self.value = value
        self.token = token

    def get_var(self) -> str:
        return f"{self.token}({self.name})"

    def substitute(self, data: str) -> str:
        return data.replace(self.get_var(), str(self.value))

    def __str__(self) -> str:
        return self.get_var()


class StudyEnvironment:
    def __init__(self) -> None:
        self.substitutions: dict[str, Variable] = {}

    def add(self, item: Variable) -> None:
        self.substitutions[item.name] = item

    def find(self, key: str) -> Variable | None:
        return self.substitutions.get(key)

    def remove(self, key: str) -> Variable | None:
        return self.substitutions.pop(key, None)

    def apply_environment(self, item: str) -> str:
        for variable in self.substitutions.values():
            item = variable.substitute(item)
        return item


class ParameterGenerator:
    def __init__(self, token: str = "$", ltoken: str = "%%") -> None:
        self.token = token
        self.label_token = ltoken
        self.parameters: dict[str, list[Any]] = {}
        self.labels: dict[str, str | list[Any]] = {}
        self.names: dict[str, str] = {}
        self.length = 0

    def add_parameter(
        self,
        key: str,
        values: Iterable[Any],
        label: str | Iterable[Any] | None = None,
        name: str | None = None,
    ) -> None:
        values = list(values)
        if self.parameters.keys() - {key} and len(values) != self.length:
            raise ValueError(
                f"parameter '{key}' has {counted(len(values), 'value')}; the others have {self.length}"
            )
        label = label if isinstance(label, str) else list(() if label is None else label)
        if label and isinstance(label, list) and len(label) != len(values):
            raise ValueError(f"parameter '{key}' has {len(values)} values but {len(label)} labels")
        self.parameters[key] = values
        self.labels[key] = label or f"{key}.{self.label_token}"
        self.names[key] = name or key
        self.length = len(values)


def run_generator(path: str, arguments: Sequence[str], variables: Variables) -> Sweep:
    """What it prints goes to stderr. What it adds to `env` becomes variables."""
    read_text(path, "latin-1")  # only to explain a file that cannot be read
    keywords: dict[str, Any] = dict(map(_split_argument, arguments))
    env = StudyEnvironment()
    for name, value in variables.values.items():
        env.add(Variable(name, typed(variables.written[name]) if variables.is_plain(name) else value))
    given = {name: variable.value for name, variable in env.substitutions.items()}
    keywords.update(OUTPUT_PATH=given["OUTPUT_PATH"], SPECROOT=env.find("SPECROOT"))
    try:
        with (
            _as_maestro(os.path.dirname(path)),
            _lent(given["OUTPUT_PATH"]),
            contextlib.redirect_stdout(sys.stderr),
        ):
            namespace = runpy.run_path(path, run_name="custom_gen")
            generator = namespace[_ENTRY_POINT](env, **keywords) if _ENTRY_POINT in namespace else None
    except (Exception, SystemExit) as error:
        raise InputError(_explain(path, error)) from None
    if not isinstance(generator, ParameterGenerator):
        raise InputError(f"{path}: must define {_ENTRY_POINT}(env, **kwargs), returning a ParameterGenerator")
    if generator.length > MAX_ROWS:
        raise InputError(f"{path}: made {generator.length:,} rows; the limit is {MAX_ROWS:,}")
    changed = {
        str(name): str(variable.value)
        for name, variable in env.substitutions.items()
        if name not in given or variable.value is not given[name]
    }
    return Sweep({str(key): _column(generator, key) for key in generator.parameters}, changed)


def _column(generator: ParameterGenerator, key: str) -> Parameter:
    values = [str(value) for value in generator.parameters[key]]
    label = generator.labels[key]
    if isinstance(label, str):
        labels = labelled(key, values, label.replace(generator.label_token, "%%")).labels
    else:
        labels = [str(entry) for entry in label]
    return Parameter(str(generator.names[key]), values, labels)


def _split_argument(argument: str) -> tuple[str, str]:
    key, colon, value = argument.partition(":")
    if not colon:
        raise InputError(f"--pargs {argument}: write it as KEY:VALUE")
    return key.strip(), value.strip()


def _explain(path: str, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    line = lines[-1] if lines else getattr(error, "lineno", 1)
    return f"{path}:{line}: the generator failed with {type(error).__name__}: {error}"


@contextlib.contextmanager
def _lent(directory: str) -> Iterator[None]:
    """A generator may write into the study's directory. If it does not, none is left behind."""
    missing = []
    while not os.path.exists(directory):
        missing.append(directory)
        directory = os.path.dirname(directory)
    try:
        for path in reversed(missing):
            os.makedirs(path, exist_ok=True)
        yield
    finally:
        with contextlib.suppress(OSError):
            for path in missing:
                os.rmdir(path)


@contextlib.contextmanager
def _as_maestro(directory: str) -> Iterator[None]:
    """Answer a generator's imports: of Maestro, even where that is installed, and of its neighbours."""
    contents: dict[str, list[type]] = {
        "": [],
        ".datastructures": [],
        ".datastructures.core": [ParameterGenerator, StudyEnvironment],
        ".datastructures.core.parameters": [ParameterGenerator],
        ".datastructures.core.studyenvironment": [StudyEnvironment],
        ".datastructures.environment": [Variable],
        ".datastructures.environment.variable": [Variable],
    }
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "maestrowf"}
    for suffix, classes in contents.items():
        module = sys.modules[f"maestrowf{suffix}"] = types.ModuleType(f"maestrowf{suffix}")
        vars(module).update({member.__name__: member for member in classes}, __path__=[])
        if suffix:
            parent, _, child = module.__name__.rpartition(".")
            setattr(sys.modules[parent], child, module)
    search_path, working_directory = sys.path.copy(), os.getcwd()
    sys.path.append(directory)
    try:
        yield
    finally:
        sys.path[:] = search_path
        os.chdir(working_directory)
        for suffix in contents:
            sys.modules.pop(f"maestrowf{suffix}", None)
        sys.modules.update(hidden)
