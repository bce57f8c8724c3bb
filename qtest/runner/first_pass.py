"""Gives every selected test its first try, in as many sessions as that takes."""

from dataclasses import dataclass, field
from time import monotonic

from msgspec.structs import replace

from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Journal
from qtest.runner.monitor import USAGE_ERROR, Ending
from qtest.runner.sessions import Sessions
from qtest.triage.formats import events
from qtest.triage.model.results import Error

_PASSED, _FAILED, _INTERRUPTED, _NO_TESTS = 0, 1, 2, 5
"""pytest's exit statuses."""


@dataclass
class FirstPass:
    """Runs the pass, and then holds what retries and replays need to know about it."""

    sessions: Sessions
    journal: Journal
    configured: events.Configured | None = None
    imported: list[str] = field(default_factory=list)
    broken: tuple[str, ...] = ()
    startup: float = 0.0
    seconds: float = 0.0
    refusal: str = ""
    """pytest's message, if it would not accept the arguments."""
    _failures: int = 0

    def run(self, selection: Selection) -> None:
        """After a session that achieved nothing, each kind of worker in turn is tried alone."""
        start = monotonic()
        fallbacks: list[str] | None = None
        while True:
            ending = self.sessions.run(selection, self.journal)
            progressed = self._take_in(ending)
            remaining = self._remaining(ending, selection)
            if remaining == () or self.sessions.interrupt.signal or self._must_stop(ending):
                break
            if not progressed:
                fallbacks = list(dict.fromkeys(self._workers)) if fallbacks is None else fallbacks
                if not fallbacks or ending.status == USAGE_ERROR:
                    break
                selection = replace(selection, worker=fallbacks.pop(0))
            selection = replace(selection, tests=remaining, broken=self.broken)
        self._explain_status(ending)
        self.seconds = monotonic() - start

    @property
    def _workers(self) -> tuple[str, ...]:
        return self.configured.workers if self.configured else ()

    def _take_in(self, ending: Ending) -> bool:
        """Whether the next session can get further than this one."""
        results = self.journal.ledger.results
        self.configured = self.configured or ending.configured
        self.imported = list(dict.fromkeys((*self.imported, *ending.imported)))
        self.startup = self.startup or ending.startup
        self._failures += ending.failures
        for error in dict.fromkeys(ending.faults):
            if error not in results.errors:
                self.journal.record(events.Faulted(error))
        # An argument that names a test in a file that cannot be imported makes pytest refuse them all.
        unimportable = [node for node in ending.imported if node in results and ending.status == USAGE_ERROR]
        known, self.broken = self.broken, tuple(dict.fromkeys((*self.broken, *ending.broken, *unimportable)))
        return bool(ending.reported) or self.broken != known

    def _remaining(self, ending: Ending, selection: Selection) -> tuple[str, ...] | None:
        """The tests without a try. ``None`` asks for a new collection, as long as nothing has run."""
        ledger = self.journal.ledger
        if ledger.collected is None:
            return None
        if selection.collect_only:
            return ()
        remaining = tuple(test for test in ledger.collected.tests if test not in ledger.results)
        # Workers that collect different ids run nothing. Those of one worker then stand for the job.
        return None if remaining and len(remaining) == len(ledger.collected.tests) else remaining

    def _must_stop(self, ending: Ending) -> bool:
        reason = ending.stop_reason
        if self.configured and 0 < self.configured.maxfail <= self._failures:
            reason = f"stopping after {self._failures} failures"
        if reason:
            self.journal.record(events.Gap(f"pytest was asked to stop early: {reason}"))
        return bool(reason)

    def _explain_status(self, ending: Ending) -> None:
        """pytest may fail for a reason that no test shows, such as too little coverage."""
        status, results = ending.status, self.journal.ledger.results
        explained = (_PASSED, _NO_TESTS, *((_FAILED, _INTERRUPTED) if ending.failures else ()))
        if ending.disrupted or status in explained:
            return
        words = self.sessions.last_words()
        if status == USAGE_ERROR and not results:
            self.refusal = f"pytest refused to run:\n{words}"
        self.journal.record(events.Faulted(Error(f"pytest exited with status {status}", words)))
