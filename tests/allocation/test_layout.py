import random
from collections import Counter

from sos_exec.core.resources import Resources, Share
from sos_exec.systems.mpi.layout import Slots, reservation
from sos_exec.workflow.launch import Launch


def spread(ranks, nodes):
    counts = [ranks // nodes + (host < ranks % nodes) for host in range(nodes)]
    return tuple(Share(f"n{host}", count, count) for host, count in enumerate(counts))


def counts(layout):
    return {share.host: share.ranks for share in layout.shares}


def test_tokens_that_fit_together_get_slots_of_their_own():
    slots = Slots(Resources(ranks=4, nodes=2), spread(4, 2))
    taken = [counts(slots.take(launch)) for launch in (Launch(1, 2), Launch(1, 2), Launch(), Launch(ranks=3))]
    assert taken == [{"n0": 2}, {"n1": 2}, {"n0": 2, "n1": 2}, {"n0": 2, "n1": 1}]


def test_ranks_beyond_those_reserved_divide_the_cores():
    layout = Slots(Resources(cores=4), (Share("a", 1, 4),)).take(Launch(ranks=4))
    assert (counts(layout), layout.cores) == ({"a": 4}, 1)


def test_every_token_gets_its_exact_shape_within_the_reservation():
    for seed in range(2000):
        rng = random.Random(seed)
        nodes = rng.randint(1, 5)
        written = Resources(ranks=rng.randint(nodes, 20), nodes=nodes)
        shapes = [rng.randint(1, nodes) for _ in range(rng.randint(1, 4))]
        launches = [Launch(hosts, rng.randint(hosts, written.ranks)) for hosts in shapes] + [Launch()]
        rng.shuffle(launches)
        held = reservation(written, launches)
        placement = spread(held.ranks, held.nodes)
        slots = Slots(written, placement)
        for launch in launches:
            got = counts(slots.take(launch))
            assert (len(got), sum(got.values())) == (launch.nodes or nodes, launch.ranks or written.ranks), (
                seed
            )
            assert Counter(got) <= Counter({share.host: share.ranks for share in placement}), seed
