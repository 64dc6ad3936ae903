#!/usr/bin/env python3
"""Time sos-exec and its peers side by side, 2 workers each. Run ./setup first."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import adapters

HERE = Path(__file__).resolve().parent
POOLS = "multiprocessing futures scoop dask ray parsl mpi4py"
TUNED = " futures+tuned parsl+tuned mpi4py+tuned"
FLOWS = "make snakemake maestro sos hyperqueue"
WORKLOADS = {  # each also gets sos_exec
    "map": POOLS + TUNED,
    "submit": POOLS + " parsl+tuned mpi4py+tuned",
    "roundtrip": POOLS + " mpi4py+tuned",
    "nested": "scoop dask ray parsl",
    "grain": POOLS + TUNED,
    "skew": POOLS + " futures+tuned",
    "payload": POOLS + " mpi4py+tuned",
    "startup": POOLS + " parsl+tuned",
    "memory": POOLS,
    "commands": "xargs xargs+bash parallel hyperqueue parsl",
    "sweep": FLOWS,
    "chain": FLOWS,
}
FEWEST_TRIALS, SECONDS_EACH = 3, 20  # a quick workload gets more trials, since noise moves it most
# Loopback only, a private /dev/shm, and every process dies with the namespace's first one.
# The host name is localhost, so looking it up never needs a name server.
ISOLATE = [
    "unshare",
    *(["-r"] if os.getuid() else []),
    "-n",
    "-p",
    "-f",
    "-u",
    "-i",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-ec",
    'ip link set lo up; hostname localhost; mount -t tmpfs shm /dev/shm; "$@"; exit',
    "sh",
]


def busy():
    """Percent of the machine that others are using, sampled just before a trial."""

    def ticks():
        fields = [int(x) for x in Path("/proc/stat").read_text().split()[1:9]]
        return sum(fields), fields[3] + fields[4]

    total, idle = ticks()
    time.sleep(0.2)
    total2, idle2 = ticks()
    return round(100 * (1 - (idle2 - idle) / max(1, total2 - total)))


def trial(workload, system, timeout):
    """Return one trial's metrics, or raise RuntimeError, keeping the log."""
    scratch = Path(tempfile.mkdtemp(prefix="pb"))  # short: Ray puts unix sockets under it
    (scratch / "work").mkdir()
    env = {key: value for key, value in os.environ.items() if key.startswith("SOS_EXEC_")}
    env.update(
        PATH=f"{os.path.dirname(adapters.python(adapters.load(system)))}:/usr/bin:/bin:/usr/sbin:/sbin",
        HOME=str(scratch),
        TMPDIR=str(scratch),
        LANG="C.UTF-8",
        SHELL="/bin/bash",
        PYTHONPATH=str(HERE),
        PEERS_HOME=adapters.HOME,
        SOS_EXEC_PYTHON=adapters.python(adapters.load("sos_exec")),
        BENCH_RESULT=str(scratch / "result"),
        BENCH_GATE=str(scratch / "gate"),
    )
    load = busy()
    try:
        with open(scratch / "log", "a") as log:
            try:  # on a timeout run() kills unshare, and --kill-child takes the namespace with it
                subprocess.run(
                    [*ISOLATE, sys.executable, HERE / "trial.py", workload, system],
                    env=env,
                    timeout=timeout,
                    cwd=scratch / "work",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
                problem = None
            except subprocess.TimeoutExpired:
                problem = f"timed out after {timeout:g} s"
        if (scratch / "result").exists():
            return {**json.loads((scratch / "result").read_text()), "_busy%": load}
        kept = shutil.copy(scratch / "log", f"{adapters.HOME}/failed-{workload}-{system}.log")
        lines = Path(kept).read_text(errors="replace").strip().splitlines() or ["no output"]
        problem = problem or next((line for line in lines if "Error:" in line), lines[-1]).strip()[:200]
        raise RuntimeError(f"{problem} (log: {kept})")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def measure(workload, systems, args):
    rows = []
    for system in systems:
        row = {"workload": workload, "system": system, "samples": [], "seconds": 0.0}
        try:
            row["version"] = adapters.version(system, workload)
        except LookupError as reason:
            row["skipped"] = str(reason)
        rows.append(row)
    for repeat in range(args.repeat):
        turn = repeat % len(rows)  # interleave, and start with a different system each time
        for row in rows[turn:] + rows[:turn]:
            has_time = repeat < FEWEST_TRIALS or row["seconds"] < SECONDS_EACH
            if has_time and "skipped" not in row and "error" not in row:
                began = time.monotonic()
                try:
                    row["samples"].append(trial(workload, row["system"], args.timeout))
                except RuntimeError as error:
                    row["error"] = str(error)
                row["seconds"] += time.monotonic() - began
    for row in rows:
        if row["samples"]:
            row["median"] = {
                key: statistics.median(s[key] for s in row["samples"]) for key in row["samples"][0]
            }
    return rows


def describe(row):
    def number(x):
        return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"

    cells = []
    for key, value in row.get("median", {}).items():
        values = [sample[key] for sample in row["samples"]]
        spread = f" [{number(min(values))}..{number(max(values))}]" if len(values) > 1 else ""
        cells.append(f"({key[1:]} {value:.0f})" if key[0] == "_" else f"{number(value):>10} {key}{spread}")
    cells += [f"{key.upper()}: {row[key]}" for key in ("skipped", "error") if key in row]
    return f"  {row['system']:16}{row.get('version', ''):12}" + "  ".join(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workload",
        nargs="+",
        choices=[*WORKLOADS, "all"],
        metavar="WORKLOAD",
        help=", ".join(WORKLOADS) + ", or all",
    )
    parser.add_argument("--systems", type=lambda text: text.split(","), help="a,b (default: all that apply)")
    parser.add_argument("--repeat", type=int, default=25, help="most trials per system (default 25)")
    parser.add_argument("--timeout", type=float, default=180, help="seconds per trial (default 180)")
    parser.add_argument(
        "--json", action="store_true", help="every sample as JSON on stdout; the table goes to stderr"
    )
    args = parser.parse_args()
    known = {"sos_exec", *" ".join(WORKLOADS.values()).split()}
    if not known.issuperset(args.systems or ()):
        parser.error("--systems takes: " + ", ".join(sorted(known)))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, ending the running trial
    os.makedirs(adapters.HOME, exist_ok=True)
    table, rows = sys.stderr if args.json else sys.stdout, []
    for workload in WORKLOADS if "all" in args.workload else args.workload:
        start = time.time()
        systems = [s for s in [*WORKLOADS[workload].split(), "sos_exec"] if s in (args.systems or known)]
        new = measure(workload, systems, args) if systems else []
        print(
            f"{workload}: medians, took {time.time() - start:.0f} s",
            *map(describe, new) if new else ["  none of those systems runs this"],
            sep="\n",
            file=table,
            flush=True,
        )
        rows += new
    if args.json:
        print(json.dumps(rows))
    return any("error" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
