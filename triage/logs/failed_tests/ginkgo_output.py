"""Failed specs as Ginkgo prints them. To ``go test``, a whole suite of them is one test."""

import re
from itertools import dropwhile, islice, takewhile

from qtest.triage.logs.failed_tests.reader import Reader, paragraph, until
from qtest.triage.logs.lines import Line

_HEADING = re.compile(
    r"\s*(?:(?:•!? |(?P<node>\[\w+Suite\]) )\[(?:FAILED|PANICKED|TIMEDOUT)\]|•!? (?:Failure|Panic)\b)"
)
_END = re.compile(r"\s*-{30}$")
_LOCATION = re.compile(r"\s*\S+\.go:\d+$")
_MESSAGE = re.compile(r"\s*\[(?:FAILED|PANICKED|TIMEDOUT)\] (?!in \[)")
_AFTER_MESSAGE = re.compile(r"\s*(?:In \[.*\] at: |\S+\.go:\d+$)")
_SUMMARY = re.compile(r"\s*\[(?:FAIL|Fail|PANICKED!|Panic!|TIMEDOUT)\] ")
_TOTALS = re.compile(r"FAIL!.* -- \d+ Passed \| (\d{1,9}) Failed")


class Ginkgo(Reader):
    NAME = "Ginkgo"
    TEXTS = ("[FAIL", "[Fail] ", "[PANICKED", "[Panic!]", "[TIMEDOUT]", "• Failure", "•! Panic", "FAIL! -")

    def read(self, line: Line) -> None:
        if heading := _HEADING.match(line.text):
            self._read_failure(line, heading["node"])
        elif totals := _TOTALS.match(line.text):
            self.close(line, int(totals[1]))
        elif self.failed and _SUMMARY.match(line.text):
            self.claim(line)

    def _read_failure(self, heading: Line, node: str | None) -> None:
        report = until(_END, heading.following())
        body = self.claim(heading, report)
        title = list(takewhile(str.strip, dropwhile(lambda text: not text.strip(), body)))
        name = node or " ".join(text.strip() for text in title if not _LOCATION.match(text))
        # Before version 2, the message is simply the paragraph after the title.
        rest = list(dropwhile(lambda text: not _MESSAGE.match(text), body)) or body[len(title) :]
        message = paragraph(
            text.strip() for text in takewhile(lambda text: not _AFTER_MESSAGE.match(text), rest)
        )
        self.note(name, self.ledger.error(_MESSAGE.sub("", message, 1), body))
        self.locate(name, heading, report, message)


def only_restates(verdict: Line) -> bool:
    """Whether this verdict of ``go test`` is that of a suite whose failed specs were just counted."""
    totals = (_TOTALS.match(line.text) for line in islice(verdict.preceding(), 2))
    return any(found and int(found[1]) for found in totals)
