"""Runs sessions whose results are not tries. They go to a journal of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Journal
from qtest.runner.session.budget import Budget
from qtest.runner.session.ending import Ending
from qtest.runner.session.job import RunningJob
from qtest.triage.formats import events
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import Outcome, Try, still_fails
from qtest.triage.readers.journal.ledger import Ledger


@dataclass(frozen=True)
class Replay:
    """Empty if the budget did not allow it."""

    ending: Ending = field(default_factory=lambda: Ending({}))
    tries: dict[str, list[Try]] = field(default_factory=dict)
    process: str = ""

    def failed(self, test: str) -> bool | None:
        """``None`` if the test was skipped or not reached."""
        tries = self.tries.get(test, [])
        if any(each.outcome.failing or each.outcome is Outcome.PASSED for each in tries):
            return still_fails(tries)
        return None


class Replayer:
    def __init__(self, job: RunningJob, path: Path) -> None:
        self._job = job
        self._path = path
        self._journal: Journal | None = None

    def run(self, selection: Selection, budget: Budget) -> Replay:
        if not budget.affords():
            return Replay()
        if self._journal is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = Journal(self._path)
        ledger = self._journal.ledger = Ledger()
        ending = self._job.sessions.run(replace(selection, is_replay=True), self._journal, budget.deadline)
        process = next((each.name for each in ending.processes.values() if each.ran), "")
        return Replay(ending, {test: ledger.results.tries_of(test) for test in ending.reported}, process)

    def run_tests(
        self, tests: Sequence[str], worker: str | None, budget: Budget, imports: Sequence[str] = ()
    ) -> Replay:
        """In one process, which is not replaced if it dies."""
        files = tuple({*imports, *map(file_of, tests)})
        return self.run(Selection(tests=tuple(tests), files=files, worker=worker), budget)

    def adopt(self, replay: Replay, test: str, *, extra: bool = False) -> None:
        """Make the test's tries in that replay the job's own."""
        for attempt in replay.tries[test]:
            self._job.journal.record(events.Tried(replay.process, test, replace(attempt, extra=extra)))

    def close(self) -> None:
        if self._journal:
            self._journal.record(events.Closed())
