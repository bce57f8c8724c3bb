"""Estimates, plans and partitions on generated inputs."""

import random
from statistics import median

import pytest

from benchmarks.sharding import least_duration, ours, simulate
from qtest.protocol.partition import Partition, stable_hash
from qtest.runner.planning.balance import balance
from qtest.runner.planning.estimates import estimate
from qtest.triage.model.results import Shard


def test_unknown_test_is_estimated_from_its_nearest_siblings():
    durations = {
        "a.py::T::f[1]": [8.0],
        "a.py::T::g": [4.0],
        "a.py::h": [0.0],
        "b.py::i": [20.0, 20.0, 2000.0],
    }
    new = ["a.py::T::f[2]", "a.py::T::j", "a.py::U::k", "c.py::l"]
    seconds = {
        each.test: each.seconds for file in estimate([*durations, *new], durations, {}) for each in file.tests
    }
    assert 20 < seconds["b.py::i"] < 30
    assert [seconds[test] for test in new] == pytest.approx(
        [8, 6, 4, (12 + seconds["b.py::i"]) / 4], abs=0.01
    )


@pytest.mark.parametrize("seed", range(40))
def test_every_test_is_planned_and_taken_exactly_once(seed):
    rng = random.Random(seed)
    cases = [f"{rng.randrange(6)}.py::test_{number}" for number in range(rng.randrange(1, 60))]
    tests = {f"{case}{suffix}": case for case in cases for suffix in rng.choice([[""], ["[a]", "[b]"]])}
    durations = {test: [rng.choice([0, 1e-9, 1, 1e6])] for test in tests if rng.random() < seed / 40}
    setups = {f"{number}.py": [rng.choice([0, 1, 1e7])] for number in range(6)}
    count = rng.choice([1, 2, 7, 70])
    plan = tuple(load.ids() for load in balance(estimate(list(tests), durations, setups), count))
    assert sorted(test for shard in plan for test in shard) == sorted(tests)

    tests["0.py::test_unplanned"] = "0.py::test_unplanned"
    generated = set(rng.sample(sorted(set(tests.values())), len(cases) // 2))
    for planned in (plan, ()):
        taken, digests = [], set()
        for index in range(1, count + 1):
            partition = Partition(Shard(index, count, plan=planned))
            built = {case for case in tests.values() if case not in generated or partition.takes_case(case)}
            taken += [
                test for test, case in tests.items() if case in built and partition.takes_item(test, case)
            ]
            digests.add(partition.digest())
        assert (sorted(taken), len(digests)) == (sorted(tests), 1)


def test_hash_never_changes_since_hosts_may_differ_in_release():
    assert stable_hash("test_it.py::test_one") == 0x459857FE1967A918


@pytest.mark.parametrize("count", [8, 32])
def test_plans_from_stale_durations_have_half_the_excess_of_least_duration(count):
    suites = [simulate(seed, setup_median=2.0, runs=5) for seed in range(30)]
    mine, peer = (
        median(suite.excess(divide(suite, count)) for suite in suites) for divide in (ours, least_duration)
    )
    assert mine <= peer / 2
