"""Large bytes in anonymous shared memory, passed between processes as a descriptor. It leaves no file."""

from __future__ import annotations

import _weakref
import mmap
import os

DESCRIPTOR_BUDGET = 128  # of the numbers below _HIGH, which `select` and old libraries depend on
_HIGH = 1024
_MAPPING_BUDGET = 20_000  # a process may have 65,530 in all; past this we copy
_descriptors: set[int] = set()
_mappings: set[object] = set()


def memory_file(name: str) -> int:
    """The descriptor of a new, empty file that has no path."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    from sos_exec.engine.libc import memfd_create  # conda's Python is built for a C library without it

    return memfd_create(name)


class Blob:
    """Immutable. Takes over the descriptor."""

    __slots__ = ("_fd", "_mapping", "size")

    def __init__(self, fd: int) -> None:
        self.size = os.fstat(fd).st_size
        self._fd = fd
        self._mapping: memoryview | None = None
        if len(_descriptors) >= DESCRIPTOR_BUDGET:
            self._fd = _high_duplicate(fd)
            if self._fd < 0:  # so it will be copied whenever it is passed on
                self._mapping = _map(fd, self.size)
            os.close(fd)
        if self._fd >= 0:
            _descriptors.add(self._fd)

    def view(self) -> memoryview:
        """Read-only, and valid after the blob has gone."""
        if self._mapping is None:
            self._mapping = _map(self._fd, self.size)
        return self._mapping.toreadonly()

    def private_view(self) -> memoryview:
        """Writable: pages are copied as they are written, so nobody else sees the changes."""
        if self._fd < 0:
            return memoryview(bytearray(self.view()))
        return _map(self._fd, self.size)

    def export(self) -> int:
        """A descriptor that the caller must close."""
        if self._fd >= 0:
            return os.dup(self._fd)
        copy = BlobWriter()
        copy.write(self.view())
        return copy.detach()

    def __del__(self, close: object = os.close, descriptors: set[int] = _descriptors) -> None:
        # The defaults outlive this module's globals when the interpreter exits.
        if self._fd >= 0:
            descriptors.discard(self._fd)
            close(self._fd)  # type: ignore[operator]


class BlobWriter:
    def __init__(self) -> None:
        self._file = open(memory_file("sos-exec"), "wb")  # noqa: SIM115 - closed by detach
        self.size = 0

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.size += self._file.write(data)

    def detach(self) -> int:
        with self._file:
            return os.dup(self._file.fileno())

    def finish(self) -> Blob:
        return Blob(self.detach())

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def _high_duplicate(fd: int) -> int:
    """-1 once blobs have an eighth of what the hard limit allows above _HIGH."""
    import fcntl
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(_descriptors) - DESCRIPTOR_BUDGET >= (hard - _HIGH) // 8:
        return -1
    if soft < (wanted := _HIGH + 2 * len(_descriptors)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _HIGH)
    except OSError:  # the user's program has them all
        return -1


def _map(fd: int, size: int) -> memoryview:
    """A private mapping. Before Python 3.13, `mmap.mmap` would keep a descriptor open for each."""
    import ctypes

    from sos_exec.engine.libc import libc

    if not size or len(_mappings) >= _MAPPING_BUDGET:
        with open(f"/proc/self/fd/{fd}", "rb") as file:
            return memoryview(bytearray(file.read()))
    # Anonymous first, so that the mmap object owns the range and unmaps it; then the file goes over it.
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    map_fixed = 0x10
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | map_fixed
    if libc.mmap(address, size, protection, flags, fd, 0) != address:
        raise OSError(ctypes.get_errno(), f"cannot map {size} bytes of shared memory")
    _mappings.add(_weakref.ref(mapping, _mappings.discard))
    return memoryview(mapping)
