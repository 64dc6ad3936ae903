"""Draws the results of peers/bench.py, and prints them as the rows of a Markdown table.

python benchmarks/chart.py RESULTS.json CHART.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

MEASURES = [  # workload, unit, title, whether more is better
    ("map", "tasks/s", "map, calls/s", True),
    ("submit", "tasks/s", "submit, calls/s", True),
    ("roundtrip", "us", "roundtrip, µs", False),
    ("nested", "s", "nested, s", False),
    ("grain", "% at 100us", "grain, % efficient", True),
    ("skew", "makespan/ideal", "skew, times ideal", False),
    ("payload", "s in", "payload in, s", False),
    ("payload", "s out", "payload out, s", False),
    ("startup", "s", "startup, s", False),
    ("memory", "MB added", "memory, MB added", False),
    ("commands", "s", "commands, s", False),
    ("sweep", "s", "sweep, s", False),
    ("chain", "s", "chain, s", False),
]
COLUMNS = 4


def three_figures(value):
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def draw(axes, title, results, more_is_better):
    systems = sorted(results, key=results.get, reverse=not more_is_better)
    values = [results[system] for system in systems]
    colours = ["#d9480f" if system == "sos_exec" else "#adb5bd" for system in systems]
    logarithmic = max(values) > 30 * min(values) and not title.startswith("grain")
    bars = axes.barh([system.replace("_", "-") for system in systems], values, color=colours, log=logarithmic)
    axes.bar_label(bars, map(three_figures, values), padding=3)
    axes.set_title(title + (" (log scale)" if logarithmic else ""), loc="left", fontweight="bold")
    axes.margins(x=0.4)
    axes.tick_params(which="both", length=0, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(source, target):
    rows = [row for row in json.loads(Path(source).read_text()) if "median" in row]
    figure = Figure(figsize=(15, 11), layout="constrained")
    figure.suptitle("Two workers on one host. The best is on top.")
    grid = figure.add_gridspec(-(-len(MEASURES) // COLUMNS), COLUMNS)
    for place, (workload, unit, title, more_is_better) in enumerate(MEASURES):
        results = {row["system"]: row["median"][unit] for row in rows if row["workload"] == workload}
        draw(figure.add_subplot(grid[place]), title, results, more_is_better)
    figure.savefig(target, dpi=80)
    for system, version in {row["system"]: row["version"] for row in rows}.items():
        own = {row["workload"]: row["median"] for row in rows if row["system"] == system}
        cells = [three_figures(own[name][unit]) if name in own else "" for name, unit, *_ in MEASURES]
        print("|", " | ".join([f"{system} {version}", *cells]), "|")


main(*sys.argv[1:])
