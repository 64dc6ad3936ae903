import random

from sos_exec.core.graph import Graph


def random_graph(rng):
    size = rng.randint(1, 25)
    graph, parents = Graph(size), {}
    for task in range(size):
        direct, gathered = (rng.sample(range(task), rng.randint(0, min(task, 3))) for _ in range(2))
        for parent in direct:
            graph.require(task, parent)
        graph.require(task, graph.group(gathered))
        parents[task] = {*direct, *gathered}
    return graph, parents


def test_a_task_runs_once_after_its_parents_unless_an_ancestor_failed():
    for seed in range(300):
        rng = random.Random(seed)
        graph, parents = random_graph(rng)
        done = set()
        for task in parents:
            if parents[task] <= done and rng.random() < 0.3:
                done.add(task)
        ready, failed, skipped = graph.start(done), set(), []
        while ready:
            task = ready.pop(rng.randrange(len(ready)))
            assert parents[task] <= done and task not in done | failed
            if rng.random() < 0.15:
                failed.add(task)
                skipped += graph.fail(task)
            else:
                done.add(task)
                ready += graph.succeed(task)
            assert graph.succeed(task) == graph.fail(task) == []
        doomed = set()
        for task in parents:
            if parents[task] & (failed | doomed):
                doomed.add(task)
        assert sorted(skipped) == sorted(doomed) == sorted(graph.descendants(failed))
        assert done | failed | doomed == set(parents)


def test_a_long_chain_needs_no_recursion():
    graph = Graph(50_000)
    for task in range(1, graph.size):
        graph.require(task, task - 1)
    assert graph.start() == [0]
    assert len(graph.fail(0)) == 49_999
