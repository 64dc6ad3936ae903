"""SCOOP's `shared`: constants that every worker can read."""

from sos_exec.api.shared import getConst, setConst

__all__ = ["getConst", "setConst"]
