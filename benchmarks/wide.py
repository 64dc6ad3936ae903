"""Every feature at one size and at ten times that, on inputs unlike those of the peers' workloads.

python benchmarks/wide.py [NAME...]
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import multiprocessing
import operator
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

from sos_exec import Executor, futures
from sos_exec.cli.main import group
from sos_exec.engine.worker_handle import WorkerHandle

COMMAND = str(Path(sys.executable).with_name("sos-exec"))
CASES = {}
ROUNDS = 3


def case(size, standard=False):
    """`standard` cases are also timed on a ProcessPoolExecutor, with and without chunks."""
    return lambda function: CASES.setdefault(function.__name__, (function, size, standard))


@dataclasses.dataclass
class Particle:
    position: tuple
    mass: float


Site = collections.namedtuple("Site", "position allele")


def same(value):
    return value


def speak(value):
    print("line", value)


def fail(value):
    raise ValueError(value)


def fan_out(count):
    return sum(futures.map(abs, range(count)))


def fan_out_a_closure(count):
    weights = list(range(100_000))
    return sum(futures.map(lambda i: weights[i], range(count)))


@functools.cache
def random_rows(count):
    """Made once: that takes as long as the map that is to be timed."""
    return numpy.random.default_rng(0).random((count, 50_000))


def reduce_in_halves(count):
    return futures.mapReduce(abs, operator.add, range(count))


def drain(results, count):
    assert sum(1 for _ in results) == count


def gather(submitted):
    return [future.result() for future in submitted]


@case(10_000, standard=True)
def map_of_dicts(pool, n):
    drain(pool.map(same, ({"id": i, "tags": ["a", "b"]} for i in range(n))), n)


@case(10_000, standard=True)
def map_of_strings(pool, n):
    drain(pool.map(str.upper, [f"sample_{i}.fastq" for i in range(n)]), n)


@case(5_000, standard=True)
def map_of_dataclasses(pool, n):
    drain(pool.map(same, [Particle((i, i), 1.0) for i in range(n)]), n)


@case(5_000, standard=True)
def map_of_named_tuples(pool, n):
    drain(pool.map(same, [Site(i, "a") for i in range(n)]), n)


@case(5_000, standard=True)
def map_of_arrays(pool, n):
    drain(pool.map(numpy.negative, numpy.ones((n, 100))), n)


@case(20, standard=True)
def map_of_large_arrays(pool, n):
    drain(pool.map(numpy.negative, [numpy.ones(500_000)] * n), n)


@case(300, standard=True)
def submit_of_one_400_kb_array(pool, n):
    array = numpy.ones(50_000)
    drain(gather([pool.submit(numpy.sum, array) for _ in range(n)]), n)


@case(50, standard=True)
def map_of_400_kb_arrays(pool, n):
    drain(pool.map(numpy.negative, random_rows(n)), n)


@case(5_000, standard=True)
def submit_of_dataclasses(pool, n):
    drain(gather([pool.submit(same, value=Particle((i, i), 1.0)) for i in range(n)]), n)


@case(10_000)
def map_of_a_closure_over_a_list(pool, n):
    weights = list(range(100))
    drain(pool.map(lambda i: weights[i % 100], range(n)), n)


@case(2_000)
def submit_of_different_lambdas(pool, n):
    assert gather([pool.submit(lambda i=i: i) for i in range(n)]) == list(range(n))


@case(5_000)
def tasks_that_print(pool, n):
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        drain(pool.map(speak, range(n)), n)
        pool.shutdown()


@case(1_000, standard=True)
def tasks_that_raise(pool, n):
    assert all(future.exception() for future in [pool.submit(fail, i) for i in range(n)])


@case(5_000, standard=True)
def callbacks_and_as_completed(pool, n):
    submitted, heard = [pool.submit(same, i) for i in range(n)], []
    for future in submitted:
        future.add_done_callback(heard.append)
    drain(concurrent.futures.as_completed(submitted), n)
    pool.shutdown()
    assert len(heard) == n


@case(5_000)
def mixed_resource_shapes(pool, n):
    views = [pool, pool.options(cores=2), pool.options(retries=1)]
    drain(gather([views[i % 3].submit(same, i) for i in range(n)]), n)


@case(1_000)
def map_with_a_timeout(pool, n):
    drain(pool.options(timeout=60).map(same, range(n)), n)


@case(100_000)
def streamed_map(pool, n):
    drain(pool.map(same, iter(range(n)), buffersize=10_000), n)


@case(10_000)
def map_inside_a_task(pool, n):
    assert pool.submit(fan_out, n).result() == sum(range(n))


@case(10_000)
def map_of_a_large_closure_inside_a_task(pool, n):
    assert pool.submit(fan_out_a_closure, n).result() == sum(range(n))


@case(2_000)
def map_reduce(pool, n):
    assert pool.submit(reduce_in_halves, n).result() == sum(range(n))


class ChunkedByHand(concurrent.futures.ProcessPoolExecutor):
    def map(self, function, items):
        items = list(items)
        return super().map(function, items, chunksize=-(-len(items) // 8))  # multiprocessing.Pool's rule


def time_calls(function, make_pool, size):
    with make_pool(2) as pool:
        gather([pool.submit(same, Particle(numpy.ones(1), 0)) for _ in range(50)])
        began = time.perf_counter()
        function(pool, size)
        return time.perf_counter() - began


def timed(*words):
    began = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def row(name, measure, size, beside=str):
    """Five small trials on each side of a large one, so that the machine's swings weigh alike on both."""
    rounds = []
    for _ in range(ROUNDS):
        seconds = [measure(each) for each in (*[size] * 5, 10 * size, *[size] * 5)]
        large = seconds.pop(5)
        rounds.append((large, large / statistics.mean(seconds)))
    large, growth = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {name} | {10 * size:,} | {large:.2f} | {growth:.1f} | {beside()} |", flush=True)


def pipes(size):
    Path(f"pipes{size}.txt").write_text("".join(f"echo {i} | tr 0-9 a-j\n" for i in range(size)))
    return timed(COMMAND, "run", f"pipes{size}.txt", "-j", "2")


def dry(size):
    Path("sweep.yaml").write_text(
        "description: {name: sweep, description: d}\n"
        "study:\n"
        "  - {name: a, description: d, run: {cmd: echo $(I)}}\n"
        "  - {name: b, description: d, run: {cmd: ls $(a.workspace), depends: [a_*]}}\n"
        f"global.parameters: {{I: {{values: {list(range(size))}, label: I.%%}}}}\n"
    )
    shutil.rmtree("dry", ignore_errors=True)
    return timed(COMMAND, "run", "sweep.yaml", "--dry", "-o", "dry")


def graph(size):
    steps = (f"  s{i}: {{cmd: 'true', depends: [s{i // 2}]}}\n" for i in range(1, size))
    Path("graph.yaml").write_text("steps:\n  s0: {cmd: 'true'}\n" + "".join(steps))
    shutil.rmtree("graph", ignore_errors=True)
    return timed(COMMAND, "run", "graph.yaml", "-j", "2", "-o", "graph")


def command_line():
    click, help_, hosts = (
        min(timed(*words) for _ in range(10))
        for words in ((sys.executable, "-c", "import click"), (COMMAND, "--help"), (COMMAND, "hosts"))
    )
    print(f"| --help | | {help_:.3f} | | {help_ / click:.2f} times `import click` |")
    print(f"| hosts | | {hosts:.3f} | | |")
    xargs = ("xargs", "-P2", "-a", "pipes5000.txt", "-d", "\n", "-n1", "bash", "-c")
    row("lines with pipes", pipes, 500, lambda: f"xargs with bash: {timed(*xargs):.2f}")
    row("a tree of different steps", graph, 300)
    row("--dry", dry, 5_000)


def record_without_running(*words):
    """The real command, master and journal, with each `echo` answered at once in place of its worker."""

    def answer(worker, sent, work):
        for _, line, *_ in work[1][1]:
            account = (f"{line[5:]}\n".encode(), b"", 0, time.time(), 0.001, 0.001, 0, 1)
            done = ("done", sent.id, 0, 0.001, [account])
            worker._loop.call_later(0, functools.partial(worker._to_master, done, ()))

    WorkerHandle.run = answer
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    group(words)


def stored_run():
    for size in (100_000, 1_000_000):
        Path(f"list{size}.txt").write_text("".join(f"echo {i}\n" for i in range(size)))
        run = f"run{size}"
        words = ("run", f"list{size}.txt", "-j", "2", "-o", run, "--quiet")
        recorder = multiprocessing.get_context("fork").Process(target=record_without_running, args=words)
        recorder.start()
        recorder.join()
        assert recorder.exitcode == 0

    def reading(line, size):
        return timed(COMMAND, *line.format(run=f"run{size}", last=size).split())

    for line in (
        "status {run}",
        "status {run} --json",
        "logs {run} {last}",
        "resume {run}",
        "report {run} -o -",
    ):
        row(line, functools.partial(reading, line), 100_000)


def standard_pools(function, size):
    peers = {"ProcessPoolExecutor": concurrent.futures.ProcessPoolExecutor}
    if function.__name__.startswith("map"):
        peers["chunked"] = ChunkedByHand
    return ", ".join(
        f"{peer}: {statistics.median(time_calls(function, make, size) for _ in range(ROUNDS)):.2f}"
        for peer, make in peers.items()
    )


def main(names):
    print("| Case | Size | Seconds | Times that of a tenth | Beside |\n|---|--:|--:|--:|---|")
    for name, (function, size, standard) in CASES.items():
        if name in names or "calls" in names:
            beside = functools.partial(standard_pools, function, 10 * size) if standard else str
            row(name.replace("_", " "), functools.partial(time_calls, function, Executor), size, beside)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SOS_EXEC_HOME"] = f"{folder}/home"
        for part in (command_line, stored_run):
            if part.__name__ in names:
                part()


if __name__ == "__main__":
    main(sys.argv[1:] or ["calls", "command_line", "stored_run"])
