"""A simulation: the real scheduler on 2 hosts and on 2,000, with no network and no workers."""

import heapq
import random
import time

from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Capacity, Policy, Resources
from sos_exec.core.scheduler import Scheduler
from sos_exec.core.series import Series

SLOTS, DECISIONS = 128, 200_000


def cost_of_a_decision(hosts, needs):
    """Seconds for each task placed on a full machine, hearing of those that end included."""
    rng, scheduler, running = random.Random(0), Scheduler(), []
    for number in range(hosts):
        scheduler.cluster.add(f"node{number}", Capacity(SLOTS, 1 << 40, tuple("0123")))
    for need in needs:
        scheduler.add(Series(need, Policy(), calls=False), 10**9)
    now = spent = placed = 0.0
    started = scheduler.dispatch(now)
    for _ in range(DECISIONS):
        for batch in started:
            assert isinstance(batch, Batch) or not batch.lane.batches
            if isinstance(batch, Batch):
                heapq.heappush(running, (now + rng.uniform(30, 90), batch.id, batch))
        now, _, batch = heapq.heappop(running)
        began = time.perf_counter()
        scheduler.succeeded(batch, 1, 60.0)
        started = scheduler.dispatch(now)
        spent += time.perf_counter() - began
        placed += sum(isinstance(batch, Batch) for batch in started)
    return spent / placed


for label, needs in (
    ("one-core tasks", [Resources()]),
    ("1, 8 cores, GPU", [Resources(gpus=1), Resources(cores=8), Resources()]),
):
    small, large = (cost_of_a_decision(hosts, needs) for hosts in (2, 2000))
    print(f"{label:16} 2 hosts {small * 1e6:.1f} µs   2,000 hosts {large * 1e6:.1f} µs", end="   ")
    print(f"{large / small:.2f} times")
    if len(needs) == 1:
        # Each slot needs a decision per task, and the master makes them one at a time.
        shortest = 0.9 * 2000 * SLOTS * large
        print(f"{'':16} 90% of {2000 * SLOTS:,} slots stay busy from {shortest:.1f} s a task")
