"""The real scheduler and the real link protocol, driven through random faults by pretend agents.

    python -m tests.core.simulation 100000

The agents follow the rules of the real ones: they run their queues in order, give back what has not started,
and stop their tasks when they have been cut off, before the master gives those away.
"""

import heapq
import itertools
import random
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Capacity, Policy, Resources
from sos_exec.core.scheduler import Recall, Scheduler, Steal
from sos_exec.core.series import FATAL_LOSSES, Series
from sos_exec.engine.remote.stream import Stream

FENCE = 2.0
FAULTS_END = 20.0


class Agent:
    """One life of one host, with both ends of its link."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.alive = self.known = self.connected = True
        self.queues, self.running, self.parked = {}, {}, {}
        self.near = Stream(lambda *frame: self.carry(self.far, *frame), self.to_master, print)
        self.far = Stream(lambda *frame: self.carry(self.near, *frame), self.from_master, print)

    def carry(self, stream, header, payload):
        """Frames are delayed, reordered and repeated, and lost while the host is cut off."""
        rng = self.world.rng

        def arrive():
            if self.connected and self.alive and self.known:
                stream.receive(header + bytes(payload))

        for _ in range(1 + (rng.random() < 0.05)):
            self.world.later(rng.expovariate(1000) if rng.random() < 0.98 else rng.random() / 4, arrive)

    def tell(self, *message):
        self.near.put(message)
        self.near.flush()

    def say(self, *message):
        self.far.put(message)
        self.far.flush()

    def to_master(self, message, _):
        self.world.hear(*message)

    def from_master(self, message, _):
        verb, lane, *details = message
        if verb == "run":
            new, *batch = details
            if new:
                self.queues[lane], self.parked[lane] = [], []
            if lane in self.queues:
                self.queues[lane].append(batch)
                self.start_next(lane)
        elif lane in self.queues:
            getattr(self, verb)(lane, *details)

    def start_next(self, lane):
        world = self.world
        if lane not in self.running and self.queues[lane]:
            batch = self.running[lane] = self.queues[lane][0]
            _, series, index, _, attempt = batch
            assert (series, index) not in world.running, "two attempts of one task at once"
            world.running.add((series, index))
            world.attempts[series, index].append(attempt)
            seconds = world.rng.expovariate(1 / world.durations[series])
            world.later(seconds, lambda: self.end(lane, batch, seconds))

    def end(self, lane, batch, seconds):
        if self.running.get(lane) is not batch:
            return
        id, series, index, stop, _ = batch
        luck = self.world.rng.random()
        if luck < 0.01:
            self.stop(lane, id, "crash")
            return
        del self.running[lane]
        if luck < 0.08 and self.world.series[series].calls:
            self.say("returned", lane, [(id, stop - index - 1)] if stop > index + 1 else [])
            self.say("parked", id)
            batch[3] = index + 1
            self.queues[lane].remove(batch)
            self.parked[lane].append(batch)
            self.world.later(self.world.rng.random() / 10, lambda: self.wake(lane, batch))
        else:
            self.finish(lane, batch, seconds, failed=luck > 0.95)
        self.start_next(lane)

    def wake(self, lane, batch):
        if batch in self.parked.get(lane, ()):
            self.parked[lane].remove(batch)
            self.queues[lane].insert(0, batch)
            self.say("resumed", batch[0])
            self.finish(lane, batch, 0.001, failed=False)

    def finish(self, lane, batch, seconds, failed):
        self.world.running.remove((batch[1], batch[2]))
        batch[2] += 1
        if batch[2] == batch[3]:
            self.queues[lane].remove(batch)
        self.say("failed" if failed else "done", batch[0], seconds)

    def recall(self, lane):
        counts = []
        for batch in self.queues[lane][::-1]:
            unstarted = batch[3] - batch[2] - (batch is self.running.get(lane))
            if count := self.world.rng.randint(0, unstarted):
                counts.append((batch[0], count))
                batch[3] -= count
                if batch[2] == batch[3]:
                    self.queues[lane].remove(batch)
        self.say("returned", lane, counts)

    def stop(self, lane, id, cause):
        if any(batch[0] == id for batch in self.queues[lane][:1] + self.parked[lane]):
            self.retire(lane)
            self.say("died", lane, id, cause)

    def retire(self, lane):
        for batch in filter(None, [self.running.pop(lane, None), *self.parked.pop(lane)]):
            self.world.running.remove((batch[1], batch[2]))
        del self.queues[lane]

    def die(self):
        self.alive = False
        for lane in list(self.queues):
            self.retire(lane)


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now, self.events, self.order = 0.0, [], itertools.count()
        self.scheduler = Scheduler()
        self.agents, self.series, self.durations = {}, [], []
        self.running, self.outcomes, self.failures = set(), {}, Counter()
        self.attempts = defaultdict(list)
        self.capacities = {
            f"node{number}": Capacity(rng.randint(1, 6), 100, tuple("ab"[: rng.randint(0, 2)]))
            for number in range(rng.randint(1, 4))
        }
        for name in self.capacities:
            self.boot(name)
        for _ in range(rng.randint(1, 5)):
            self.add_series()
        for _ in range(rng.randint(0, 5)):
            self.later(rng.random() ** 3 * FAULTS_END, self.fault)

    def later(self, seconds, action):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), action))

    def boot(self, name):
        self.agents[name] = Agent(self, name)
        self.scheduler.cluster.add(name, self.capacities[name])
        self.scheduler.hosts_changed()

    def add_series(self):
        rng, calls = self.rng, self.rng.random() < 0.5
        need = Resources()
        if rng.random() < 0.6:
            ranks = 1 if calls else rng.choice([1, 1, 2, 5])
            wish = Resources(
                cores=rng.choice([1, 1, 2, 4]),
                memory=rng.choice([0, 0, 60]),
                gpus=rng.choice([0, 0, 1]),
                ranks=ranks,
                nodes=rng.choice([0, min(ranks, 2)]),
                exclusive=rng.random() < 0.1,
            )
            need = wish if self.scheduler.cluster.could_fit(wish) else need
        series = Series(need, Policy(retries=rng.randint(0, 2)), calls=calls, owner=len(self.series))
        series.urgent = rng.random() < 0.2
        self.series.append(series)
        self.durations.append(rng.choice([1e-4, 1e-3, 0.02, 0.5]))
        for _ in range(rng.randint(1, 3)):
            self.later(rng.random() ** 4 * 3, lambda: self.scheduler.add(series, rng.randint(1, 25)))
        if rng.random() < 0.1:
            self.later(rng.random(), lambda: self.scheduler.cancel(series))

    def fault(self):
        agent = self.rng.choice(list(self.agents.values()))
        if not (agent.alive and agent.connected):
            return
        kind = self.rng.choice(["crash", "outage", "partition"])
        agent.connected = False
        if kind == "outage":
            self.later(self.rng.random() * FENCE, lambda: self.heal(agent))
            return
        self.later(0 if kind == "crash" else FENCE, agent.die)
        self.later(2 * FENCE, lambda: self.lose(agent))

    def heal(self, agent):
        agent.connected = True
        agent.near.replay()
        agent.far.replay()

    def lose(self, agent):
        agent.known = False
        endings, stranded = self.scheduler.host_lost(agent.name)
        self.record(endings, "lost")
        for lane in stranded:
            for batch in lane.batches:
                self.agents[lane.host].tell("stop", lane.id, batch.id, "lost")
        self.later(self.rng.random() * 5, lambda: self.boot(agent.name))

    def hear(self, verb, id, *details):
        scheduler = self.scheduler
        if verb == "returned":
            scheduler.answered(id)
            for batch, count in details[0]:
                scheduler.returned(scheduler.batches[batch], count)
        elif verb == "died":
            lane, culprit = scheduler.lanes.by_id[id], scheduler.batches[details[0]]
            self.record(scheduler.worker_died(lane, culprit, details[1]), details[1])
        elif verb == "done":
            batch = scheduler.batches[id]
            self.settle(batch.series, batch.start, "done")
            scheduler.succeeded(batch, 1, details[0])
        elif verb == "failed":
            self.record([scheduler.failed(scheduler.batches[id], "error", details[0])], "error")
        else:
            getattr(scheduler, verb)(scheduler.batches[id])

    def record(self, endings, cause):
        for batch, index, final in endings:
            series = batch.series
            self.failures[series.owner, index] += cause != "lost"
            if final:
                self.settle(series, index, cause)
            if index >= series.cancelled_below:
                spent = self.failures[series.owner, index] > series.policy.retries
                too_often = cause == "lost" and batch.history.losses + 1 >= FATAL_LOSSES
                assert final == (spent or too_often), "only failures spend retries"

    def settle(self, series, index, outcome):
        assert (series.owner, index) not in self.outcomes, "a task has one outcome"
        self.outcomes[series.owner, index] = outcome

    def dispatch(self):
        for order in self.scheduler.dispatch(self.now):
            lane, agent = order.lane, self.agents[order.lane.host]
            if isinstance(order, Batch):
                self.check_placement(order)
                work = (order.id, order.series.owner, order.start, order.stop, order.history.attempt)
                agent.tell("run", lane.id, not lane.used, *work)
                lane.used = True
            else:
                assert not isinstance(order, Steal)
                agent.tell("recall" if isinstance(order, Recall) else "retire", lane.id)

    def check_placement(self, batch):
        lane, need = batch.lane, batch.series.resources
        if len(lane.batches) == 1:  # it has just been placed, so nothing may be oversubscribed
            assert all(space.cores >= 0 for space in lane.spaces)
        assert sum(share.ranks for share in lane.placement) == need.ranks
        assert all(share.cores >= share.ranks * need.cores for share in lane.placement)
        assert len(lane.placement) == need.nodes or not need.nodes
        assert all((len(share.gpus), share.memory) == (need.gpus, need.memory) for share in lane.placement)

    def check(self):
        scheduler = self.scheduler
        lanes = scheduler.lanes.by_id.values()
        batches = [batch for lane in lanes for batch in (*lane.batches, *lane.parked.values())]
        assert sorted(batch.id for batch in batches) == sorted(scheduler.batches)
        for series in self.series:
            away = [range(batch.start, batch.stop) for batch in batches if batch.series is series]
            places = [*itertools.chain(*series.ready_ranges(), *away)]
            assert len(places) == len(set(places)) == series.unfinished, "a task is in one place"
            assert not any((series.owner, index) in self.outcomes for index in places)
            queued = (
                series.resources in scheduler.shapes and series in scheduler.shapes[series.resources].series
            )
            assert queued == bool(series.ready)
        assert scheduler.unfinished == sum(series.unfinished for series in self.series)
        resting = scheduler.resting and scheduler.resting[0]
        assert not (resting and scheduler.unfinished), "a lane rests only while there is no work"
        for space in scheduler.cluster.spaces.values():
            held = [
                (lane, share)
                for lane in lanes
                for its_space, share in zip(lane.spaces, lane.placement, strict=True)
                if its_space is space
            ]
            cores = sum(share.cores for lane, share in held if lane.batches or lane is resting)
            assert space.cores == space.capacity.slots - cores, "no slot is held twice"
            kept = [
                share
                for lane, share in held
                if lane.batches or lane is resting or (lane.parked and lane.solitary)
            ]
            assert 0 <= space.memory == space.capacity.memory - sum(share.memory for share in kept)
            assert sorted([*space.gpus, *(gpu for s in kept for gpu in s.gpus)]) == list(space.capacity.gpus)
        assert scheduler.cluster.free_cores == sum(max(s.cores, 0) for s in scheduler.cluster.spaces.values())

    def run(self):
        while self.events:
            self.now, _, action = heapq.heappop(self.events)
            action()
            self.dispatch()
            self.check()
        assert not self.scheduler.unfinished and not self.running, "every run ends"
        for series in self.series:
            assert all((series.owner, i) in self.outcomes for i in range(series.cancelled_below, series.size))
        assert all(numbers == sorted(set(numbers)) for numbers in self.attempts.values()), (
            "attempts are numbered"
        )
        return len(self.outcomes)


def simulate(seed):
    try:
        return World(seed).run()
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}") from error


if __name__ == "__main__":
    seeds = int(sys.argv[1])
    with ProcessPoolExecutor() as pool:
        print(f"{seeds:,} seeds, {sum(pool.map(simulate, range(seeds), chunksize=100)):,} tasks: all held")
