"""How evenly plans divide simulated suites, and how fast one shard collects, beside pytest-split."""

import random
import sys
import tempfile
from collections import namedtuple
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from pytest_split.algorithms import Algorithms

from benchmarks.figure import Figure, cost
from qtest.runner.planning.balance import balance
from qtest.runner.planning.estimates import estimate

SUITES, FILES, CASES = 30, 50, 40
NOISE, UNKNOWN = 0.3, 0.1

Shards = Sequence[Sequence[str]]
Item = namedtuple("Item", "nodeid")


@dataclass(frozen=True)
class Suite:
    """True seconds per test and file, and what earlier runs measured of those that they had."""

    seconds: dict[str, float]
    setup: dict[str, float]
    durations: dict[str, list[float]]
    setup_costs: dict[str, list[float]]

    def excess(self, shards: Shards) -> float:
        """Of the busiest shard over the lower bound, as a fraction."""
        assert sorted(test for shard in shards for test in shard) == sorted(self.seconds)
        even = self._time(self.seconds) / len(shards)
        longest = max(self._time([test]) for test in self.seconds)
        return max(map(self._time, shards)) / max(even, longest) - 1

    def _time(self, tests: Iterable[str]) -> float:
        files = {test.partition("::")[0] for test in tests}
        return sum(self.seconds[test] for test in tests) + sum(self.setup[file] for file in files)


def simulate(seed: int, setup_median: float, runs: int) -> Suite:
    """Lognormal times: sigma 1.5 per file and 1.0 per case around one second, and 1.0 per setup."""
    rng = random.Random(seed)
    suite = Suite({}, {}, {}, {})

    def measured(seconds: float) -> list[float]:
        return [seconds * rng.lognormvariate(0, NOISE) for _ in range(runs)]

    new_files = rng.sample(range(FILES), round(FILES * UNKNOWN))
    for number in range(FILES):
        file, scale = f"test_{number}.py", rng.lognormvariate(0, 1.5)
        suite.setup[file] = setup_median * rng.lognormvariate(0, 1)
        if number not in new_files:
            suite.setup_costs[file] = measured(suite.setup[file])
        for test in (f"{file}::test_case[{case}]" for case in range(CASES)):
            suite.seconds[test] = scale * rng.lognormvariate(0, 1)
            if number not in new_files and rng.random() > UNKNOWN:
                suite.durations[test] = measured(suite.seconds[test])
    return suite


def ours(suite: Suite, count: int) -> Shards:
    files = estimate(list(suite.seconds), suite.durations, suite.setup_costs)
    return [shard.ids() for shard in balance(files, count)]


def least_duration(suite: Suite, count: int) -> Shards:
    """pytest-split keeps the last run's durations only."""
    last = {test: samples[-1] for test, samples in suite.durations.items()}
    groups = Algorithms.least_duration.value(count, [Item(test) for test in suite.seconds], last)
    return [[item.nodeid for item in group.selected] for group in groups]


def _balance_figures() -> Iterable[Figure]:
    for setup, runs in ((2.0, 5), (2.0, 1), (0.0, 5)):
        suites = [simulate(seed, setup, runs) for seed in range(SUITES)]
        for count in (8, 32):
            mine, peer = (
                median(suite.excess(divide(suite, count)) for suite in suites)
                for divide in (ours, least_duration)
            )
            name = (
                f"excess of the busiest of {count} shards; setup {setup:g} s a file, stale runs known: {runs}"
            )
            yield Figure(name, f"{mine:.1%}", "pytest-split least_duration", f"{peer:.1%}")


_GENERATED = """
from parametrize import instantiate_parametrized_tests, parametrize

@instantiate_parametrized_tests
class TestMany:
    @parametrize("a", range(400))
    @parametrize("b", range(250))
    def test_case(self, a, b):
        pass
"""
_MARKED = """
import pytest

class TestMany:
    @pytest.mark.parametrize("a", range(400))
    @pytest.mark.parametrize("b", range(250))
    def test_case(self, a, b):
        pass
"""


def _collection_figure() -> Figure:
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-pno:cacheprovider", "-pno:asyncio"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_generated.py").write_text(_GENERATED)
        (folder / "test_marked.py").write_text(_MARKED)
        mine = cost([*collect, "--qtest-shard=7/20", "test_generated.py"], folder)
        peer = cost([*collect, "--splits=20", "--group=7", "test_marked.py"], folder, repeat=2)
    return Figure(
        "collect 1 of 20 shards of 100,000 cases, CPU",
        f"{mine.cpu:.2f} s",
        "pytest-split",
        f"{peer.cpu:.2f} s",
    )


def measure() -> Iterable[Figure]:
    yield from _balance_figures()
    yield _collection_figure()
