"""What a chaos run does to its hosts, and to the processes of sos-exec on them."""

import contextlib
import functools
import signal
import time
from collections import defaultdict
from pathlib import Path

import psutil

from sos_exec.engine.remote.timing import STOP_GRACE


def role_of(process):
    """What a process is to sos-exec: master, keeper, agent, worker, ssh, or None."""
    with contextlib.suppress(psutil.Error, OSError):
        words = process.cmdline()
        if process.name() == "ssh" or "paramiko_ssh" in " ".join(words):
            return "ssh"
        if process.name() == "sos-exec" or (process.name() != "bash" and "relocated" in " ".join(words)):
            return "master"
        if "sos_exec.engine" in " ".join(words) and process.name().startswith("python"):
            if process.parent().cmdline() != words:
                return "keeper"
            return "agent" if "zmq" in Path(f"/proc/{process.pid}/maps").read_text() else "worker"
    return None


class Hosts:
    """Faults overlap freely, with one exception: a host's processes are hit one at a time.

    Keeper, agent and worker clean up after one another, so one of them has to be left to do it.
    """

    def __init__(self, cluster, fence, random):
        self._cluster, self._fence, self._random = cluster, fence, random
        self._broken = set()
        self._spared_until = defaultdict(float)
        self._repairs = []  # a time, and what to do then
        self.killed_at = defaultdict(float)  # when a master there may last have been killed
        self.quiet_from = 0.0  # no fault has any effect after this
        brief, long = (0.05, 0.5), (0.5, 3.0)  # in fences
        self._faults = {
            "crash": (2, self._crash),
            "power failure": (2, functools.partial(self._crash, silently=True)),
            "short cut": (3, functools.partial(self._cut, brief)),
            "long cut": (3, functools.partial(self._cut, long)),
            "kill master": (2, functools.partial(self._kill, "master")),
            "stop master": (1, functools.partial(self._kill, "master", signal.SIGTERM)),
            "kill agent": (3, functools.partial(self._kill, "agent")),
            "kill keeper": (2, functools.partial(self._kill, "keeper")),
            "kill worker": (4, functools.partial(self._kill, "worker")),
            "kill ssh": (1, functools.partial(self._kill, "ssh")),
            "freeze master": (1, functools.partial(self._freeze, "master", long)),
            "freeze agent": (2, functools.partial(self._freeze, "agent", long)),
            "freeze keeper": (1, functools.partial(self._freeze, "keeper", brief)),
            "freeze worker": (1, functools.partial(self._freeze, "worker", long)),
        }

    def plan(self, count):
        """Names of faults, dealt from shuffled decks so that even a short plan is varied."""
        deck = [name for name, (weight, _) in self._faults.items() for _ in range(weight)]
        names = []
        while len(names) < count:
            names += self._random.sample(deck, len(deck))
        return names[:count]

    def inflict(self, name):
        """Words for the victim, or None if there is none just now."""
        victim = self._faults[name][1]()
        if victim:
            self._disturb_until(time.monotonic())
        return victim

    def reachable(self):
        return [node for node in self._cluster.nodes if node not in self._broken]

    def repair(self):
        """Does the repairs that are due, and says whether any are left."""
        for entry in [entry for entry in self._repairs if entry[0] <= time.monotonic()]:
            self._repairs.remove(entry)
            with contextlib.suppress(psutil.NoSuchProcess):
                entry[1]()
        return bool(self._repairs)

    def _disturb_until(self, moment):
        self.quiet_from = max(self.quiet_from, moment + 2 * self._fence)

    def _later(self, fences, repair):
        seconds = self._random.uniform(*fences) * self._fence
        self._repairs.append((time.monotonic() + seconds, repair))
        self._disturb_until(time.monotonic() + seconds)
        return seconds

    def _break_one(self):
        if len(self.reachable()) < 3:
            return None
        node = self._random.choice(self.reachable())
        self._broken.add(node)
        return node

    def _mend(self, node):
        self._cluster.heal(node)
        self._cluster.boot(node)
        self._broken.remove(node)

    def _cut(self, fences):
        if node := self._break_one():
            self._cluster.cut(node)
            return f"{node} for {self._later(fences, lambda: self._mend(node)):.1f} s"
        return None

    def _crash(self, silently=False):
        if node := self._break_one():
            if silently:
                self._cluster.cut(node)
            self._cluster.crash(node)
            self.killed_at[node] = time.monotonic()
            return f"{node} for {self._later((0.05, 2.5), lambda: self._mend(node)):.1f} s"
        return None

    def _choose(self, role):
        nodes = [node for node in self._cluster.nodes if self._spared_until[node] < time.monotonic()]
        for node in self._random.sample(nodes, len(nodes)):
            if found := [process for process in self._cluster.processes(node) if role_of(process) == role]:
                process = self._random.choice(found)
                owner = Path(process.environ().get("ROUND", "")).name
                self._spared_until[node] = time.monotonic() + STOP_GRACE + 1
                return node, process, f"of {owner} on {node}"
        raise psutil.NoSuchProcess(0)

    def _kill(self, role, number=signal.SIGKILL):
        with contextlib.suppress(psutil.Error):
            node, process, words = self._choose(role)
            process.send_signal(number)
            if role == "master":
                self.killed_at[node] = time.monotonic()
            return words
        return None

    def _freeze(self, role, fences):
        with contextlib.suppress(psutil.Error):
            node, process, words = self._choose(role)
            process.suspend()
            seconds = self._later(fences, process.resume)
            self._spared_until[node] += seconds
            return f"{words} for {seconds:.1f} s"
        return None
