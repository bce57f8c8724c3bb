"""Failed tests as GoogleTest prints them, alone or behind CTest's test numbers."""

import re
from itertools import dropwhile

from qtest.triage.logs.failed_tests.reader import Reader, paragraph, until
from qtest.triage.logs.lines import Line

_CTEST = re.compile(r"\d+: ?")
_RESULT = re.compile(
    r"\[ +(?P<word>FAILED|OK) +\] (?P<suite>[\w/]+)\.(?P<name>[\w/]+)(?:, where .*?)?(?: \(\d+ ms\))?$"
)
_BANNER = re.compile(r".*\[(?: RUN +|-{10}|={10}| +OK |  FAILED  |  PASSED  )\]")
_TOTALS = re.compile(r"(?:\d+: )?\s*+(\d{1,9}) FAILED TESTS?$")
_FAILURE = re.compile(r"(?:: Failure$|\(\d+\): error: )(.*)")


class GoogleTest(Reader):
    NAME = "GoogleTest"
    TEXTS = ("[  FAILED  ]", " FAILED TEST", "[  PASSED  ]")

    def read(self, line: Line) -> None:
        if result := _RESULT.search(line.text):
            self._read_failure(line, _test(result))
        elif totals := _TOTALS.match(line.text):
            self.close(line, int(totals[1]))
        elif "[  PASSED  ]" in line.text and not self.failed:
            self.close(line)

    def passed(self, text: str) -> str | None:
        result = _RESULT.search(text)
        return _test(result) if result and result["word"] == "OK" else None

    def _read_failure(self, line: Line, test: str) -> None:
        """The output stands above the verdict. The list at the end names each test again, with none."""
        above = until(_BANNER, line.preceding())[::-1]
        report = list(dropwhile(lambda earlier: not _FAILURE.search(earlier.text), above))
        body = [_CTEST.sub("", text, 1) if _CTEST.match(text) else text for text in self.claim(line, report)]
        self.note(test)
        self.locate(test, line)
        if body and not self.failed.get(test):
            same_line = _FAILURE.split(body[0])[1:2]
            message = paragraph(same_line + body[1:])
            self.note(test, self.ledger.error(message, body))
            self.locate(test, line, report, message)


def _test(result: re.Match[str]) -> str:
    return f"{result['suite']}::{result['name']}"
