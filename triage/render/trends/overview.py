"""What ``qtest history`` says in every format. Its JSON is `Overview` as it stands."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import cache
from heapq import nlargest, nsmallest

from msgspec import Struct
from msgspec.structs import replace

from qtest.triage.assess.owners import Owners
from qtest.triage.assess.quarantine import Entry
from qtest.triage.assess.suspects import suspects
from qtest.triage.history import trends
from qtest.triage.history.breakages import Breakage, breakages
from qtest.triage.history.history import RECENT_RUNS
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Timeline
from qtest.triage.model.ids import file_of
from qtest.triage.model.report import Commit

DUE_WITHIN = timedelta(days=14)
_SUSPECTS = 50


class Broken(Struct, frozen=True):
    config: str
    test: str
    last_good: str | None
    first_bad: str
    signature: str
    error: str
    runs: int
    owners: tuple[str, ...]
    suspects: tuple[Commit, ...]


class Ended(Struct, frozen=True):
    """A past breakage: the tests that began and ceased to fail together."""

    config: str
    tests: tuple[str, ...]
    error: str
    first_bad: str
    ended_by: str | None
    """``None`` if the tests no longer run."""
    began: datetime | None
    runs: int
    seconds: float | None
    """``None`` if the runs name no time."""
    runs_ago: int


class Due(Struct, frozen=True):
    """A quarantine entry that has expired, or soon will."""

    test: str
    config: str
    reason: str
    expires: date
    days_left: int
    runs_since_failure: int | None
    """``None`` if the history has no failure of the test."""


class Overview(Struct, frozen=True):
    runs: int
    configs: list[str]
    broken: list[Broken]
    flakiest: list[trends.Flaky]
    costliest: list[trends.Flaky]
    slowest: list[trends.Slow]
    slower: list[trends.Slower]
    breakages: list[Ended]
    due: list[Due]


def overview(
    timelines: Sequence[Timeline],
    quarantine: Sequence[Entry],
    owners: Owners,
    today: date,
    text: str,
    top: int,
) -> Overview:
    """Of the tests with ``text`` in their id. Each ranking has ``top`` rows."""
    broken: list[Broken] = []
    ended: list[Ended] = []
    flaky: list[trends.Flaky] = []
    slow: list[trends.Slow] = []
    slower: list[trends.Slower] = []
    for timeline in timelines:
        seconds = {test: each for test, each in trends.recent_seconds(timeline).items() if text in test}
        flaky += (row for row in trends.flaky(timeline, seconds) if text in row.test)
        slow += (
            trends.Slow(timeline.config, test, seconds[test])
            for test in nlargest(top, seconds, seconds.__getitem__)
        )
        slower += trends.slower(timeline, seconds)
        tests = sorted(test for test in timeline.troubled if test != JOB and text in test)
        found = [(test, breakage) for test in tests for breakage in breakages(timeline, test)]
        broken += _broken(timeline, [each for each in found if _is_open(timeline, each[1])], owners)
        ended += _ended(timeline, [each for each in found if not _is_open(timeline, each[1])])

    def owned(rows: list[trends.Flaky]) -> list[trends.Flaky]:
        return [replace(row, owners=owners.of(file_of(row.test))) for row in rows]

    return Overview(
        runs=len({(run.id, run.commit) for timeline in timelines for run in timeline.runs}),
        configs=[timeline.config for timeline in timelines],
        broken=sorted(broken, key=lambda row: (row.test, row.config)),
        flakiest=owned(nlargest(top, flaky, key=lambda row: row.interval[0])),
        costliest=owned(nlargest(top, flaky, key=lambda row: row.retry_seconds)),
        slowest=nlargest(top, slow, key=lambda row: row.seconds),
        slower=nlargest(top, slower, key=lambda row: row.seconds - row.before),
        breakages=nsmallest(top, ended, key=lambda row: row.runs_ago),
        due=sorted(
            _due(timelines, [each for each in quarantine if text in each.test], today),
            key=lambda row: row.expires,
        ),
    )


def _is_open(timeline: Timeline, breakage: Breakage) -> bool:
    """The test failed when it last ran, and that was recently."""
    return breakage.ended is None and breakage.last >= len(timeline.runs) - RECENT_RUNS


def _broken(timeline: Timeline, found: list[tuple[str, Breakage]], owners: Owners) -> Iterator[Broken]:
    suspects_in = cache(suspects)
    for test, breakage in found:
        first_bad = timeline.runs[breakage.first].commit
        yield Broken(
            timeline.config,
            test,
            breakage.last_good,
            first_bad,
            breakage.signature,
            breakage.error,
            runs=breakage.last - breakage.first + 1,
            owners=owners.of(file_of(test)),
            suspects=suspects_in(breakage.last_good, first_bad)[:_SUSPECTS],
        )


def _ended(timeline: Timeline, found: list[tuple[str, Breakage]]) -> Iterator[Ended]:
    """A lone failure of a test that is known to flake broke nothing."""
    flaked_on = cache(lambda test: {seen.commit for seen in timeline.flakes(test)})
    together: dict[tuple[int, int, int | None], dict[str, str]] = {}
    for test, each in found:
        if each.first < each.last or timeline.runs[each.first].commit not in flaked_on(test):
            together.setdefault((each.first, each.last, each.ended), {})[test] = each.error
    for (first, last, end), errors in together.items():
        began, over = timeline.runs[first].time, timeline.runs[last + 1 if end is None else end].time
        yield Ended(
            timeline.config,
            tests=tuple(errors),
            error=next(iter(errors.values())),
            first_bad=timeline.runs[first].commit,
            ended_by=None if end is None else timeline.runs[end].commit,
            began=began,
            runs=last - first + 1,
            seconds=(over - began).total_seconds() if began and over else None,
            runs_ago=len(timeline.runs) - 1 - last,
        )


def _due(timelines: Sequence[Timeline], entries: Sequence[Entry], today: date) -> Iterator[Due]:
    for entry in entries:
        if entry.expires <= today + DUE_WITHIN:
            since = [
                len(timeline.runs) - 1 - timeline.troubled[entry.test][-1]
                for timeline in timelines
                if entry.applies_to(timeline.config) and entry.test in timeline.troubled
            ]
            days_left = (entry.expires - today).days
            yield Due(
                entry.test, entry.config, entry.reason, entry.expires, days_left, min(since, default=None)
            )
