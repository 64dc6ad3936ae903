"""The system calls that Python does not wrap."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = (
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_long,
)
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_MEMFD_CREATE = {
    "x86_64": 319,
    "aarch64": 279,
    "ppc64le": 360,
}  # glibc has a function only from 2.27


def adopt_orphans() -> None:
    """Descendants whose parent dies become our children, so that even a daemon can be found and stopped."""
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def memfd_create(name: str) -> int:
    fd: int = libc.syscall(ctypes.c_long(_MEMFD_CREATE[os.uname().machine]), name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
