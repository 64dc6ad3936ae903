import pytest

from sos_exec.core.lanes import Batch
from sos_exec.core.resources import Capacity, Policy, Resources
from sos_exec.core.scheduler import Recall, Scheduler, Steal
from sos_exec.core.series import FATAL_LOSSES, Series
from tests.core.simulation import simulate


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_invariants_hold_through_random_faults(first):
    assert sum(map(simulate, range(first, first + 50))) > 1000


def scheduler_with(*slots, gpus=()):
    scheduler = Scheduler()
    for number, count in enumerate(slots):
        scheduler.cluster.add(f"n{number}", Capacity(count, 1000, gpus))
    return scheduler


def add(scheduler, count, calls=False, retries=0, **needs):
    series = Series(Resources(**needs), Policy(retries), calls=calls)
    scheduler.add(series, count)
    return series


def play(scheduler, seconds_of, until):
    """Runs tasks of fixed lengths in simulated time, and returns when each batch started."""
    now, running, starts = 0.0, [], []
    while not until(starts):
        for batch in scheduler.dispatch(now):
            if isinstance(batch, Batch):
                starts.append((now, batch))
                running.append((now + seconds_of(batch), batch.id, batch))
        running.sort()
        now, _, batch = running.pop(0)
        scheduler.succeeded(batch, 1, 1.0)
    return starts


def test_work_spreads_over_hosts():
    scheduler = scheduler_with(4, 4, 4)
    add(scheduler, 3)
    assert [batch.lane.host for batch in scheduler.dispatch(0)] == ["n0", "n1", "n2"]


def test_a_wide_task_is_not_starved_by_a_million_narrow_ones():
    scheduler = scheduler_with(4, 4)
    add(scheduler, 1_000_000)
    wide = add(scheduler, 1, cores=4)
    starts = play(scheduler, lambda batch: 1 + batch.start % 7 / 7, lambda _: not wide.ready)
    assert starts[-1][0] < 10


def test_a_wide_task_does_not_wait_for_the_one_host_that_is_stuck():
    for stuck in (0, 1):
        scheduler = scheduler_with(2, 2)
        add(scheduler, 1_000_000)
        wide = add(scheduler, 1, cores=2)
        starts = play(
            scheduler, lambda b, s=stuck: 1e6 if b.start == s else 1.1, lambda _, w=wide: not w.ready
        )
        assert starts[-1][0] < 20


def test_cores_are_used_while_other_tasks_wait_for_gpus():
    scheduler = scheduler_with(4, gpus=("0", "1"))
    add(scheduler, 10, gpus=1)
    add(scheduler, 10)
    assert [batch.lane.placement[0].gpus for batch in scheduler.dispatch(0)] == [("0",), ("1",), (), ()]


def test_steps_with_several_hosts_get_disjoint_slots():
    scheduler = scheduler_with(4, 4)
    add(scheduler, 3, ranks=4, nodes=2)
    placements = [[share.cores for share in batch.lane.placement] for batch in scheduler.dispatch(0)]
    assert placements == [[2, 2], [2, 2]]


def test_brief_calls_made_one_at_a_time_stay_on_one_host():
    scheduler = scheduler_with(1, 1)
    series, hosts = add(scheduler, 1, calls=True), set()
    for _ in range(5):
        (batch,) = scheduler.dispatch(0)
        hosts.add(batch.lane.host)
        scheduler.succeeded(batch, 1, 1e-5)
        scheduler.add(series, 1)
    assert len(hosts) == 1


@pytest.mark.parametrize("then", ["other work comes", "its worker dies", "its host is lost"])
def test_a_resting_lane_gives_up_its_slot(then):
    scheduler = scheduler_with(2, 2)
    series = add(scheduler, 1, calls=True)
    (batch,) = scheduler.dispatch(0)
    scheduler.succeeded(batch, 1, 1e-5)
    assert scheduler.cluster.free_cores == 3
    if then == "its worker dies":
        scheduler.worker_died(batch.lane, None, "crash")
    elif then == "its host is lost":
        scheduler.host_lost(batch.lane.host)
    else:
        series = add(scheduler, 0)
    scheduler.add(series, 1000)
    lanes = {order.lane for order in scheduler.dispatch(0)}
    assert batch.lane not in lanes and len(lanes) == scheduler.cluster.slots


def test_batches_grow_for_short_tasks_only():
    for seconds, batched in ((1e-6, True), (1.0, False)):
        scheduler = scheduler_with(1)
        add(scheduler, 1_000_000, calls=True)
        for _ in range(6):
            batches = scheduler.dispatch(0)
            size = batches[0].stop - batches[0].start
            for batch in batches:
                scheduler.succeeded(batch, batch.stop - batch.start, seconds)
        assert (size > 1000, len(batches)) == (batched, 1 + batched)


def test_batches_also_grow_for_tasks_that_fail_quickly():
    scheduler = scheduler_with(1)
    add(scheduler, 1000, calls=True)
    [first] = scheduler.dispatch(0)
    scheduler.failed(first, "error", 1e-4)
    second = scheduler.dispatch(0)[0]
    assert second.stop - second.start > 1


def test_an_idle_slot_takes_work_back_and_then_asks_for_children():
    scheduler = scheduler_with(2)
    series = add(scheduler, 400, calls=True)
    series.seconds, series.ended = 1e-4, 1000
    batches = scheduler.dispatch(0)
    busy = batches[0].lane
    while series.ready or any(batch.lane is not busy for batch in scheduler.batches.values()):
        for batch in [batch for batch in scheduler.batches.values() if batch.lane is not busy]:
            scheduler.succeeded(batch, batch.stop - batch.start, 1e-4)
        last = scheduler.dispatch(0)
    assert last == [Recall(busy)] and isinstance(last[0], Recall)
    scheduler.answered(busy.id)
    scheduler.offered(busy)
    assert [type(order) for order in scheduler.dispatch(0)] == [Steal]


def test_a_task_that_keeps_killing_hosts_fails_after_a_few():
    scheduler = scheduler_with(*[1] * 10)
    add(scheduler, 1)
    finals = []
    while scheduler.unfinished:
        (batch,) = scheduler.dispatch(0)
        finals += [ending.final for ending in scheduler.host_lost(batch.lane.host)[0]]
    assert finals == [False] * (FATAL_LOSSES - 1) + [True]
