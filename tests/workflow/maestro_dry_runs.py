"""Real Maestro's dry run of each argument list on stdin, in one process: its start takes a second."""

import json
import logging
import sys

from maestrowf import conductor, maestro
from maestrowf.datastructures.core import ExecutionGraph

conductor.sleep = lambda seconds: None
logging.disable()
graphs = []
create = ExecutionGraph.__init__


def keep(graph, *arguments, **options):
    create(graph, *arguments, **options)
    graphs.append(graph)


ExecutionGraph.__init__ = keep
for arguments in json.load(sys.stdin):
    options = maestro.setup_argparser().parse_args(["run", "--dry", "-fg", "-y", *arguments])
    assert options.func(options) == 0, arguments
with open("maestro-edges.json", "w") as file:
    json.dump([graph.adjacency_table for graph in graphs], file)
