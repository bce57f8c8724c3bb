"""Tries failed tests again in fresh processes, for as long as the budget lasts."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from qtest.protocol.instructions import Selection
from qtest.runner.budget import Budget
from qtest.runner.first_pass import FirstPass
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import still_fails

MAX_ALONE = 8
"""With up to this many failures, the last retry of each gets a process to itself."""


def worker_of(first: FirstPass, test: str) -> str:
    """A failure is repeated on the kind of worker that had it: a pass elsewhere would prove nothing."""
    return first.sessions.processes[first.journal.ledger.failed_in[test]].worker


class Retries:
    def __init__(self, first: FirstPass, budget: Budget, futile_tries: int) -> None:
        self._first = first
        self._ledger = first.journal.ledger
        self._budget = budget
        self._futile_tries = futile_tries
        self._order = {test: position for position, test in enumerate(self._ledger.failed_in)}

    def run(self, retries: int) -> None:
        for remaining in reversed(range(retries)):
            queue = self._rarest_first([test for test in self._order if self._fails(test)])
            alone = remaining == 0 and len(queue) <= MAX_ALONE
            while queue and self._futile_tries > 0 and self._budget.affords():
                size = 1 if alone else self._futile_tries
                batch, queue = queue[:size], queue[size:]
                self._retry(batch)

    def _fails(self, test: str) -> bool:
        return still_fails(self._ledger.results.tries[test])

    def _rarest_first(self, tests: Sequence[str]) -> list[str]:
        """Amid a mass failure, the test that failed in a way of its own is the likely flake."""
        tries = self._ledger.results.tries
        kinds = {test: tries[test][0].errors[0].message[:40] for test in tests}
        counts = Counter(kinds.values())
        return sorted(tests, key=lambda test: counts[kinds[test]])

    def _retry(self, batch: Sequence[str]) -> None:
        tries = self._ledger.results.tries
        # In reverse, so that no test runs after one that may have caused its failure.
        ordered = sorted(batch, key=lambda test: (worker_of(self._first, test), -self._order[test]))
        for worker, tests in groupby(ordered, lambda test: worker_of(self._first, test)):
            self._run_all([test for test in tests if self._budget.affords(tries[test][-1].duration)], worker)
        failed_again = sum(map(self._fails, batch))
        # Where most retries pass, they are worth their cost.
        self._futile_tries += len(batch) if 2 * failed_again < len(batch) else -failed_again

    def _run_all(self, tests: list[str], worker: str) -> None:
        first = self._first
        while tests and self._budget.affords():
            selection = Selection(tuple(tests), tuple(set(map(file_of, tests))), first.broken, worker or None)
            reported = first.sessions.run(selection, first.journal, self._budget.deadline).reported
            tests = [test for test in tests if test not in reported] if reported else []
