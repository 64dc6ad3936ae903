"""Errors that reach the user as a message and an exit status, never as a traceback."""


class SosExecError(Exception):
    """The message says where, what, and how to mend it."""

    exit_status = 1


class InputError(SosExecError, ValueError):
    """Bad usage or input."""

    exit_status = 2


class HostError(SosExecError):
    """A host could not be started, or every host was lost."""

    exit_status = 3


class StorageError(SosExecError):
    """The run could not be recorded: a full or read-only disk, say."""

    exit_status = 74
