"""The master's memory with a million commands queued, and along a streamed map of 100,000,000 items."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from sos_exec import Executor

COMMANDS, ITEMS = 1_000_000, 100_000_000


def streamed_map():
    began, peaks = time.perf_counter(), []
    with Executor(2) as pool:
        for number, result in enumerate(pool.map(abs, range(ITEMS), buffersize=200_000), 1):
            if number in (ITEMS // 100, ITEMS):
                assert result == number - 1
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    seconds = time.perf_counter() - began
    print(f"streamed map: peak {peaks[0]:.0f} MB after 1%, {peaks[1]:.0f} MB at the end, {seconds:.0f} s")


def queued_commands(folder):
    Path(folder, "commands.txt").write_text(
        "".join(f"sleep 600 # sample_{i:07}.fastq\n" for i in range(COMMANDS))
    )
    command = [sys.executable, "-m", "sos_exec", "run", "commands.txt", "-j", "2"]
    environment = os.environ | {"SOS_EXEC_HOME": f"{folder}/home"}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as run:
        master = psutil.Process(run.pid)
        while master.cpu_percent(2) > 2:
            pass
        status = Path(f"/proc/{run.pid}/status").read_text()
        run.send_signal(signal.SIGINT)
    print(f"{COMMANDS:,} commands queued: peak {int(status.split('VmHWM:')[1].split()[0]) / 1000:.0f} MB")


streamed_map()
with tempfile.TemporaryDirectory() as scratch:
    queued_commands(scratch)
