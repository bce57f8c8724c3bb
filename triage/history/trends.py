"""What a history shows over time: the flakiest, the slowest and the broken tests."""

import math
from collections.abc import Iterator
from statistics import median

from msgspec import Struct

from qtest.triage.history.history import RECENT_RUNS
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Timeline
from qtest.triage.incidents.evidence import State
from qtest.triage.incidents.signature import all_known

_Z_95 = 1.96


class Flaky(Struct, frozen=True):
    config: str
    test: str
    flakes: int
    runs: int
    rate: float
    interval: tuple[float, float]
    """The 95% Wilson interval of ``rate``."""


class Slow(Struct, frozen=True):
    config: str
    test: str
    seconds: float


class Broken(Struct, frozen=True):
    config: str
    test: str
    last_good: str | None
    """The last commit on which it did not fail this way, if the history reaches back that far."""
    first_bad: str
    signature: str


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    centre = hits + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(hits * (trials - hits) / trials + _Z_95**2 / 4)
    return max(0.0, (centre - spread) / (trials + _Z_95**2)), min(
        1.0, (centre + spread) / (trials + _Z_95**2)
    )


def flaky(timeline: Timeline) -> Iterator[Flaky]:
    flakes = {
        test: len(seen) for test in timeline.troubled if test != JOB and (seen := timeline.flakes(test))
    }
    for test, ran in timeline.count_runs(flakes).items():
        hits, runs = flakes[test], max(ran, flakes[test])
        yield Flaky(timeline.config, test, hits, runs, hits / runs, wilson_interval(hits, runs))


def slow(timeline: Timeline) -> Iterator[Slow]:
    for test, seconds in timeline.durations(RECENT_RUNS).items():
        yield Slow(timeline.config, test, median(seconds))


def broken(timeline: Timeline) -> Iterator[Broken]:
    """Tests that failed when they last ran, in a recent run. Runs without the test widen the range."""
    for test in timeline.recent_failures(RECENT_RUNS):
        ran = (seen for seen in timeline.backwards(test) if seen.state not in (State.ABSENT, State.SKIPPED))
        first_bad = latest = next(ran)
        if latest.state is not State.FAILED:
            continue
        last_good = None
        for seen in ran:
            alike = seen.signatures == latest.signatures or all_known(latest.signatures, seen.signatures)
            if seen.state is not State.FAILED or not alike:
                last_good = seen.commit
                break
            first_bad = seen
        yield Broken(timeline.config, test, last_good, first_bad.commit, latest.signatures[0].text)
