"""Turns pytest's reports on the phases and subtests of a test into one try."""

from collections.abc import Iterable
from typing import Any

import pytest

from qtest.plugin.naming import writable
from qtest.plugin.pytest_internals import subtest_context
from qtest.triage.formats import events
from qtest.triage.model.results import Error, Outcome, Try
from qtest.triage.text import clean, clean_id

MAX_MESSAGE = 4_000
MAX_DETAIL = 32_000
MAX_DETAILED_ERRORS = 20

Report = pytest.TestReport | pytest.CollectReport


def stored(text: str, limit: int = MAX_DETAIL) -> str:
    return clean(writable(text), limit)


def error_of(report: Report, where: str) -> Error:
    detail = report.longreprtext
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else _raised(detail)
    if message.startswith("assert "):
        message = f"AssertionError: {message}"
    return Error(stored(message, MAX_MESSAGE), stored(detail), where)


def _raised(detail: str) -> str:
    """The last block that pytest marks with ``E``, for failures that come as plain text."""
    block: list[str] = []
    for line in reversed(detail.splitlines()):
        if line.startswith("E "):
            block.insert(0, line[1:].strip())
        elif block:
            break
    # A syntax error shows its source line before it names itself.
    return block[-1] if block and block[0].startswith('File "') else "\n".join(block) or detail.strip()


def skip_reason(report: Report) -> str:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return stored(str(text).removeprefix("Skipped: "), MAX_MESSAGE)


def output_of(sections: Iterable[tuple[str, str]]) -> str:
    return stored("\n".join(f"--- {title} ---\n{text.rstrip()}" for title, text in sections))


class OpenTry:
    """The try that is under way."""

    def __init__(self, test: str, alias: str = "") -> None:
        self.test = test
        self._alias = alias
        self.errors: list[Error] = []
        self.shared_setup = 0.0
        self.session_setup = 0.0
        self._outcome: Outcome | None = None
        self._reason = ""
        self._duration = 0.0
        self._subtests: list[tuple[str, str]] = []
        self._subtest_output: list[tuple[str, str]] = []
        self._last: pytest.TestReport | None = None

    def add(self, report: pytest.TestReport, known: Error | None = None) -> None:
        """``known`` says better than the report what went wrong in the setup."""
        if context := subtest_context(report):
            self._add_subtest(report, context)
            return
        self._last = report
        self._duration += report.duration
        if report.skipped:
            expected = hasattr(report, "wasxfail")
            self._outcome = Outcome.XFAILED if expected else Outcome.SKIPPED
            self._reason = stored(str(report.wasxfail), MAX_MESSAGE) if expected else skip_reason(report)
        elif report.passed:
            if report.when == "call":
                self._outcome = Outcome.PASSED
        elif known and report.when == "setup":
            self.errors.append(known)
        else:
            self.errors.append(error_of(report, "" if report.when == "call" else report.when))

    def _add_subtest(self, report: pytest.TestReport, context: Any) -> None:
        parts = [] if context.msg is None else [f"[{context.msg}]"]
        if context.kwargs:
            parts.append(f"({', '.join(f'{key}={value}' for key, value in context.kwargs.items())})")
        label = stored(clean_id(writable(" ".join(parts))) or "(subtest)", MAX_MESSAGE)
        self._subtests.append((label, report.outcome))
        if report.failed:
            error = error_of(report, label)
            brief = len(self.errors) >= MAX_DETAILED_ERRORS
            self.errors.append(Error(error.message, where=label) if brief else error)
            self._subtest_output += report.sections

    def close(self, process: str) -> events.Tried | None:
        """``None`` if pytest never said how the test ended, which leaves it missing."""
        outcome = Outcome.FAILED if self.errors else self._outcome
        if outcome is None:
            return None
        last = self._last
        duration = round(max(self._duration - self.shared_setup - self.session_setup, 0.0), 6)
        output = output_of((*self._subtest_output, *last.sections)) if self.errors and last else ""
        return events.Tried(
            process,
            self.test,
            Try(outcome, duration, tuple(self.errors), self._reason, output),
            subtests=tuple(self._subtests),
            shared_setup=round(self.shared_setup, 6),
            alias=self._alias,
        )
