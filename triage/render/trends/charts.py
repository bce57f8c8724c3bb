"""The drawings of the history's page. In all but `sparkline`, a run is one unit wide."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Timeline
from qtest.triage.incidents.evidence import State


@dataclass(frozen=True)
class RunHealth:
    commit: str
    time: datetime | None
    state: str
    """``passed``, ``failed``, or ``absent`` if nothing failed but a job gave no signal."""
    failed: int
    flaky: int


@dataclass(frozen=True)
class Track:
    """The positions of the runs in which one test failed or flaked."""

    test: str
    failed: list[int] = field(default_factory=list)
    flaky: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Health:
    config: str
    runs: list[RunHealth]
    tracks: list[Track]
    """Those that failed in the latest run first, then those with most trouble."""

    def green(self, last: int | None = None) -> float:
        runs = self.runs[-last:] if last else self.runs
        return sum(run.state == State.PASSED for run in runs) / len(runs)

    @property
    def peak(self) -> int:
        return max(run.failed + run.flaky for run in self.runs)

    def bars(self, *, with_flaky: bool) -> str:
        """Heights are logarithmic, so that one bad day does not flatten all others."""
        scale = math.log1p(max(self.peak, 1))
        tests = (run.failed + run.flaky if with_flaky else run.failed for run in self.runs)
        return "".join(
            f"M{at} 1h1v-{math.log1p(each) / scale:.3f}h-1z" for at, each in enumerate(tests) if each
        )

    def strip(self, state: str) -> str:
        return blocks(at for at, run in enumerate(self.runs) if run.state == state)


def health(timeline: Timeline, text: str) -> Health:
    """``text`` narrows the tracks. The runs are judged by all their tests."""
    tracks = [Track(test) for test in timeline.troubled if test != JOB]
    for track in tracks:
        for position in timeline.troubled[track.test]:
            is_flake = timeline.sighting(position, track.test).state is State.FLAKY
            (track.flaky if is_flake else track.failed).append(position)
    failed = Counter(position for track in tracks for position in track.failed)
    flaky = Counter(position for track in tracks for position in track.flaky)
    runs = []
    for position, run in enumerate(timeline.runs):
        if failed[position] or timeline.sighting(position, JOB).state is State.FAILED:
            state = State.FAILED
        else:
            state = State.PASSED if timeline.is_complete(run.commit) else State.ABSENT
        runs.append(RunHealth(run.commit, run.time, state.value, failed[position], flaky[position]))
    latest = [len(runs) - 1]
    tracks.sort(key=lambda each: (each.failed[-1:] != latest, -len(each.failed) - len(each.flaky), each.test))
    return Health(timeline.config, runs, [track for track in tracks if text in track.test])


def blocks(positions: Iterable[int]) -> str:
    """An SVG path that fills these ascending positions, one rectangle for each stretch."""
    stretches: list[list[int]] = []
    for position in positions:
        if stretches and stretches[-1][1] == position:
            stretches[-1][1] += 1
        else:
            stretches.append([position, position + 1])
    return "".join(f"M{start} 0H{end}V1H{start}z" for start, end in stretches)


def sparkline(samples: Sequence[float]) -> str:
    """The points of an SVG line in the unit square."""
    highest, steps = max(samples), len(samples) - 1
    return " ".join(f"{at / steps:.3f},{1 - each / highest:.3f}" for at, each in enumerate(samples))
