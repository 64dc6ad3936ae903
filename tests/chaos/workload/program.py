"""Functions of every size, some nested. It prints `right` only if every result is."""

import contextlib
import fcntl
import os
import subprocess
import time
import uuid

from sos_exec import futures

ROUND = os.environ["ROUND"]


@contextlib.contextmanager
def attempt(name):
    with open(f"{ROUND}/locks/{name}", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with open(f"{ROUND}/overlaps", "a") as overlaps:
                print(f"{name} on {os.uname().nodename} at {time.time()}", file=overlaps)
        yield


def hold(number):
    with attempt(f"hold{number}"):
        subprocess.run("setsid sleep 3600 >/dev/null 2>&1 &", shell=True)
        while not os.path.exists(f"{ROUND}/go"):
            time.sleep(0.1)
    return number


def square(number):
    return number * number


def reverse(data):
    time.sleep(0.2)
    return data[::-1]


def tree(span):
    """The sum of a range. A parent that runs again submits new children, which are other tasks."""
    name, low, high = span
    with attempt(f"{name}.{low}.{high}"):
        if high - low == 1:
            time.sleep(0.05)
            return low
        family, middle = uuid.uuid4().hex, (low + high) // 2
        return sum(futures.map(tree, [(family, low, middle), (family, middle, high)]))


if __name__ == "__main__":
    held = [futures.submit(hold, number) for number in range(2)]
    while True:
        trees = [futures.submit(tree, ("root", low, low + 32)) for low in (0, 32, 64)]
        blocks = [os.urandom(2_000_000) for _ in range(3)]
        assert list(futures.map(reverse, blocks)) == [block[::-1] for block in blocks]
        assert list(futures.map(square, range(20_000))) == [number * number for number in range(20_000)]
        assert sum(future.result() for future in trees) == sum(range(96))
        if os.path.exists(f"{ROUND}/go"):
            break
    assert [future.result() for future in held] == [0, 1]
    print("right")
