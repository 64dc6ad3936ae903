"""The short version of `python -m tests.chaos.run`."""

from tests.chaos.run import HOSTS, Chaos


def test_a_mixed_workload_survives_random_faults(start_cluster, tmp_path):
    chaos = Chaos(start_cluster(HOSTS), tmp_path, seed=1)
    assert chaos.run(faults=12) == [], chaos.summary()
