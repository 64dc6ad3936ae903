"""The few environment variables that a run writes to disk. The rest may hold secrets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

_SEARCH_PATHS = (
    "PATH LD_LIBRARY_PATH LIBRARY_PATH CPATH MANPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH "
    "PYTHONPATH PERL5LIB R_LIBS R_LIBS_USER CLASSPATH VIRTUAL_ENV"
)
_MODULES = "MODULEPATH MODULESHOME LOADEDMODULES _LMFILES_ MODULES_CMD LMOD_CMD LMOD_DIR"
# By name and not by prefix: CONDA_TOKEN and CONDA_CHANNELS carry credentials.
_CONDA = "CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE CONDA_PYTHON_EXE CONDA_SHLVL"
RECORDED = frozenset(f"{_SEARCH_PATHS} {_MODULES} {_CONDA}".split())
_NUMBERED = ("_ModuleTable", "CONDA_PREFIX_")


def recorded_variables(environment: Mapping[str, str], named: Sequence[str] = ()) -> dict[str, str]:
    return {
        name: environment[name]
        for name in environment
        if name in RECORDED or name in named or name.startswith(_NUMBERED)
    }
