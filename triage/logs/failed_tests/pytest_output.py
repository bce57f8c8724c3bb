"""Failed tests as pytest prints them.

A failure may show in three places, and options or a cut log can remove any of them: the progress
line and the short summary have its id, and its section has the whole message under a mere title.
"""

import re
from collections import defaultdict, deque
from typing import NamedTuple

from qtest.triage.logs.failed_tests.ledger import MAX_MESSAGE, Ledger
from qtest.triage.logs.failed_tests.pytest_sections import TITLE, first_file, guess_id, message_of, title_of
from qtest.triage.logs.failed_tests.reader import MAX_MENTIONS, Reader, failed_try, line_with, raised, until
from qtest.triage.logs.lines import Line
from qtest.triage.model.results import Error
from qtest.triage.text import clean, clean_id

_ID = r"(?P<test>[^\s:\[(][^:\[(]*?(?::[\\/][^:\[]*?)?(?:\.\w+::[^\s\[]+(?:\[.*?\])?|\.py))"
_WORD = (
    r"(?P<word>FAILED|ERROR|RERUN|PASSED|SUBFAIL(?:ED)?)"
    r"(?P<subtest>\[[^\]]*\](?: \([^()]*\))?|\(.*?\))?"
)
_PROGRESS = re.compile(rf"{_ID}(?: <- \S+)? (?:\(')?{_WORD}(?:', \{{.*\}}\))?(?: +\[[^\]]*\]| +[\d.]+m?s)*$")
_WORKER_PROGRESS = re.compile(rf"\[gw\d+\](?: \[[^\]]*\])* {_WORD} {_ID}(?: <- \S+)?$")
_SUMMARY = re.compile(rf"{_WORD}(?: \[[\d.]+s\])? {_ID}(?: - (?P<message>.*)| -)?$")
_BANNER = re.compile(r"=+ (.+) =+$")
_TOTALS = re.compile(
    r"(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in [\d.]+ ?s(?:econds)?(?: \([^)]*\))?(?: =+)?$"
)
_COUNTS = re.compile(r"(\d{1,9}) (?:failed|errors?|subtests? failed)\b")
_SECTION_END = re.compile(
    rf"\s*(?:{TITLE.pattern}|{_BANNER.pattern}|{_TOTALS.pattern}|-+ (?:Captured|generated xml) .+ -+$)"
)
_STOPPED = re.compile(r"(?:!+ (?=.*(?:stopping after|Interrupt|Exit: ))|=+ (?=xdist: .*crashed))(.+?) [!=]+$")
_RESTATES_SUBTESTS = re.compile(r"contains \d+ failed subtest")

_FAILURE_PARTS = ("FAILURES", "ERRORS")
_RERUN_PARTS = ("RERUNS", "rerun test summary info")
_PASS_PARTS = ("PASSES", "XFAILURES", "XPASSES")
_SESSION_START = "test session starts"


class _Report(NamedTuple):
    """A failure that the log names by id."""

    test: str
    subtest: str
    outside_call: bool


class _Section(NamedTuple):
    error: Error
    file: str
    """That of its first frame."""
    line: Line


class _Session:
    """What one run of pytest has printed so far."""

    def __init__(self) -> None:
        self.part = ""
        self.open_section = 0
        self.size = 0
        self.progress: dict[_Report, None] = {}
        self.summary: list[tuple[_Report, str]] = []
        self.sections: defaultdict[tuple[str, bool], deque[_Section]] = defaultdict(deque)
        """By title and whether it is outside the call."""
        self.reruns: dict[str, str] = {}
        """The id of each title that a progress line showed being rerun."""
        self.summarised_reruns: list[str] = []
        self.lines: dict[str, Line] = {}

    def failures(self) -> list[tuple[str, Error]]:
        """Give each id the section with its title. Equal titles come in the order of their ids."""
        summarised = {report for report, _ in self.summary}
        reports = self.summary + [(report, "") for report in self.progress if report not in summarised]
        failures = []
        for (test, subtest, outside_call), message in reports:
            sections = self.sections.get((title_of(test, subtest), outside_call))
            error = Error("")
            if sections:
                error, _, self.lines[test] = sections.popleft()
            failures.append(
                (test, Error(error.message or message, error.detail, error.where or clean_id(subtest)))
            )
        ids = {title_of(test): test for test, _ in failures}
        for (title, _), sections in self.sections.items():
            for error, file, line in sections:
                test, subtest = guess_id(title, file)
                if subtest or not file:
                    test = ids.setdefault(title_of(test), test)
                self.lines[test] = line
                failures.append((test, Error(error.message, error.detail, error.where or clean_id(subtest))))
        return failures


class Pytest(Reader):
    NAME = "pytest"
    TEXTS = (
        *("FAILED", "ERROR", "RERUN", "SUBFAIL", "__ ", " _\n", " ===", " !!", " !\n"),
        *(" passed", " failed", " skipped", " xfailed", " xpassed", " deselected", "no tests ran"),
        *(" error in ", " errors in ", " error, ", " errors, "),
    )

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._session = _Session()
        self._named = 0

    def read(self, line: Line) -> None:
        text = line.text.lstrip()
        if stopped := _STOPPED.match(text):
            self.ledger.stopped = f"pytest stopped early ({clean(stopped[1])})"
        if totals := _TOTALS.match(text):
            self._end_section(line)
            self.close(line, sum(map(int, _COUNTS.findall(totals[1]))))
        elif banner := _BANNER.match(text):
            if banner[1] == _SESSION_START:
                self.close()
            self._end_section(line)
            self._session.part = banner[1]
            if banner[1] in (*_FAILURE_PARTS, "short test summary info"):
                self._session.open_section = line.number
        elif self._session.size >= MAX_MENTIONS:
            self.ledger.overflow()
        elif title := TITLE.match(text):
            self._end_section(line)
            self._read_section(line, title)
        elif result := _result(text):
            self._read_result(line, result)

    def passed(self, text: str) -> str | None:
        result = _result(text)
        return result["test"] if result and result["word"] == "PASSED" else None

    def named(self) -> int:
        return self._named

    def close(self, totals: Line | None = None, counted: int = 0) -> None:
        session, self._session = self._session, _Session()
        failures = session.failures()
        for test, error in failures:
            # Each xdist worker repeats a collection error.
            known = self.failed.get(test, [])
            repeats = error in known[-1:] or (known and _RESTATES_SUBTESTS.match(error.message))
            self.note(test, None if repeats else error)
        self._named, self.lines = len(failures), session.lines
        if totals and counted <= self._named:
            # Every failure is accounted for, so a rerun test that is not among them has passed.
            for test in session.summarised_reruns:
                self.ledger.passed(test, totals.number)
        super().close(totals, counted)

    def _read_result(self, line: Line, result: re.Match[str]) -> None:
        if result["word"] == "PASSED":
            return
        self._session.size += 1
        self.claim(line)
        report = _Report(result["test"], result["subtest"] or "", result["word"] == "ERROR")
        if result.re is _SUMMARY or report.test not in self._session.lines:
            self._session.lines[report.test] = self.ledger.kept(line)
        if result["word"] == "RERUN":
            self._read_rerun(line, report.test, in_summary=result.re is _SUMMARY)
        elif result.re is _SUMMARY:
            self._session.summary.append((report, clean(result["message"] or "", MAX_MESSAGE)))
        else:
            self._session.progress[report] = None

    def _read_rerun(self, line: Line, test: str, in_summary: bool) -> None:
        if not in_summary:
            self._session.reruns[title_of(test)] = test
        elif title_of(test) in self._session.reruns:
            return
        else:
            self._session.summarised_reruns.append(test)
        self.ledger.fail(test, failed_try(()))
        self.ledger.retry(test, line.number)

    def _read_section(self, line: Line, title: re.Match[str]) -> None:
        session, part = self._session, self._session.part
        report = until(_SECTION_END, line.following())
        indent = line.text.removesuffix(line.text.lstrip())
        body = [later.text.removeprefix(indent) for later in report]
        # An excerpt may lack the banner. Other tools underline titles too, so it must then look like pytest.
        looks_failed = any(text.startswith("E   ") for text in body) or (
            "test" in title["title"] and raised(body)
        )
        if part in _PASS_PARTS or not (part in _FAILURE_PARTS or part in _RERUN_PARTS or looks_failed):
            return
        self.claim(line, report)
        session.size += 1
        session.open_section = line.number
        where = "collection" if title["collecting"] else title["phase"] or ""
        message = message_of(body)
        error = self.ledger.error(message, body, where)
        if part in _RERUN_PARTS:
            self.ledger.describe(session.reruns.get(title["title"], ""), error)
        else:
            shown = self.ledger.kept(line_with(message, report) or line)
            session.sections[title["title"], bool(where)].append(_Section(error, first_file(body), shown))

    def _end_section(self, line: Line) -> None:
        """A section's captured output is the test's too."""
        if self._session.open_section:
            self.ledger.claimed.add(self._session.open_section, line.number - 1)
            self._session.open_section = 0


def _result(text: str) -> re.Match[str] | None:
    if "::" in text:
        return _SUMMARY.match(text) or _WORKER_PROGRESS.match(text) or _PROGRESS.match(text)
    # Only a file that could not be collected has no name after it. Loggers begin lines with ERROR too.
    result = _SUMMARY.match(text)
    return result if result and result["word"] == "ERROR" and " " not in result["test"] else None
