"""The sessions whose results are the job's, and what later steps need to know about them."""

from collections.abc import Iterable
from functools import cached_property

from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Journal
from qtest.runner.session.ending import Ending, Process
from qtest.runner.session.sessions import NO_DEADLINE, Sessions
from qtest.triage.formats import events
from qtest.triage.model.results import Error, still_fails


class RunningJob:
    def __init__(self, sessions: Sessions, journal: Journal) -> None:
        self.sessions = sessions
        self.journal = journal
        self.ledger = journal.ledger
        self.results = journal.ledger.results
        self.configured: events.Configured | None = None
        self.covered: events.Covered | None = None
        """The last word on coverage, which each session adds to."""
        self.imported: list[str] = []
        self.startup = 0.0
        self.seconds = 0.0
        """That the first pass took."""

    def run(self, selection: Selection, deadline: float = NO_DEADLINE) -> Ending:
        ending = self.sessions.run(selection, self.journal, deadline)
        self.configured = self.configured or ending.configured
        self.covered = ending.covered or self.covered
        self.imported = list(dict.fromkeys((*self.imported, *ending.imported)))
        self.startup = self.startup or ending.startup
        self.fail(ending.faults)
        return ending

    def fail(self, errors: Iterable[Error]) -> None:
        """Record failures that belong to no test, each once."""
        for error in errors:
            if all(
                (error.message, error.where) != (each.message, each.where) for each in self.results.errors
            ):
                self.journal.record(events.Faulted(error))

    @property
    def tests(self) -> tuple[str, ...]:
        """Those that it owes, in the order of the first pass."""
        return self.ledger.collected.tests if self.ledger.collected else ()

    @property
    def failing(self) -> list[str]:
        return [test for test in self.ledger.failed_in if still_fails(self.results.tries[test])]

    @property
    def flaky(self) -> list[str]:
        return [test for test in self.ledger.failed_in if not still_fails(self.results.tries[test])]

    def process_of(self, test: str) -> Process:
        """Where the test first failed, or else first ran. It is repeated on the same kind of worker."""
        if test in self.ledger.failed_in:
            return self.sessions.processes[self.ledger.failed_in[test]]
        return self._first_ran_in[test]

    @cached_property
    def _first_ran_in(self) -> dict[str, Process]:
        """Asked for only after the first pass."""
        processes = reversed(self.sessions.processes.values())
        return {test: process for process in processes for test in process.ran}

    def by_worker(self, tests: Iterable[str]) -> dict[str | None, list[str]]:
        """A pass on another kind of worker would prove nothing."""
        groups: dict[str | None, list[str]] = {}
        for test in tests:
            groups.setdefault(self.process_of(test).worker or None, []).append(test)
        return groups

    def ran_before(self, test: str) -> tuple[str, ...]:
        ran = self.process_of(test).ran
        return tuple(ran[: ran.index(test)])
