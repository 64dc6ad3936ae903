"""SCOOP's `futures`: calls that may themselves submit calls, to any depth."""

from sos_exec.api.futures import *  # noqa: F403
from sos_exec.api.futures import __all__ as __all__
