"""Failed tests as ``go test`` prints them. Their package is known only from its closing line."""

import re
from itertools import dropwhile

from triage.logs.failed_tests.reader import Reader, paragraph, until
from triage.logs.lines import Line
from triage.records import Error

_FAIL = re.compile(r"\s*--- FAIL: (\S+) \(")
_PACKAGE = re.compile(r"FAIL\s+(\S+)\s+(?:[\d.]+s|\(cached\))$")
_BANNER = re.compile(r"\s*(?:--- (?:FAIL|PASS|SKIP): |=== [A-Z]+ )|(?:FAIL|PASS|ok)\b")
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
            self.close(line, len(self.failed))

    def _read_failure(self, line: Line, test: str) -> None:
        # With -v a test's output comes before its verdict, and otherwise after it.
        report = until(_BANNER, line.following())
        if not any(_MESSAGE.match(later.text) for later in report):
            report = until(_NOT_OUTPUT, line.preceding())[::-1]
        body = self.claim(line, report)
        message = paragraph(dropwhile(lambda text: not _MESSAGE.match(text), body))
        self.note(test, self.ledger.error(message, body) if message else None)
        parent = test.rpartition("/")[0]
        if self.failed.get(parent) == []:
            self.note(parent, Error("a subtest failed"))
