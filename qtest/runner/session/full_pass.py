"""Gives every selected test one try, in as many sessions as that takes."""

from time import monotonic

from msgspec.structs import replace

from qtest.protocol.instructions import Selection
from qtest.runner.session.ending import Ending
from qtest.runner.session.gates import objections
from qtest.runner.session.job import RunningJob
from qtest.runner.session.monitor import USAGE_ERROR
from qtest.triage.errors import InputError
from qtest.triage.formats import events


class NotARun(Exception):
    """An option such as ``--pdb`` asks for plain pytest."""


class Refused(InputError):
    """pytest would not accept its arguments."""


class FullPass:
    def __init__(self, job: RunningJob, selection: Selection) -> None:
        self._job = job
        self._selection = selection
        self.endings: list[Ending] = []
        self.reported: set[str] = set()
        self.stopped = False
        """pytest was asked to stop early."""

    def run(self) -> None:
        """After a session that achieved nothing, each kind of worker in turn is tried alone."""
        job, selection, start = self._job, self._selection, monotonic()
        fallbacks: list[str] | None = None
        while True:
            ending = job.run(selection)
            progressed, remaining = self._take_in(ending), self._remaining()
            if remaining == () or job.sessions.interrupt.signal or self._must_stop(ending):
                break
            if progressed:
                job.fail(objections(ending) if ending.reported else ())
            else:
                fallbacks = list(dict.fromkeys(self._workers)) if fallbacks is None else fallbacks
                if not fallbacks or ending.status == USAGE_ERROR:
                    break
                selection = replace(selection, worker=fallbacks.pop(0))
            if remaining is not None:
                selection = replace(selection, tests=remaining, census=False)
        if ending.status == USAGE_ERROR and not (job.results or ending.disrupted):
            raise Refused(f"pytest refused to run:\n{ending.last_words}")
        job.fail(objections(ending))
        if ending.status is None and not job.sessions.interrupt.signal:
            self._report_coverage()
        job.seconds = job.seconds or monotonic() - start

    def _report_coverage(self) -> None:
        """The last session died before it could, so one without tests does."""
        job = self._job
        if self.reported and job.configured and job.configured.measures_coverage:
            self.endings.append(job.run(Selection(tests=(), files=())))

    @property
    def _workers(self) -> tuple[str, ...]:
        return self._job.configured.workers if self._job.configured else ()

    def _take_in(self, ending: Ending) -> bool:
        """Whether the next session can get further than this one."""
        if ending.declined:
            raise NotARun(ending.declined)
        self.endings.append(ending)
        self.reported |= ending.reported
        sessions, collected = self._job.sessions, self._job.ledger.collected
        if collected and self._selection.census:
            sessions.positions = dict(zip(collected.tests, collected.positions, strict=False))
        # An argument that names a test in a file that cannot be imported makes pytest refuse them all.
        refused = ending.imported if ending.status == USAGE_ERROR else ()
        unimportable = [node for node in refused if node in self._job.results]
        known = sessions.broken
        sessions.broken = tuple(dict.fromkeys((*known, *ending.broken, *unimportable)))
        return bool(ending.reported) or sessions.broken != known

    def _remaining(self) -> tuple[str, ...] | None:
        """The tests without a try. ``None`` asks for a new collection, as long as nothing has run."""
        collected = self._job.ledger.collected
        if collected is None:
            return None
        if self._selection.collect_only or not collected.tests:
            return ()
        # Workers that collect different ids run nothing. Those of one worker then stand for the job.
        return tuple(test for test in collected.tests if test not in self.reported) if self.reported else None

    def _must_stop(self, ending: Ending) -> bool:
        reason, configured = ending.stop_reason, self._job.configured
        failures = sum(each.failures for each in self.endings)
        if configured and 0 < configured.maxfail <= failures:
            reason = f"stopping after {failures} failures"
        if reason:
            self.stopped = True
            self._job.journal.record(events.Gap(f"pytest was asked to stop early: {reason}"))
        return self.stopped
