"""Tries failed tests again in fresh processes, for as long as the budget lasts."""

from collections import Counter
from collections.abc import Sequence

from qtest.protocol.instructions import Selection
from qtest.runner.session.budget import Budget
from qtest.runner.session.ending import Ending
from qtest.runner.session.job import RunningJob
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import still_fails

MAX_ALONE = 8
"""With up to this many failures, the last retry of each gets a process to itself."""


class Retries:
    def __init__(self, job: RunningJob, budget: Budget, futile_tries: int) -> None:
        self._job = job
        self._tries = job.results.tries
        self._budget = budget
        self._futile_tries = futile_tries
        self.endings: list[Ending] = []

    def candidates(self) -> list[str]:
        """A fatal fixture has had its second chance, and a test that is skipped alone needs its lead-in."""
        last = {test: self._tries[test][-1] for test in self._job.failing}
        is_fatal = self._job.sessions.fixtures.is_fatal
        return [test for test, each in last.items() if each.errors and not is_fatal(each.errors[-1])]

    def run_round(self, tests: Sequence[str], *, is_last: bool) -> None:
        order = {test: position for position, test in enumerate(tests)}
        queue = self._rarest_first(tests)
        alone = is_last and len(queue) <= MAX_ALONE
        while queue and self._futile_tries > 0 and self._budget.affords():
            size = 1 if alone else self._futile_tries
            batch, queue = queue[:size], queue[size:]
            # In reverse, so that no test runs after one that may have caused its failure.
            self._retry(sorted(batch, key=order.__getitem__, reverse=True))

    def _rarest_first(self, tests: Sequence[str]) -> list[str]:
        """Amid a mass failure, the test that failed in a way of its own is the likely flake."""
        kinds = {test: self._tries[test][-1].errors[0].message[:40] for test in tests}
        counts = Counter(kinds.values())
        return sorted(tests, key=lambda test: counts[kinds[test]])

    def _retry(self, batch: Sequence[str]) -> None:
        for worker, tests in self._job.by_worker(batch).items():
            affordable = [test for test in tests if self._budget.affords(self._tries[test][-1].duration)]
            self._run_all(affordable, worker)
        failed_again = sum(still_fails(self._tries[test]) for test in batch)
        # Where most retries pass, they are worth their cost.
        self._futile_tries += len(batch) if 2 * failed_again < len(batch) else -failed_again

    def _run_all(self, tests: list[str], worker: str | None) -> None:
        while tests and self._budget.affords():
            selection = Selection(tests=tuple(tests), files=tuple(set(map(file_of, tests))), worker=worker)
            ending = self._job.run(selection, self._budget.deadline)
            self.endings.append(ending)
            tests = [test for test in tests if test not in ending.reported] if ending.reported else []
