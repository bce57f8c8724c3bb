"""Chooses the trunk commit that a run is compared with, and gathers the evidence from there."""

from collections.abc import Collection
from itertools import islice

from qtest.triage.history.history import History, time_of
from qtest.triage.history.summary import JOB
from qtest.triage.history.timeline import Roster
from qtest.triage.incidents.evidence import Trunk
from qtest.triage.model.report import Past
from qtest.triage.model.run import Run, same_commit
from qtest.triage.wording import short

PAST_RUNS = 20


class Baseline:
    """Trunk as one config of one run sees it. ``commit`` is ``None`` if nothing can serve as the base."""

    def __init__(self, history: History, config: str, run: Run) -> None:
        self._timeline = history.timeline(config, without=run)
        self._base = run.base or ""
        self.commit = self._find(run.base) if run.base else None
        self.is_exact = self.commit is not None
        if not history.runs:
            self.no_base = Trunk().no_base
        elif not run.base:
            self.no_base = "the run names no base, so trunk's failures excuse nothing"
        elif history.damaged_runs:
            # The damaged file may be the very run that shows an earlier breakage as fixed.
            self.no_base = f"the base {short(run.base)} has no readable run, and the history is damaged"
        else:
            self.commit = self.commit or self._nearest_earlier(history, run, run.base)
            self.no_base = f"neither the base {short(run.base)} nor an earlier trunk run has this config"

    def _find(self, commit: str) -> str | None:
        return next((run.commit for run in self._timeline.runs if same_commit(run.commit, commit)), None)

    def _nearest_earlier(self, history: History, run: Run, base: str) -> str | None:
        if run.ancestors:
            return next(filter(None, map(self._find, run.ancestors)), None)
        # Without ancestry, time decides. Runs of the base in other configs, or of its children, bound it.
        bounds = [run.time] if run.time and all(other.time for other in history.runs) else []
        children = set()
        for other in history.runs:
            if same_commit(other.commit, base) or (other.base and same_commit(other.base, base)):
                bounds.append(time_of(other))
                children.add(other.commit)
        # A commit's first run places it: an old commit may be run again at any time.
        first_runs = {other.commit: other for other in reversed(self._timeline.runs)}
        for other in sorted(first_runs.values(), key=time_of, reverse=True):
            if other.commit not in {run.commit, *children} and all(time_of(other) <= each for each in bounds):
                return other.commit
        return None

    def roster(self) -> Roster | None:
        return self._timeline.roster(self.commit) if self.commit else None

    def evidence(self, tests: Collection[str | None]) -> dict[str | None, Trunk]:
        """What trunk knows of each test. ``None`` asks about the jobs' own failures."""
        flakes = {test or JOB: self._timeline.flakes(test or JOB) for test in tests}
        runs = self._timeline.count_runs([test for test, seen in flakes.items() if seen])
        return {
            test: Trunk(
                base=self._timeline.on_commit(self.commit, test or JOB) if self.commit else None,
                stand_in_for="" if self.is_exact else self._base,
                no_base=self.no_base,
                flakes=flakes[test or JOB],
                runs=runs.get(test or JOB, 0),
            )
            for test in tests
        }

    def past(self, test: str | None) -> tuple[Past, ...]:
        recent = islice(self._timeline.backwards(test or JOB), PAST_RUNS)
        return tuple(Past(seen.commit, seen.state.value) for seen in recent)[::-1]
