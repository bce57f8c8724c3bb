"""Tells flakes from victims: a test that passed on retry is run again after all that came before it.

The steps before a test are the files that its process imported, and then the tests that it ran.
"""

from collections import defaultdict
from collections.abc import Sequence

from qtest.runner.experiments.bisection import Bisection, Erratic, Steps
from qtest.runner.experiments.replayer import Replayer
from qtest.runner.session.budget import Budget
from qtest.runner.session.job import RunningJob
from qtest.triage.formats import events
from qtest.triage.model.ids import file_of

MAX_NAMED = 200
"""Of a search that was cut short, only the nearest candidates are kept."""


class Inconclusive(Exception):
    """The budget ran out, or the replay never reached the test."""


class Replays:
    def __init__(self, job: RunningJob, replayer: Replayer, budget: Budget) -> None:
        self._job = job
        self._ledger = job.ledger
        self._replayer = replayer
        self._budget = budget
        self._imported = set(job.imported)

    def run(self) -> None:
        """What this leaves unsettled stays in ``Results.unreplayed``, and is never a confirmed flake."""
        by_process = defaultdict(list)
        for test, process in self._ledger.failed_in.items():
            if test in self._ledger.results.unreplayed:
                by_process[process].append(test)
        # Replays come before any bisection: they decide verdicts, and it only sharpens them.
        for victims in [self._failing_again(tests) for tests in by_process.values()]:
            while victims:
                victims = self._search(victims[0], victims[1:])

    def _failing_again(self, tests: Sequence[str]) -> list[str]:
        """One replay serves all the tests of a process, unless it dies on the way."""
        failed = self._replay(self._steps_before(tests[-1]), tests[-1:], watched=tests)
        for test in tests[:-1]:
            if test not in failed:
                failed |= self._replay(self._steps_before(test), [test])
        for test in tests:
            if failed.get(test) is False:
                self._settle(test, ())
        return [test for test in tests if failed.get(test)]

    def _search(self, victim: str, others: list[str]) -> list[str]:
        """Settles the victim and those of the others that share its polluters. Returns the rest."""
        bisection = Bisection(
            self._steps_before(victim),
            lambda steps: self._fails_after(steps, victim),
            passed_alone=self._ran_alone(victim),
        )
        try:
            polluters = bisection.search(self._ledger.results.leaks)
        except Erratic:
            self._settle(victim, ())
            return others
        except Inconclusive:
            if bisection.smallest:
                self._settle(victim, bisection.smallest[-MAX_NAMED:])
            return others
        if not polluters:
            return others
        failed = self._replay(polluters, others[::-1]) if others else {}
        for test in (victim, *filter(failed.get, others)):
            self._settle(test, polluters)
        return [test for test in others if not failed.get(test)]

    def _steps_before(self, test: str) -> Steps:
        files = [file for file in self._job.imported if file != file_of(test)]
        return (*files, *self._job.ran_before(test))

    def _ran_alone(self, test: str) -> bool:
        """Whether the retry that passed had its process to itself."""
        passed_in = self._ledger.passed_in[test]
        return self._job.sessions.processes[passed_in].ran == [test]

    def _fails_after(self, steps: Steps, test: str) -> bool:
        failed = self._replay(steps, [test])
        if test not in failed:
            raise Inconclusive
        return failed[test]

    def _replay(self, steps: Steps, tests: Sequence[str], watched: Sequence[str] = ()) -> dict[str, bool]:
        """Whether each of ``tests`` and ``watched`` failed, unless it was skipped or not reached."""
        imports = [step for step in steps if step in self._imported]
        earlier = [step for step in steps if step not in self._imported]
        worker = self._job.process_of(tests[0]).worker or None
        replay = self._replayer.run_tests((*earlier, *tests), worker, self._budget, imports)
        outcomes = {test: replay.failed(test) for test in (*tests, *watched)}
        return {test: failed for test, failed in outcomes.items() if failed is not None}

    def _settle(self, test: str, polluters: Steps) -> None:
        self._job.journal.record(events.Replayed(test, polluters))
