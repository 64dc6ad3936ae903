"""A chaos run: steps, commands and functions side by side on four real hosts, under random faults.

    python -m tests.chaos.run --faults 100 --seed 1

The seed fixes the faults and their pace. Whom they hit also depends on what is running at that moment.
"""

import argparse
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.chaos.faults import Hosts
from tests.chaos.rounds import KINDS
from tests.support.cluster import PrivateCluster, running_cluster
from tests.support.processes import EXIT_SECONDS
from tests.support.shell import Shell

HOSTS = 4
FENCE = 4.0
HANG_SECONDS = 120  # several times what a resume and a whole round take on a loaded machine
_POLL = 0.05


class Chaos:
    def __init__(self, cluster, directory, seed, fence=FENCE):
        self.cluster, self.directory, self.fence = cluster, directory, fence
        self.round_seconds = 4 * fence
        self.scratch = directory / "scratch"
        self.scratch.mkdir()
        self.placing, self._pacing = random.Random(f"places {seed}"), random.Random(f"pace {seed}")
        self.hosts = Hosts(cluster, fence, random.Random(seed))
        self.calm = False
        self.problems = []
        self.faults, self.counts = Counter(), Counter()
        self._numbers = itertools.count(1)
        self._rounds = []
        self._longest_stall = 0.0
        self._began = time.monotonic()

    def run(self, faults):
        """Returns what went wrong."""
        self._rounds = [kind(self, next(self._numbers)) for kind in KINDS]
        waiting = self.hosts.plan(faults)
        while waiting:
            until = time.monotonic() + self._pacing.uniform(0, self.fence * 0.75)
            self._work_until(lambda until=until: time.monotonic() > until)
            for name in waiting:
                if victim := self.hosts.inflict(name):
                    self.log(f"FAULT {name} {victim}")
                    self.faults[name] += 1
                    waiting.remove(name)
                    break
        self._work_until(lambda: not self.hosts.repair())
        self.calm = True
        if self._work_until(lambda: all(each.finished for each in self._rounds), HANG_SECONDS):
            self._look_for_leftovers()
        return self.problems

    def summary(self):
        faults = ", ".join(f"{count} {name}" for name, count in sorted(self.faults.items()))
        return (
            f"{self.faults.total()} faults in {time.monotonic() - self._began:.0f} s: {faults}\n"
            f"{self.counts['round']} runs finished, with {self.counts['resume']} resumes\n"
            f"this machine kept a process waiting for up to {self._longest_stall:.1f} s; "
            f"over {self.fence / 4:g} s, it is too busy for this fence\n"
            f"{len(self.problems)} problems"
        )

    def log(self, text):
        print(f"{time.time():.2f} {text}", flush=True)

    def count(self, what):
        self.counts[what] += 1

    def problem(self, text):
        self.log(f"PROBLEM {text}")
        self.problems.append(text)

    def _work_until(self, condition, limit=None):
        began = time.monotonic()
        while not condition():
            self.hosts.repair()
            for index, current in enumerate(self._rounds):
                current.advance()
                if current.finished and not self.calm:
                    self._rounds[index] = type(current)(self, next(self._numbers))
            asleep = time.monotonic()
            time.sleep(_POLL)
            self._longest_stall = max(self._longest_stall, time.monotonic() - asleep - _POLL)
            if limit and asleep > began + limit:
                hung = [each.name for each in self._rounds if not each.finished]
                self.problem(f"{hung} hung, with these processes:\n{self._processes()}")
                return False
        return True

    def _look_for_leftovers(self):
        deadline = max(time.monotonic(), self.hosts.quiet_from) + EXIT_SECONDS
        while (left := self._processes()) and time.monotonic() < deadline:
            time.sleep(_POLL)
        if left:
            self.problem(f"processes were left running:\n{left}")
        search = (
            f"find /dev/shm {self.scratch} -mindepth 1; find /run {self.directory} -type s; "
            "tail -n +2 /proc/sysvipc/shm"
        )
        for node in self.cluster.nodes:
            if found := self.cluster.on(node).run(search).stdout:
                self.problem(f"left on {node}:\n{found}")

    def _processes(self):
        lines = []
        for node in self.cluster.nodes:
            for process in self.cluster.processes(node):
                with contextlib.suppress(psutil.Error):
                    owner = Path(process.environ().get("ROUND", "")).name
                    command = " ".join(process.cmdline())[-80:]
                    lines.append(f"  {node} {owner} {process.pid} {process.status()}: {command}")
        return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fence", type=float, default=FENCE, help="in seconds; it also sets the pace")
    arguments = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix=f"sos-chaos-{arguments.seed}-"))
    with running_cluster(HOSTS) as state, contextlib.closing(Shell(directory)) as shell:
        chaos = Chaos(PrivateCluster(state, shell), directory, arguments.seed, arguments.fence)
        problems = chaos.run(arguments.faults)
    print(chaos.summary())
    if problems:
        sys.exit(f"The runs are kept in {directory}")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
