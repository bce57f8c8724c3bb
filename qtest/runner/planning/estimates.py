"""Predicts how long each test takes, and how far off that may be."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from qtest.triage.model.ids import bare_name, file_of, split

Samples = Mapping[str, Sequence[float]]

OVERHEAD = 0.001
"""Seconds that pytest spends on a test beyond what it reports."""
NOISE = 0.3
"""The relative error of one measurement."""
SIBLING_ERROR = 1.3
"""The relative error of a guess from other tests."""


@dataclass(frozen=True, slots=True)
class Estimate:
    test: str
    seconds: float
    variance: float


@dataclass(frozen=True)
class FileEstimate:
    name: str
    tests: list[Estimate]
    setup: float
    """Paid once by each shard that runs any of the tests."""
    measured: bool
    """Whether any of its tests has a duration."""


def typical(samples: Sequence[float]) -> float:
    """The mean, except that one stalled run among several counts for little."""
    ceiling = 2 * median(samples)
    return fmean(min(max(sample, 0.0), ceiling) for sample in samples)


def _families(test: str) -> tuple[str, ...]:
    """Nearest first: the cases of the same function, its class, its file."""
    owner = split(test)[0]
    return f"{owner}::{bare_name(test)}", owner, file_of(test)


def estimate(tests: Sequence[str], durations: Samples, setup_costs: Samples) -> list[FileEstimate]:
    known = {test: typical(durations[test]) + OVERHEAD for test in tests if durations.get(test)}
    means = _family_means(known) if len(known) < len(tests) else {}
    overall = fmean(known.values()) if known else 1.0
    by_file = defaultdict(list)
    for test in tests:
        if test in known:
            seconds, error = known[test], NOISE / len(durations[test]) ** 0.5
        else:
            seconds = next((means[each] for each in _families(test) if each in means), overall)
            error = SIBLING_ERROR
        by_file[file_of(test)].append(Estimate(test, seconds, (seconds * error) ** 2))
    measured = {file_of(test) for test in known}
    setups = {file: typical(setup_costs[file]) if setup_costs.get(file) else 0.0 for file in measured}
    usual_setup = median(setups.values()) if setups else 0.0
    return [
        FileEstimate(file, own, setups.get(file, usual_setup), file in measured)
        for file, own in by_file.items()
    ]


def _family_means(known: Mapping[str, float]) -> dict[str, float]:
    members = defaultdict(list)
    for test, seconds in known.items():
        for family in set(_families(test)):
            members[family].append(seconds)
    return {family: fmean(seconds) for family, seconds in members.items()}
