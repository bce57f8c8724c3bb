"""One config's trunk runs in order, and what they say about a test."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from qtest.triage.history.files import Objects
from qtest.triage.history.roster import Rosters
from qtest.triage.history.summary import JOB, SECONDS, ConfigSummary, RunSummary
from qtest.triage.incidents.evidence import Sighting, State

LONE_FAILURES = 3
"""Without retries a flake still shows: the same error, this often, each time between two passes."""
NEARBY_RUNS = 10


class Roster(Struct, frozen=True):
    ran: set[str]
    skipped: set[str]
    sources: dict[str, str]
    failed: set[str]
    xfailed: set[str] | None
    """``None`` if the run was stored without telling them from passes."""


class Timeline:
    """Runs go by position, oldest first. A run may be stored in parts: shards, or a later attempt."""

    def __init__(self, config: str, summaries: Iterable[RunSummary], objects: Objects) -> None:
        self.config = config
        self._objects = objects
        self._rosters = Rosters(objects)
        by_run: dict[tuple[str, str], list[RunSummary]] = defaultdict(list)
        for summary in summaries:
            if config in summary.configs:
                by_run[summary.id, summary.commit].append(summary)
        self.runs = [parts[0] for parts in by_run.values()]
        self._parts = [
            sorted(
                (part.configs[config] for part in sorted(parts, key=attrgetter("format"))),
                key=attrgetter("attempt"),
            )
            for parts in by_run.values()
        ]
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, run in enumerate(self.runs):
            self._positions[run.commit].append(position)

    @cached_property
    def troubled(self) -> dict[str, list[int]]:
        """Per test that ever failed a try: the runs in which it did."""
        positions: dict[str, list[int]] = defaultdict(list)
        for position, parts in enumerate(self._parts):
            for test in (
                parts[0].troubles if len(parts) == 1 else {t for part in parts for t in part.troubles}
            ):
                positions[test].append(position)
        return dict(positions)

    def _state_in(self, part: ConfigSummary, test: str) -> State:
        if trouble := part.troubles.get(test):
            return trouble.state
        if test == JOB:
            return State.PASSED if part.complete else State.ABSENT
        if not part.ran or not part.skipped:
            return State.PASSED if part.green else State.ABSENT
        if self._rosters.holds(part.ran, test):
            return State.PASSED
        return State.SKIPPED if self._rosters.holds(part.skipped, test) else State.ABSENT

    def _in_run(self, position: int, test: str) -> Sighting:
        commit, parts = self.runs[position].commit, self._parts[position]
        failing = [part for part in parts if test in part.troubles]
        if not failing:
            states = {self._state_in(part, test) for part in parts}
            return Sighting(
                commit, next((s for s in (State.PASSED, State.SKIPPED) if s in states), State.ABSENT)
            )
        trouble = failing[-1].troubles[test]
        later = (part for part in parts if part.attempt > failing[-1].attempt)
        state = (
            State.FLAKY
            if any(self._state_in(part, test) is State.PASSED for part in later)
            else trouble.state
        )
        return Sighting(
            commit,
            state,
            trouble.signatures,
            trouble.failed_tries,
            trouble.errors,
            trouble.tries,
            trouble.doubted,
            trouble.passed_in,
        )

    def sighting(self, position: int, test: str) -> Sighting:
        """The test in one run. A failure is a flake if a later run of the same commit passed."""
        seen = self._in_run(position, test)
        if seen.state is State.FAILED:
            later = (other for other in self._positions[seen.commit] if other > position)
            if any(self._in_run(other, test).state in (State.PASSED, State.FLAKY) for other in later):
                return replace(seen, state=State.FLAKY)
        return seen

    def backwards(self, test: str) -> Iterator[Sighting]:
        return (self.sighting(position, test) for position in reversed(range(len(self.runs))))

    def on_commit(self, commit: str, test: str) -> Sighting:
        """The last word of that commit's runs."""
        sightings = [self.sighting(position, test) for position in reversed(self._positions[commit])]
        return min(sightings, key=lambda seen: (seen.state is State.ABSENT, seen.state is State.SKIPPED))

    def is_complete(self, commit: str) -> bool:
        """Whether that commit's jobs and shards all gave their signal."""
        parts = self._parts_of(commit)
        shards = {index for part in parts for index in part.shards}
        return any(part.complete for part in parts) and len(shards) >= max(p.shard_count for p in parts)

    def lists_tests(self, commit: str) -> bool:
        return any(part.ran for part in self._parts_of(commit))

    def _parts_of(self, commit: str) -> list[ConfigSummary]:
        return [part for position in self._positions[commit] for part in self._parts[position]]

    def breakage(self, commit: str, test: str) -> tuple[Sighting, ...]:
        """The runs in a row that failed, around the last one of a commit on which the test fails."""

        def failing(positions: range) -> list[Sighting]:
            nearby = (self.sighting(position, test) for position in islice(positions, NEARBY_RUNS))
            ran = (seen for seen in nearby if seen.state not in (State.ABSENT, State.SKIPPED))
            return list(takewhile(lambda seen: seen.state is State.FAILED, ran))

        own = max(each for each in self._positions[commit] if self._in_run(each, test).state is State.FAILED)
        return (*failing(range(own, -1, -1))[::-1], *failing(range(own + 1, len(self.runs))))

    def flakes(self, test: str) -> tuple[Sighting, ...]:
        return self.flakes_and_failures(test)[0]

    def flakes_and_failures(self, test: str) -> tuple[tuple[Sighting, ...], tuple[Sighting, ...]]:
        """The runs in which it failed a try. A flake passed later on its commit, or is lone and recurs."""
        sightings = {position: self.sighting(position, test) for position in self.troubled.get(test, ())}
        lone = {
            position: seen.signatures
            for position, seen in sightings.items()
            if seen.state is State.FAILED and self._between_passes(position, test, sightings)
        }
        repeats = Counter(lone.values())
        flakes, failures = list[Sighting](), list[Sighting]()
        for position, seen in sightings.items():
            recurs = position in lone and repeats[lone[position]] >= LONE_FAILURES
            (flakes if seen.state is State.FLAKY or recurs else failures).append(seen)
        return tuple(flakes), tuple(failures)

    def _between_passes(self, position: int, test: str, troubled: Collection[int]) -> bool:
        neighbours = (position - 1, position + 1)
        return all(0 <= each < len(self.runs) and each not in troubled for each in neighbours) and all(
            self._in_run(each, test).state is State.PASSED for each in neighbours
        )

    def count_runs(self, tests: Collection[str]) -> dict[str, int]:
        """In how many runs each of the tests ran."""
        if not tests:
            return {}
        single = Counter(parts[0].ran for parts in self._parts if len(parts) == 1 and parts[0].ran)
        counts = self._rosters.count_holding(single, tests)
        for parts in self._parts:
            if len(parts) > 1:
                counts.update(self._rosters.count_holding({p.ran: 1 for p in parts if p.ran}, tests).keys())
        logs_only = sum(not any(part.ran for part in parts) for parts in self._parts)
        return {test: len(self.runs) if test == JOB else counts[test] + logs_only for test in tests}

    def roster(self, commit: str) -> Roster:
        """The tests that reports listed on that commit."""
        parts = self._parts_of(commit)
        ran = {test for part in parts if part.ran for test in self._rosters.tests(part.ran)}
        skipped = {test for part in parts if part.skipped for test in self._rosters.tests(part.skipped)}
        sources = self._objects.load((part.sources for part in parts if part.sources), dict[str, str])
        troubled = {test for part in parts for test in part.troubles} - {JOB}
        xfailed = [part.xfailed for part in parts if part.xfailed]
        return Roster(
            ran=ran,
            skipped=skipped - ran,
            sources={owner: file for each in sources for owner, file in each.items()},
            failed={test for test in troubled if self.on_commit(commit, test).state is State.FAILED},
            xfailed={test for each in xfailed for test in self._rosters.tests(each)} if xfailed else None,
        )

    def _recent(self, runs: int) -> Sequence[ConfigSummary]:
        return [part for parts in self._parts[-runs:] for part in parts]

    def durations_in(self, position: int) -> dict[str, float]:
        """The seconds of each test in one run."""
        durations: dict[str, float] = {}
        for part in self._parts[position]:
            if part.ran and part.durations:
                tests, (codes,) = self._rosters.tests(part.ran), self._objects.load([part.durations], bytes)
                if len(tests) == len(codes):  # They differ only if a file is damaged, which is reported.
                    durations.update(zip(tests, map(SECONDS.__getitem__, codes), strict=True))
        return durations

    def durations(self, runs: int) -> dict[str, list[float]]:
        durations: dict[str, list[float]] = defaultdict(list)
        for position in range(len(self.runs))[-runs:]:
            for test, seconds in self.durations_in(position).items():
                durations[test].append(seconds)
        return dict(durations)

    def setup_costs(self, runs: int) -> dict[str, list[float]]:
        costs: dict[str, list[float]] = defaultdict(list)
        for files in self._objects.load((p.setup for p in self._recent(runs) if p.setup), dict[str, float]):
            for file, seconds in files.items():
                costs[file].append(seconds)
        return dict(costs)

    def recent_failures(self, runs: int) -> set[str]:
        return {test for part in self._recent(runs) for test in part.troubles} - {JOB}
