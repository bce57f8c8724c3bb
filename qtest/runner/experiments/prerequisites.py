"""Runs the tests that were skipped only because a test before them flaked, or ran in another process."""

import re
from collections.abc import Iterator, Sequence

from qtest.protocol.instructions import Selection
from qtest.runner.experiments.replayer import Replay, Replayer
from qtest.runner.session.budget import Budget
from qtest.runner.session.job import RunningJob
from qtest.triage.formats import events
from qtest.triage.model.ids import bare_name, file_of
from qtest.triage.model.results import UNRUN, Outcome, Try

ATTEMPTS = 3
"""A prerequisite may flake again."""
_DEPENDS = re.compile(r" depends on (\S+)")


class Prerequisites:
    """Such a test runs again after the tests of its file, whose results there do not count.

    Those are only tests that the user's arguments select, so nothing runs that was ruled out.
    """

    def __init__(self, job: RunningJob, replayer: Replayer) -> None:
        self._job = job
        self._replayer = replayer
        self._seen: set[tuple[str, int, frozenset[str]]] = set()
        """Each test that has had this chance: after how many tries, and after which flakes."""

    def waiting(self) -> dict[str, frozenset[str]]:
        """Per test that may be waiting, and has not had its chance: the flakes that it may be waiting for."""
        return {
            test: flakes for test, flakes in self._suspects() if self._chance(test, flakes) not in self._seen
        }

    def _chance(self, test: str, flakes: frozenset[str]) -> tuple[str, int, frozenset[str]]:
        return test, len(self._job.results.tries[test]), flakes

    def _suspects(self) -> Iterator[tuple[str, frozenset[str]]]:
        job = self._job
        flaky = {test: bare_name(test) for test in job.flaky}
        later_in_file: dict[str, set[str]] = {}
        for flake in flaky:
            for test in job.process_of(flake).ran[len(job.ran_before(flake)) + 1 :]:
                if file_of(test) == file_of(flake):
                    later_in_file.setdefault(test, set()).add(flake)
        processes = sum(bool(each.ran) for each in job.sessions.processes.values())
        is_divided = job.results.shard or job.results.scope or job.results.deselected or processes > 1
        for test, tries in job.results.tries.items():
            last = tries[-1]
            if last.outcome not in UNRUN or "::" not in test:
                continue
            named = {flake for flake, name in flaky.items() if name in last.reason and flake != test}
            flakes = named | later_in_file.get(test, set())
            if flakes or (_says_it_depends(test, last) and (is_divided or flaky)):
                yield test, frozenset(flakes)

    def run(self, waiting: dict[str, frozenset[str]], budget: Budget) -> None:
        self._seen.update(self._chance(test, flakes) for test, flakes in waiting.items())
        for worker, tests in self._job.by_worker(waiting).items():
            flakes = {flake for test in tests for flake in waiting[test]}
            for test in self._run(tests, flakes, worker, budget):
                self._hold_back(test, waiting[test])

    def _run(self, tests: list[str], flakes: set[str], worker: str | None, budget: Budget) -> list[str]:
        """Returns those that have neither run nor been shown to be skipped for good."""
        job = self._job
        deadly = tuple(test for test in job.failing if _is_deadly(job.results.tries[test][-1]))
        lead_in = tuple({*map(file_of, (*tests, *flakes)), *self._files_named_by(tests)})
        always_failed: set[str] | None = None
        for _ in range(ATTEMPTS):
            selection = Selection(tests=tuple(tests), lead_in=lead_in, without=deadly, worker=worker)
            replay = self._replayer.run(selection, budget)
            tests = self._adopt_those_that_ran(replay, tests)
            failed = set(filter(replay.failed, replay.tries)).difference(job.failing)
            if not failed:
                return [test for test in tests if test not in replay.tries]
            if not tests:
                return []
            always_failed = failed if always_failed is None else always_failed & failed
        # A prerequisite of another shard that fails every time is broken, and that shard reports it.
        is_explained = failed == always_failed and not any(test in job.results for test in failed)
        return [test for test in tests if not (is_explained and test in replay.tries)]

    def _adopt_those_that_ran(self, replay: Replay, tests: Sequence[str]) -> list[str]:
        ran = {test for test in tests if replay.failed(test) is not None}
        for test in filter(ran.__contains__, tests):
            self._replayer.adopt(replay, test)
        return [test for test in tests if test not in ran]

    def _files_named_by(self, tests: Sequence[str]) -> Iterator[str]:
        for test in tests:
            if found := _DEPENDS.search(self._job.results.tries[test][-1].reason):
                yield file_of(found[1].rstrip(","))

    def _hold_back(self, test: str, flakes: frozenset[str]) -> None:
        job = self._job
        last = job.results.tries[test][-1]
        if test in job.ledger.failed_in:
            return  # Its failure stands.
        if _says_it_depends(test, last) or any(bare_name(flake) in last.reason for flake in flakes):
            reason = f"it was skipped ({last.reason}), and could not be run after its prerequisite"
            job.journal.record(events.HeldBack(test, reason))
            return
        for flake in flakes:
            reason = f"{test} was skipped after it had failed, and could not be run after a pass"
            job.journal.record(events.Doubted(flake, reason))


def _says_it_depends(test: str, attempt: Try) -> bool:
    """As pytest-dependency and pytest-depends do."""
    return " depends on " in attempt.reason and bare_name(test) in attempt.reason.partition(" depends on ")[0]


def _is_deadly(attempt: Try) -> bool:
    return attempt.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT)
