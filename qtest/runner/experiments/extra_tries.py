"""Runs tests that have passed some more times, to show whether the change made them flaky."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from qtest.runner.experiments.advice import Advice
from qtest.runner.experiments.replayer import Replay, Replayer
from qtest.runner.session.budget import Limits
from qtest.runner.session.job import RunningJob
from qtest.triage.wording import listing


class ExtraTries:
    """Each round is a fresh process with only these tests.

    A failure there counts once the test has also passed there. One that never does may just need the
    tests before it, or a checkout in which it has not yet run.
    """

    def __init__(
        self, job: RunningJob, replayer: Replayer, limits: Limits, left: Callable[[], list[str]]
    ) -> None:
        self._job = job
        self._replayer = replayer
        self._limits = limits
        self._left = left
        self._budget = limits.for_extra_tries(job)
        self._can_pass = set(job.ledger.passed_in)
        self._provisional: dict[str, list[Replay]] = defaultdict(list)
        self._given_up: set[str] = set()

    def run(self, advice: Advice) -> Iterator[str]:
        """Yields what the user should know."""
        job = self._job
        while owed := self._owed(advice):
            if not self._budget.affords():
                yield f"{len(owed):,} could not get all their extra tries; --extra-budget raises the time."
                return
            flakes = {test: tries for test, tries in owed.items() if test in job.ledger.failed_in}
            due, kind = (flakes, "that flaked") if flakes else (owed, "that the base lacks")
            yield f"Giving the {len(due):,} {kind} up to {max(due.values())} more tries."
            self._run_rounds(due)
            yield from self._settle_provisional()

    def _owed(self, advice: Advice) -> dict[str, int]:
        """In the order of the first pass."""
        asked = advice.extra_tries(self._job.results)
        return {
            test: asked[test] for test in self._job.tests if asked.get(test) and test not in self._given_up
        }

    def _run_rounds(self, owed: Mapping[str, int]) -> None:
        failed_in = self._job.ledger.failed_in
        flakes = set(failed_in)
        for done in range(max(owed.values())):
            due = [test for test, tries in owed.items() if tries > done and test not in self._given_up]
            # One failure says all about a test that had none.
            due = [test for test in due if test in flakes or test not in failed_in]
            for worker, tests in self._job.by_worker(due).items():
                self._try_each(tests, worker)

    def _try_each(self, tests: list[str], worker: str | None) -> None:
        while tests and self._budget.affords():
            replay = self._replayer.run_tests(tests, worker, self._budget)
            for test in replay.tries:
                self._take(replay, test)
            tests = [test for test in tests if test not in replay.tries]
            if not replay.tries and self._budget.affords():
                self._given_up.update(tests)
                return

    def _take(self, replay: Replay, test: str) -> None:
        failed = replay.failed(test)
        if failed is None:
            self._given_up.add(test)
            return
        self._provisional[test].append(replay)
        if not failed:
            self._can_pass.add(test)
        if test in self._can_pass:
            self._adopt(test)

    def _adopt(self, test: str) -> None:
        for replay in self._provisional.pop(test):
            self._replayer.adopt(replay, test, extra=True)

    def _settle_provisional(self) -> Iterator[str]:
        job, budget = self._job, self._limits.for_replays(self._job)
        self._given_up.update(self._provisional)
        controls: dict[str, Replay] = {}
        for test in reversed(list(self._provisional)):
            process = job.process_of(test)
            if process.name not in controls:
                steps, worker = (*job.ran_before(test), test), process.worker or None
                controls[process.name] = self._replayer.run_tests(steps, worker, budget, job.imported)
            failed = controls[process.name].failed(test)
            if failed is False:
                yield f"{test} passes only after other tests, so it got no extra tries."
            elif failed and (left := self._left()):
                yield f"{test} cannot run twice in one checkout, where the run left {listing(left)}."
            else:
                self._adopt(test)
        self._provisional.clear()
