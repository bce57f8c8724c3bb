"""Failed tests as ``cargo test`` prints them."""

import re
from itertools import dropwhile

from qtest.triage.logs.failed_tests.reader import Reader, paragraph, until
from qtest.triage.logs.lines import Line

_PROGRESS = re.compile(r"test (.+?)(?: - should panic)? \.\.\. (FAILED|ok)$")
_HEADING = re.compile(r"---- (.+) stdout ----$")
_END = re.compile(rf"{_HEADING.pattern}|failures:$|successes:$|test result: ")
_TOTALS = re.compile(r"test result: \w+\. \d+ passed; (\d{1,9}) failed")
_PANIC = re.compile(r"^thread .* panicked at (?:\S+:\n)?")
_ADVICE = ("note: run with", "stack backtrace")


class Cargo(Reader):
    NAME = "cargo test"
    TEXTS = ("... FAILED", " stdout ----", "test result: ", "successes:\n", "failures:\n")

    _among_passes = False
    """With ``--show-output``, the tests that passed have headings too."""

    def read(self, line: Line) -> None:
        if (progress := _PROGRESS.match(line.text)) and progress[2] == "FAILED":
            self.claim(line)
            self.note(progress[1])
            self.locate(progress[1], line)
        elif line.text in ("successes:", "failures:"):
            self._among_passes = line.text == "successes:"
        elif (heading := _HEADING.match(line.text)) and not self._among_passes:
            self._read_output(line, heading[1])
        elif totals := _TOTALS.match(line.text):
            self.close(line, int(totals[1]))

    def passed(self, text: str) -> str | None:
        progress = _PROGRESS.match(text)
        return progress[1] if progress and progress[2] == "ok" else None

    def _read_output(self, line: Line, test: str) -> None:
        report = until(_END, line.following())
        body = self.claim(line, report)
        panic = list(dropwhile(lambda text: not _PANIC.match(text), body))
        message = paragraph(text for text in panic or body if not text.startswith(_ADVICE))
        message = _PANIC.sub("", message)
        self.note(test, self.ledger.error(message, body))
        self.locate(test, line, report, message)
