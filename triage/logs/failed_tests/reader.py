"""What the readers of all test frameworks share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import ClassVar

from qtest.triage.logs.failed_tests.ledger import MAX_FAILURES, Ledger
from qtest.triage.logs.lines import Line
from qtest.triage.model.results import Error, Outcome, Try

MAX_MENTIONS = 3 * MAX_FAILURES
"""A framework names each failure up to three times."""
MAX_REPORT_LINES = 3000
MESSAGE_LINES = 12

_STEP_EDGES = ("##[group]Run ", "Process completed with exit", "travis_time:", "section_end:")
_CRASHED = re.compile(r"^worker '\w+' crashed")
_TIMED_OUT = re.compile(r"^Failed: Timeout\b")
_FRAME = re.compile(r'\s*File ".*", line \d+')


class Reader(ABC):
    """Collects the failures of one session, a run of its framework that ends with totals."""

    NAME: ClassVar[str]
    TEXTS: ClassVar[tuple[str, ...]]
    """``read`` is given only the lines that hold one of these."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.failed: dict[str, list[Error]] = {}
        self.lines: dict[str, Line] = {}
        self._notes = 0

    @abstractmethod
    def read(self, line: Line) -> None: ...

    def passed(self, text: str) -> str | None:
        """The test that the line shows passing."""
        return None

    def note(self, test: str, error: Error | None = None) -> None:
        self._notes += 1
        if self._notes > MAX_MENTIONS:
            self.ledger.overflow()
        else:
            self.failed.setdefault(test, []).extend([error] if error else [])

    def locate(self, test: str, heading: Line, report: Sequence[Line] = (), message: str = "") -> None:
        """Note the line with a failed test's message. Without one, the first line that names it serves."""
        if test in self.failed and (message or test not in self.lines):
            self.lines[test] = self.ledger.kept(line_with(message, report) or heading)

    def named(self) -> int:
        """How many failures were named, counted as the framework's totals count them."""
        return sum(len(errors) or 1 for errors in self.failed.values())

    def close(self, totals: Line | None = None, counted: int = 0) -> None:
        """End the session, at its totals if it got that far."""
        if totals and counted:
            self.claim(totals)
            self.ledger.counted += counted
            if counted > (named := self.named()):
                self.ledger.gap(
                    f"{self.NAME} counts {counted} failed at line {totals.number}, but the log names {named}"
                )
        for test, errors in self.failed.items():
            self.ledger.fail(test, failed_try(errors))
        for test, line in self.lines.items():
            self.ledger.locate(test, line)
        self.ledger.end_session(list(self.failed), totals.number if totals else None)
        self.failed, self.lines = {}, {}

    def claim(self, heading: Line, report: Sequence[Line] = ()) -> list[str]:
        """Note that these lines are about a failed test and nothing else, and give the report's text."""
        numbers = [line.number for line in (heading, *report[:1], *report[-1:])]
        self.ledger.claimed.add(min(numbers), max(numbers))
        return [line.text for line in report]


def until(end: re.Pattern[str], lines: Iterable[Line]) -> list[Line]:
    """The lines before one that matches ``end``. A report that was cut short ends with its step."""
    nearby = islice(lines, MAX_REPORT_LINES)
    return list(
        takewhile(lambda line: not (end.match(line.text) or line.text.startswith(_STEP_EDGES)), nearby)
    )


def line_with(message: str, report: Sequence[Line]) -> Line | None:
    """The last line of the report that ends in the message's first."""
    headline = message.strip().partition("\n")[0]
    return (
        next((line for line in reversed(report) if line.text.endswith(headline)), None) if headline else None
    )


def failed_try(errors: Sequence[Error]) -> Try:
    message = errors[0].message if errors else ""
    outcome = Outcome.FAILED
    if _CRASHED.match(message):
        outcome = Outcome.CRASHED
    elif _TIMED_OUT.match(message):
        outcome = Outcome.TIMED_OUT
    return Try(outcome, errors=tuple(errors) or (Error(""),))


def paragraph(lines: Iterable[str]) -> str:
    """The first lines that are not blank, up to the next that is."""
    text = "\n".join(islice(lines, 4 * MESSAGE_LINES)).strip()
    return "\n".join(text.partition("\n\n")[0].split("\n")[:MESSAGE_LINES])


def raised(lines: Sequence[str]) -> str:
    """The message of the last Python traceback: what follows the indented lines of its last frame."""
    frames = [position for position, text in enumerate(lines) if _FRAME.match(text)]
    if not frames:
        return ""
    indent = lines[frames[-1]].index("File")
    for position in range(frames[-1] + 1, len(lines)):
        if lines[position][:indent].strip():
            return paragraph(lines[position:])
    return ""
