"""Chooses the trunk commit that a run is compared with, and gathers the evidence from there."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from qtest.triage.history.history import History
from qtest.triage.history.lineage import Lineage
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import NEARBY_RUNS, Roster
from qtest.triage.incidents.evidence import Sighting, State, Trunk
from qtest.triage.model.report import Past
from qtest.triage.model.run import Run
from qtest.triage.wording import short

PAST_RUNS = 20


class Baseline:
    """Trunk as one config of one run sees it. ``commit`` is ``None`` if nothing can serve as the base."""

    def __init__(self, history: History, config: str, run: Run) -> None:
        self._timeline = history.timeline(config, without=run)
        self._base = run.base or ""
        self._lineage = Lineage(run, self._base, self._timeline.runs, history.runs)
        # A damaged file may be the very run that shows an earlier breakage as fixed.
        self._may_stand_in = bool(run.base) and not history.damaged_runs
        self._exact = self._lineage.find(self._base) if run.base else None
        self.is_exact = self._exact is not None
        self.commit = self._exact or next(iter(self._earlier), None)
        if not history.runs:
            self._no_base = Trunk().no_base
        elif not run.base:
            self._no_base = "the run names no base, so trunk's failures excuse nothing"
        elif history.damaged_runs:
            self._no_base = f"the base {short(run.base)} has no readable run, and the history is damaged"
        else:
            self._no_base = f"neither the base {short(run.base)} nor an earlier trunk run has this config"

    @cached_property
    def _earlier(self) -> list[str]:
        return self._lineage.earlier() if self._may_stand_in else []

    @cached_property
    def _later(self) -> list[str]:
        return self._lineage.later(self._earlier)

    @cached_property
    def roster(self) -> Roster | None:
        """The base's tests. What it did not report is made up from the runs around it."""
        if not self.commit:
            return None
        timeline = self._timeline
        own = timeline.roster(self.commit)
        if not timeline.is_complete(self.commit) and (before := self._first_complete(self._earlier)):
            own = replace(own, ran=own.ran | (before.ran - own.skipped), sources=before.sources | own.sources)
        if not self.is_exact and (after := self._first_complete(self._later)):
            own = replace(own, ran=own.ran & after.ran, skipped=own.skipped & after.skipped)
        return own if own.ran or own.skipped else None

    def _first_complete(self, commits: Iterable[str]) -> Roster | None:
        for commit in islice(commits, NEARBY_RUNS):
            if self._timeline.is_complete(commit) and self._timeline.lists_tests(commit):
                return self._timeline.roster(commit)
        return None

    def _nearest(self, commits: Iterable[str], test: str) -> Sighting | None:
        """On the first of the commits that ran the test, or that would have if it had been there."""
        for commit in islice(commits, NEARBY_RUNS):
            seen = self._timeline.on_commit(commit, test)
            if seen.state is not State.ABSENT or self._timeline.is_complete(commit):
                return seen
        return None

    def troubled(self, tests: Iterable[str]) -> list[str]:
        """Those that ever failed a try on trunk."""
        return [test for test in tests if test in self._timeline.troubled]

    def evidence(self, tests: Collection[str], counted: Collection[str]) -> dict[str, Trunk]:
        """What trunk knows of each test. Runs are counted for its flaky ones, and for ``counted``."""
        records = {}
        for test in tests:
            flakes, failures = self._timeline.flakes_and_failures(test)
            records[test] = Trunk(no_base=self._no_base, flakes=flakes, failures=failures if flakes else ())
        runs = self._timeline.count_runs([test for test in tests if records[test].flakes or test in counted])
        return {test: self._with_base(test, trunk, runs.get(test)) for test, trunk in records.items()}

    def _with_base(self, test: str, trunk: Trunk, runs: int | None) -> Trunk:
        trunk = replace(trunk, runs=runs or 0, troubled_tests=len(self._timeline.troubled))
        if not self.commit:
            return trunk
        base = self._nearest([self._exact], test) if self._exact else None
        base = base or self._nearest(self._earlier, test) or Sighting(self.commit, State.ABSENT)
        if base.commit != self._exact:
            trunk = replace(trunk, stand_in_for=self._base, after=self._nearest(self._later, test))
        return replace(
            trunk,
            base=base,
            breakage=self._timeline.breakage(base.commit, test) if base.state is State.FAILED else (),
            lacks=test != JOB and runs == 0 and self._timeline.is_complete(base.commit),
        )

    def unseen(self, tests: Collection[str]) -> list[str]:
        """Those of the tests that the base lacks, as every other trunk run does."""
        if not self.commit or not self.roster or not self._timeline.is_complete(self.commit):
            return []
        runs = self._timeline.count_runs([test for test in tests if test not in self.roster.ran])
        return [test for test, times in runs.items() if not times]

    def past(self, test: str) -> tuple[Past, ...]:
        recent = islice(self._timeline.backwards(test), PAST_RUNS)
        return tuple(Past(seen.commit, seen.state.value) for seen in recent)[::-1]
