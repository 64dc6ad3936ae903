"""The work of a chaos run. A round is one run of sos-exec, resumed until it succeeds, and then checked."""

import shutil
import time
from collections import Counter
from pathlib import Path

from sos_exec.runs.history import History
from sos_exec.runs.store import load_run

WORKLOAD = Path(__file__).with_name("workload")
SLOTS = 2
ROUTES = [(), (), (), ("--launcher", "paramiko"), ("--interface", "lo")]  # the last makes agents tunnel
BAD_USAGE, HOST_ERROR = 2, 3
SIGNALLED = (-9, -15, 137, 143)


class Round:
    options = ()  # no retries: a lost host must not need any

    def __init__(self, chaos, number):
        self.chaos = chaos
        self.name = f"{type(self).__name__.lower()}{number}"
        self.directory = chaos.directory / self.name
        shutil.copytree(WORKLOAD, self.directory)
        (self.directory / "locks").mkdir()
        self.release_at = time.monotonic() + chaos.round_seconds
        self.master = None
        self.starts = 0
        self.finished = self._has_moved = False
        self._began = 0.0
        self._recorded = {}  # how often each task had started when its success was found in the journal

    def advance(self):
        if self.chaos.calm or time.monotonic() > self.release_at:
            (self.directory / "go").touch()
        if self.master and self.master.poll() is not None:
            self._review(self.master.returncode)
            self.master = None
        if not self.master and not self.finished and time.monotonic() > self._began + 1:
            self._start()

    def problem(self, text):
        self.chaos.problem(f"{self.name}, start {self.starts}: {text}")

    def _start(self):
        chaos, random = self.chaos, self.chaos.placing
        reachable = chaos.hosts.reachable()
        if len(reachable) < 2:
            return
        nodes = random.sample(reachable, random.randint(max(2, len(reachable) - 1), len(reachable)))
        hosts = [f"{node}:{SLOTS}" for node in nodes]
        if len(nodes) > 2 and random.random() < 0.5:
            hosts[0] = f"{nodes[0]}:0"
        outsiders = [node for node in reachable if node not in nodes]
        # Typed on an outsider, the master moves to the first host.
        node = outsiders[0] if outsiders and random.random() < 0.4 else nodes[0]
        route = random.choice(ROUTES)
        self._has_moved |= node != nodes[0]
        self._nodes, self._began = {node, nodes[0]}, time.monotonic()
        self.starts += 1
        run = self._run()
        words = ["resume", run.id] if run else ["run", self.file, *self.options]
        chaos.count(words[0])
        chaos.log(f"{self.name}, start {self.starts}: {words[0]} on {node} with {' '.join([*hosts, *route])}")
        environment = {
            "ROUND": self.directory,
            "SOS_EXEC_HOME": self.directory / "home",
            "SOS_EXEC_FENCE": chaos.fence,
            "TMPDIR": chaos.scratch,
        }
        with self._printed("out").open("w") as stdout, self._printed("err").open("w") as stderr:
            self.master = chaos.cluster.on(node).start_sos(
                *words,
                *route,
                "-j",
                *hosts,
                cwd=self.directory,
                env=environment,
                stdout=stdout,
                stderr=stderr,
            )

    def _review(self, status):
        self.chaos.log(f"{self.name}, start {self.starts}: status {status}")
        stderr, starts = self._printed("err").read_text(), Counter(self._lines("starts"))
        tasks = list(History(run).tasks()) if (run := self._run()) else []
        if repeated := [name for name, count in self._recorded.items() if starts[name] != count]:
            self.problem(f"ran again after their success was recorded: {repeated}")
        self._recorded = {task.name: starts[task.name] for task in tasks if task.state == "completed"}
        if overlaps := self._lines("overlaps"):
            self.problem(f"two attempts at once: {overlaps}")
            (self.directory / "overlaps").unlink()
        if status == 0:
            self.finished = True
            self.chaos.count("round")
            if wrong := self.check(self._printed("out").read_text()):
                self.problem(wrong)
        elif not self._is_explained(status, tasks, stderr):
            self.problem(f"no fault explains status {status}:\n{stderr[-2000:]}")
            self.finished = True
        elif self._has_moved and not run:  # it may yet begin there, so another needs other locks
            self.finished = True

    def _is_explained(self, status, tasks, stderr):
        hosts = self.chaos.hosts
        if status == BAD_USAGE:  # a master that has moved outlives its relay for a while
            return self._has_moved and "already running" in stderr
        if hosts.quiet_from < self._began:
            return False
        if status == 1:
            return self.lost_too_often(tasks, stderr)
        if status == HOST_ERROR:
            return "Traceback" not in stderr
        return status in SIGNALLED and any(hosts.killed_at[node] > self._began for node in self._nodes)

    def lost_too_often(self, tasks, stderr):
        """A task is forgiven only a few lost hosts."""
        causes = {task.cause for task in tasks if task.state == "failed"}
        return causes == {"lost"} and "Traceback" not in stderr

    def _run(self):
        stored = list(self.directory.glob("home/runs/*/run.json"))
        return load_run(str(stored[0].parent)) if stored else None

    def _printed(self, stream):
        return self.directory / f"master.{self.starts}.{stream}"

    def _lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []


class Commands(Round):
    """Each prints before and after the moment at which it is likely to be interrupted."""

    file = "list.txt"
    COUNT = 150

    def __init__(self, chaos, number):
        super().__init__(chaos, number)
        self.options = ("--keep-order",) if number % 2 else ()
        lines, self._outputs = [], []
        for task in range(self.COUNT):
            size = 200_000 if task % 50 == 10 else 20_000 if task % 10 == 5 else 1
            pause = "hold" if task in (3, 6) else "leave_daemon" if task % 30 == 0 else ":"
            pause = f"sleep 0.{task % 9 + 1}" if pause == ":" and task < 90 else pause
            lines.append(f". ./attempt.sh; echo begin {task}; seq {size}; {pause}; echo end {task}\n")
            self._outputs.append(f"{task}\n" + "".join(f"{n + 1}\n" for n in range(size)) + f"end {task}\n")
        (self.directory / self.file).write_text("".join(lines))

    def check(self, stdout):
        order = list if self.options else sorted
        if order(stdout.split("begin ")) != order(["", *self._outputs]):
            return "the output is not that of each command, whole and once"
        return None


class Steps(Round):
    file = "study.yaml"
    options = ("-o", "out")

    def check(self, stdout):
        expected = [1, 2, 2, *(1000 + number * number for number in range(1, 31))]
        found = [int(line) for line in self._lines("out/gather/all.txt")]
        return None if found == expected else f"the study's result is {found}"


class Functions(Round):
    file = "program.py"
    options = ("--retries", "10")  # a worker that is killed counts as a crash of its call

    def lost_too_often(self, tasks, stderr):
        return "lost with its host too often" in stderr

    def check(self, stdout):
        # A master that was killed just after it recorded the success has printed it already.
        printed = "".join(path.read_text() for path in self.directory.glob("master.*.out"))
        return None if set(printed.split()) == {"right"} else f"the program printed {printed!r}"


KINDS = (Commands, Steps, Functions)
