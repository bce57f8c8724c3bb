"""Failed tests as ``go test`` prints them. Their package is known only from its closing line."""

import re
from itertools import dropwhile, islice

from qtest.triage.logs.failed_tests.ginkgo_output import only_restates
from qtest.triage.logs.failed_tests.reader import Reader, paragraph, until
from qtest.triage.logs.lines import Line
from qtest.triage.model.results import Error

_FAIL = re.compile(r"\s*--- FAIL: (\S+) \(")
_PACKAGE = re.compile(r"FAIL\s+(\S+)\s+(?:[\d.]+s|\(cached\))$")
_BANNER = re.compile(r"\s*(?:--- (?:FAIL|PASS|SKIP): |=== [A-Z]+ )|(?:FAIL|PASS|ok)\b")
_RUNS = re.compile(r"=== (?:RUN|CONT|NAME) ")
_MAX_TURNS = 20
_NOT_OUTPUT = re.compile(rf"{_BANNER.pattern}|\S")
_MESSAGE = re.compile(r"\s+[\w.-]+\.go:\d+:|panic: ")


class GoTest(Reader):
    NAME = "go test"
    TEXTS = ("--- FAIL: ", "FAIL\t", "FAIL  ")

    def read(self, line: Line) -> None:
        if failure := _FAIL.match(line.text):
            self._read_failure(line, failure[1])
        elif package := _PACKAGE.match(line.text):
            self.failed = {f"{package[1]}::{test}": errors for test, errors in self.failed.items()}
            self.lines = {f"{package[1]}::{test}": each for test, each in self.lines.items()}
            self.close(line, len(self.failed))

    def _read_failure(self, line: Line, test: str) -> None:
        self.claim(line)
        if only_restates(line):
            return
        heading, report = _report(line, test)
        body = self.claim(heading, report)
        message = paragraph(dropwhile(lambda text: not _MESSAGE.match(text), body))
        self.note(test, self.ledger.error(message, body) if message else None)
        self.locate(test, line, report, message)
        parent = test.rpartition("/")[0]
        if self.failed.get(parent) == []:
            self.note(parent, Error("a subtest failed"))


def _report(verdict: Line, test: str) -> tuple[Line, list[Line]]:
    """A test's output and its heading: the verdict, or with -v the start of a turn that the test had."""
    after = until(_BANNER, verdict.following())
    if _has_message(after):
        return verdict, after
    for turn in islice(verdict.earlier_ending_in(f" {test}"), _MAX_TURNS):
        if _RUNS.match(turn.text):
            if _has_message(output := until(_BANNER, turn.following())):
                return turn, output
            if turn.text.startswith("=== RUN"):
                return verdict, after
    return verdict, until(_NOT_OUTPUT, verdict.preceding())[::-1]


def _has_message(lines: list[Line]) -> bool:
    return any(_MESSAGE.match(line.text) for line in lines)
