"""Estimate pi with a standard Executor.

python monte_carlo.py [HOSTS...]
"""

import random
import sys

from sos_exec import Executor

THROWS = 2_000


def hits(seed):
    rng = random.Random(seed)
    return sum(rng.random() ** 2 + rng.random() ** 2 < 1 for _ in range(THROWS))


seeds = range(1_000)
with Executor(sys.argv[1:]) as pool:
    total = sum(pool.map(hits, seeds, progress=True))
print(f"pi is about {4 * total / (THROWS * len(seeds)):.2f}")
