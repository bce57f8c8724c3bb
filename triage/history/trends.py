"""What a history shows about its tests: the flakiest, the slowest, and those that got slower."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import median

from msgspec import Struct

from qtest.triage.history.history import RECENT_RUNS
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Timeline

_Z_95 = 1.96

SAMPLED_RUNS = 24
"""Durations are read from so many runs, spread over the history, besides the recent ones."""
SLOWER_BY = 1.5
SLOWER_SECONDS = 0.1


class Flaky(Struct, frozen=True):
    config: str
    test: str
    flakes: int
    runs: int
    rate: float
    interval: tuple[float, float]
    """The 95% Wilson interval of ``rate``."""
    retry_seconds: float
    """Its failed tries times its recent duration. The history does not time each try."""
    owners: tuple[str, ...] = ()


class Slow(Struct, frozen=True):
    config: str
    test: str
    seconds: float


class Slower(Struct, frozen=True):
    config: str
    test: str
    before: float
    seconds: float
    last_fast: str
    first_slow: str
    samples: tuple[float, ...]
    """Oldest first."""


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    centre = hits + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(hits * (trials - hits) / trials + _Z_95**2 / 4)
    scale = trials + _Z_95**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def recent_seconds(timeline: Timeline) -> dict[str, float]:
    return {test: median(seconds) for test, seconds in timeline.durations(RECENT_RUNS).items()}


def flaky(timeline: Timeline, seconds: dict[str, float]) -> Iterator[Flaky]:
    flakes = {test: seen for test in timeline.troubled if test != JOB and (seen := timeline.flakes(test))}
    for test, ran in timeline.count_runs(flakes).items():
        hits = len(flakes[test])
        runs = max(ran, hits)
        cost = sum(each.failed_tries for each in flakes[test]) * seconds.get(test, 0.0)
        yield Flaky(timeline.config, test, hits, runs, hits / runs, wilson_interval(hits, runs), cost)


def slower(timeline: Timeline, seconds: dict[str, float]) -> Iterator[Slower]:
    """Tests whose duration stepped up and stayed up. ``seconds`` are the recent durations."""
    size = len(timeline.runs)
    spread = (size * step // SAMPLED_RUNS for step in range(SAMPLED_RUNS))
    tests = [test for test, now in seconds.items() if now > SLOWER_SECONDS]
    sampled = sorted({*spread, *range(size)[-RECENT_RUNS:]}) if tests else []
    runs = [list(map(timeline.durations_in(position).get, tests)) for position in sampled]
    for test, series in zip(tests, zip(*runs, strict=True), strict=True):
        if max(filter(None, series)) < SLOWER_BY * min(filter(None, series)):
            continue
        # A failed try may have ended early, or at its time limit.
        failed = timeline.troubled.get(test, ())
        timed = {at: each for at, each in zip(sampled, series, strict=True) if each and at not in failed}
        positions, samples = list(timed), tuple(timed.values())
        if step := _step_up(samples):
            last_fast, first_slow = (timeline.runs[positions[each]].commit for each in (step - 1, step))
            before, after = median(samples[:step]), median(samples[step:])
            yield Slower(timeline.config, test, before, after, last_fast, first_slow, samples)


def _step_up(samples: Sequence[float]) -> int:
    """The index of the first slow sample, or 0 if there is no step that stands out from the noise."""
    if len(samples) < 4:
        return 0
    logs = [math.log(each) for each in samples]
    mean = sum(logs) / len(logs)
    sums = list(accumulate(each - mean for each in logs))[:-1]
    step = sums.index(min(sums)) + 1
    before, after = sorted(samples[:step]), sorted(samples[step:])
    if min(len(before), len(after)) < (2 if len(samples) <= 10 else 3):
        return 0
    is_large = median(after) >= max(median(before) * SLOWER_BY, median(before) + SLOWER_SECONDS)
    # The two sides must not overlap. An occasional outlier is forgiven, but not in the latest runs.
    is_clear = min(after[len(after) // 8], *samples[-2:]) > before[-1 - len(before) // 8]
    return step if is_large and is_clear else 0
