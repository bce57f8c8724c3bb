"""What the readers have found: failed tries, passes on retry, and the lines that report them."""

from collections.abc import Iterable
from sys import maxsize

from msgspec import Struct

from qtest.triage.logs.excerpts import finding_at
from qtest.triage.logs.failed_tests.ranges import Ranges
from qtest.triage.logs.lines import Line
from qtest.triage.model.findings import Cause, Finding
from qtest.triage.model.results import Error, Outcome, Results, Try
from qtest.triage.text import clean, clean_id

MAX_FAILURES = 25_000
MAX_DETAILED = 1_000
"""Later failures keep their message but no traceback, which bounds memory."""
MAX_MESSAGE = 600
MAX_DETAIL = 4_000

_MAX_GAPS = 20


class _Retry(Struct):
    """The lines between which a pass is a retry's.

    Elsewhere it shows nothing: one log may run a test in several environments, as tox does.
    """

    start: int
    end: int = maxsize
    passed: bool = False


class Ledger:
    """Shared by the readers of all frameworks.

    ``claimed`` holds the lines that are about failed tests, and ``stopped`` why a framework left tests unrun.
    ``counted`` adds up the failures in the totals of all sessions.
    """

    def __init__(self) -> None:
        self.claimed = Ranges()
        self.stopped = ""
        self.failed_sessions = 0
        self.counted = 0
        self._failed: dict[str, list[Try]] = {}
        self._retries: dict[str, _Retry] = {}
        self._running: list[_Retry] = []
        self._watched: set[str] = set()
        self._latest: list[str] = []
        self._gaps: list[str] = []
        self._errors = 0
        self._tries = 0
        self._headlines: set[str] = set()
        self._lines: dict[str, Line] = {}
        self._kept = 0

    def error(self, message: str, detail: Iterable[str] = (), where: str = "") -> Error:
        """An error cut to what the ledger can afford to keep."""
        self._errors += 1
        kept = clean("\n".join(detail).strip("\n"), MAX_DETAIL) if self._errors <= MAX_DETAILED else ""
        if kept:
            self._headlines.add(message.strip().partition("\n")[0])
        return Error(clean(message.strip(), MAX_MESSAGE), kept, clean_id(where))

    def kept(self, line: Line) -> Line:
        """A failed test's line, with its neighbours for as long as the ledger can afford them."""
        self._kept += 1
        return line.detached() if self._kept <= 2 * MAX_DETAILED else Line(line.number, line.text, b"", 0, 0)

    def locate(self, test: str, line: Line) -> None:
        if test in self._failed:
            self._lines[test] = line

    def lines(self) -> dict[str, Finding]:
        return {clean_id(test): finding_at(line, Cause.TEST) for test, line in self._lines.items()}

    def fail(self, test: str, attempt: Try) -> None:
        """A failure also voids any earlier pass on retry: what counts is how the test ended."""
        self._retries.pop(test, None)
        self._tries += 1
        if self._tries > MAX_FAILURES:
            self.overflow()
        else:
            self._failed.setdefault(test, []).append(attempt)

    def describe(self, test: str, error: Error) -> None:
        """Give its error to the first try that has none. pytest reports reruns long after it names them."""
        tries = self._failed.get(test, [])
        for position, attempt in enumerate(tries):
            if not attempt.errors[0].message:
                tries[position] = Try(attempt.outcome, errors=(error,))
                return

    def overflow(self) -> None:
        self.gap(f"the log names more than {MAX_FAILURES:,} failures; the rest were not read")

    def gap(self, reason: str) -> None:
        if len(self._gaps) < _MAX_GAPS and reason not in self._gaps:
            self._gaps.append(reason)

    def end_session(self, failed: list[str], number: int | None) -> None:
        """A run of tests is over: at the line of its totals, or with ``None`` if it was cut short."""
        self.failed_sessions += bool(failed)
        if failed or number:
            self._latest = failed
        if number:
            for retry in self._running:
                retry.end = number
            self._running.clear()

    def retry(self, test: str, number: int) -> None:
        if test in self._failed and self._tries <= MAX_FAILURES:
            self._retries[test] = retry = _Retry(number)
            self._running.append(retry)
            self._watched.add(test)

    def retry_latest(self, number: int) -> None:
        """The log says that the tests which just failed run again."""
        for test in self._latest:
            self.retry(test, number)
        self._latest = []

    def take_retried_names(self) -> list[str]:
        """The names to look for in this window. Retries that have ended need no later one."""
        names = {test.rpartition("::")[2] for test in self._watched} - {""}
        self._watched = {
            test for test in self._watched if (retry := self._retries.get(test)) and retry.end == maxsize
        }
        return list(names)

    def passed(self, test: str, number: int) -> None:
        retry = self._retries.get(test)
        if retry and retry.start <= number <= retry.end:
            retry.passed = True
            self._watched.discard(test)

    def is_headline(self, text: str) -> bool:
        """Whether a failed test's message begins with this line."""
        return text.strip() in self._headlines

    def any_failed(self) -> bool:
        return bool(self._gaps) or not all(map(self._recovered, self._failed))

    def all_passed_on_retry(self) -> bool:
        return bool(self._failed) and not self.any_failed()

    def results(self) -> Results | None:
        if not (self._failed or self._gaps):
            return None
        tries = {
            clean_id(test): [*failed, Try(Outcome.PASSED)] if self._recovered(test) else failed
            for test, failed in self._failed.items()
        }
        return Results(tries=tries, gaps=self._gaps)

    def _recovered(self, test: str) -> bool:
        return test in self._retries and self._retries[test].passed
