"""Failed tests as pytest prints them.

A failure may show in three places, and options or a cut log can remove any of them: the progress
line and the short summary have its id, and its section has the whole message under a mere title.
"""

import re
from collections import defaultdict, deque
from textwrap import dedent
from typing import NamedTuple

from triage.logs.failed_tests.ledger import MAX_FAILURES, Ledger
from triage.logs.failed_tests.reader import Reader, failed_try, paragraph, raised
from triage.logs.lines import Line
from triage.records import Error

_ID = r"(?P<test>[^\s:\[(][^:\[(]*(?::[\\/][^:\[]*)?(?:::[^\s\[]+(?:\[.*?\])?|\.py))"
_WORD = r"(?P<word>FAILED|ERROR|RERUN|PASSED|SUBFAIL(?:ED)?)(?P<subtest>(?<=[DL])[\[(].*?[\])](?: \(.*?\))?)?"
_PROGRESS = re.compile(rf"{_ID}(?: <- \S+)? (?:\(')?{_WORD}(?:', \{{.*\}}\))?(?: +\[[^\]]*\]| +[\d.]+m?s)*$")
_WORKER_PROGRESS = re.compile(rf"\[gw\d+\](?: \[[^\]]*\])* {_WORD} {_ID}(?: <- \S+)?$")
_SUMMARY = re.compile(rf"{_WORD}(?: \[[\d.]+s\])? {_ID}(?: - (?P<message>.*)| -)?$")
_TITLE = re.compile(
    r"_+ (?:ERROR (?:at (?P<phase>\w+) of|(?P<collecting>collecting)) )?(?P<title>[^_ ].*?|_+\w.*?) _+$"
)
_BANNER = re.compile(r"=+ (.+) =+$")
_SECTION_END = re.compile(rf"{_TITLE.pattern}|=+ .+ =+$|-+ (?:Captured|generated xml) .+ -+$")
_TOTALS = re.compile(
    r"(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+) in [\d.]+ ?s(?:econds)?(?: \([^)]*\))?(?: =+)?$"
)
_COUNTS = re.compile(r"(\d{1,9}) (?:failed|errors?|subtests? failed)\b")
_LOCATION = re.compile(r'(\S[^:]*\.py):\d+:|  File "([^"]+)", line \d+, in test')
_TITLE_PARTS = re.compile(r"([\w.]+)(\[.*?\])?(?: ([\[(].*))?$")
_NOT_FAILURES = ("PASSES", "XFAILURES", "XPASSES", "RERUNS", "rerun test summary info")


class _Report(NamedTuple):
    """A failure that the log names by id."""

    test: str
    subtest: str
    outside_call: bool

    @property
    def title(self) -> str:
        """How its section is headed."""
        path, bracket, parameters = self.test.partition("[")
        file, _, name = path.partition("::")
        return f"{name.replace('::', '.') or file}{bracket}{parameters} {self.subtest}".strip()


class _Section(NamedTuple):
    error: Error
    file: str


class Pytest(Reader):
    NAME = "pytest"
    TEXTS = ("FAILED", "ERROR", "RERUN", "SUBFAIL", "__ ", " _\n", " ===", " passed", " failed", " error")

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._reset()

    def _reset(self) -> None:
        self._part = ""
        self._section_start = 0
        self._progress: dict[_Report, None] = {}
        self._summary: list[tuple[_Report, str]] = []
        self._sections: defaultdict[tuple[str, bool], deque[_Section]] = defaultdict(deque)
        self._reruns: dict[str, int] = {}
        self._summarised_reruns: list[str] = []
        self._size = 0
        self._named = 0

    def read(self, line: Line) -> None:
        text = line.text.lstrip()
        if totals := _TOTALS.match(text):
            self._end_section(line)
            self.close(line, sum(map(int, _COUNTS.findall(totals[1]))))
        elif banner := _BANNER.match(text):
            self._end_section(line)
            if banner[1] == "test session starts":
                self.close()
            self._part = banner[1]
        elif self._size >= 3 * MAX_FAILURES:
            self.ledger.overflow()
        elif title := _TITLE.match(text):
            self._end_section(line)
            self._read_section(line, title)
        elif "::" in text or text.startswith("ERROR "):
            self._read_result(line, text)

    def passed(self, text: str) -> str | None:
        result = _SUMMARY.match(text) or _WORKER_PROGRESS.match(text) or _PROGRESS.match(text)
        return result["test"] if result and result["word"] == "PASSED" else None

    def named(self) -> int:
        return self._named

    def close(self, totals: Line | None = None, counted: int = 0) -> None:
        self._join()
        if totals and counted <= self._named:
            # Every failure is accounted for, so a rerun test that is not among them has passed.
            for test in self._summarised_reruns:
                self.ledger.passed(test, totals.number)
        super().close(totals, counted)
        self._reset()

    def _read_result(self, line: Line, text: str) -> None:
        summary = _SUMMARY.match(text)
        result = summary or _WORKER_PROGRESS.match(text) or _PROGRESS.match(text)
        if not result or result["word"] == "PASSED" or not _is_node_id(result["test"]):
            return
        self._size += 1
        self.ledger.cover(line.number, line.number)
        report = _Report(result["test"], result["subtest"] or "", result["word"] == "ERROR")
        if result["word"] == "RERUN":
            self._read_rerun(report.test, line, in_summary=summary is not None)
        elif summary:
            self._summary.append((report, summary["message"] or ""))
        else:
            self._progress[report] = None

    def _read_rerun(self, test: str, line: Line, in_summary: bool) -> None:
        if in_summary:
            self._summarised_reruns.append(test)
        if not (in_summary and test in self._reruns):
            self.ledger.fail(test, failed_try(()))
            self.ledger.retry(test, line.number)
        if not in_summary:
            self._reruns[test] = line.number

    def _read_section(self, line: Line, title: re.Match[str]) -> None:
        if self._part in _NOT_FAILURES or not (self._part in ("FAILURES", "ERRORS") or _has_error(line)):
            return
        self._size += 1
        self._section_start = line.number
        indent = line.text[: -len(line.text.lstrip())]
        body = [text.removeprefix(indent) for text in self.report(line, line.following(), _SECTION_END)]
        where = "collection" if title["collecting"] else title["phase"] or ""
        files = (found[1] or found[2] for found in map(_LOCATION.match, body) if found)
        section = _Section(self.ledger.error(_message(body), body, where), next(files, ""))
        self._sections[title["title"], bool(where)].append(section)

    def _end_section(self, line: Line) -> None:
        """A section's captured output is the test's too."""
        if self._section_start:
            self.ledger.cover(self._section_start, line.number - 1)
            self._section_start = 0

    def _join(self) -> None:
        """Give each id the section with its title. Equal titles come in the order of their ids."""
        summarised = {report for report, _ in self._summary}
        reports = self._summary + [(report, "") for report in self._progress if report not in summarised]
        for report, message in reports:
            sections = self._sections.get((report.title, report.outside_call))
            error = sections.popleft().error if sections else Error("")
            self._note(
                report.test, Error(error.message or message, error.detail, error.where or report.subtest)
            )
        titled = {report.title: report.test for report, _ in reports}
        for (title, _), sections in self._sections.items():
            for error, file in sections:
                test, subtest = _guess_id(title, file)
                test = titled.get(title.removesuffix(subtest).rstrip(), test) if subtest else test
                self._note(test, Error(error.message, error.detail, error.where or subtest))

    def _note(self, test: str, error: Error) -> None:
        self._named += 1
        # Each xdist worker repeats a collection error, and a parent only restates its subtests.
        repeats = error in self.failed.get(test, [])[-1:] or re.match(
            r"contains \d+ failed subtest", error.message
        )
        self.note(test, None if repeats else error)


def _is_node_id(test: str) -> bool:
    file, separator, _ = test.partition("::")
    return re.search(r"\.\w+$", file) is not None and (bool(separator) or " " not in file)


def _has_error(title: Line) -> bool:
    """Whether a title is pytest's, in an excerpt that lacks the banner above it."""
    for line, _ in zip(title.following(), range(300), strict=False):
        if line.text.startswith("E   "):
            return True
        if _SECTION_END.match(line.text):
            break
    return False


def _message(body: list[str]) -> str:
    """The last block of lines marked ``E``, which is the exception that ended the test."""
    marked: list[str] = []
    for text in reversed(body):
        if text == "E" or text.startswith("E  "):
            marked.append(text[1:])
        elif marked:
            break
    if marked:
        lines = dedent("\n".join(reversed(marked))).split("\n")
        return raised(lines) if lines[0].lstrip().startswith("File ") else paragraph(lines)
    return raised(body) or paragraph(text for text in body if not re.match(r"\[gw\d+\] |\d{3} ?", text))


def _guess_id(title: str, file: str) -> tuple[str, str]:
    """The id and subtest of a section that no line names, from the file of its first frame."""
    parts = _TITLE_PARTS.match(title)
    if not parts or title.endswith(".py"):
        return title, ""
    return "::".join(filter(None, [file, *parts[1].split(".")])) + (parts[2] or ""), parts[3] or ""
