"""For the scripts that the tests run, and their tasks."""

import contextlib
import os
import time

__all__ = ["await_file", "raises", "touch", "until"]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def await_file(name):
    until(lambda: os.path.exists(name))
    return name


def touch(name):
    with open(name, "a") as file:
        file.write("x")


@contextlib.contextmanager
def raises(kind, text=""):
    caught = []
    try:
        yield caught
    except kind as error:
        assert text in str(error), repr(error)
        caught.append(error)
    else:
        raise AssertionError(f"no {kind.__name__}")
