"""Failed tests as GoogleTest, ``go test`` and ``cargo test`` print them."""

import re
from itertools import dropwhile

from triage.logs.failed_tests.reader import Reader, paragraph
from triage.logs.lines import Line

_CTEST = r"(?:\d+: )?\s*"
_GTEST_RESULT = re.compile(
    r"\[ +(?P<word>FAILED|OK) +\] (?P<suite>[\w/]+)\.(?P<name>[\w/]+)(?:, where .*?)?(?P<time> \(\d+ ms\))?$"
)
_GTEST_BANNER = re.compile(rf"{_CTEST}\[(?: RUN +|-{{10}}|={{10}}| +OK )\]|.*\[  FAILED  \]")
_GTEST_TOTALS = re.compile(rf"{_CTEST}(\d{{1,9}}) FAILED TESTS?$")
_GTEST_FAILURE = re.compile(r"(?:: Failure$|\(\d+\): error: )(.*)")

_GO_FAIL = re.compile(r"\s*--- FAIL: (\S+) \(")
_GO_PACKAGE = re.compile(r"FAIL\s+(\S+)\s+(?:[\d.]+s|\(cached\))$")
_GO_BANNER = re.compile(r"\s*(?:--- (?:FAIL|PASS|SKIP): |=== [A-Z]+ )|(?:FAIL|PASS|ok)\b")
_GO_MESSAGE = re.compile(r"\s+[\w.-]+\.go:\d+:|panic: ")

_CARGO_PROGRESS = re.compile(r"test (.+?)(?: - should panic)? \.\.\. (FAILED|ok)$")
_CARGO_HEADING = re.compile(r"---- (.+) stdout ----$")
_CARGO_END = re.compile(rf"{_CARGO_HEADING.pattern}|failures:$|test result: ")
_CARGO_TOTALS = re.compile(r"test result: \w+\. \d+ passed; (\d{1,9}) failed")


class GoogleTest(Reader):
    NAME = "GoogleTest"
    TEXTS = ("[  FAILED  ]", " FAILED TEST", "[  PASSED  ]")

    def read(self, line: Line) -> None:
        if result := _GTEST_RESULT.search(line.text):
            # The list at the end names each test again, right below another banner.
            body = self.report(line, line.preceding(), _GTEST_BANNER)[::-1]
            message = _gtest_message(body)
            test = f"{result['suite']}::{result['name']}"
            self.note(
                test, self.ledger.error(message, body) if message and not self.failed.get(test) else None
            )
        elif totals := _GTEST_TOTALS.match(line.text):
            self.close(line, int(totals[1]))
        elif "[  PASSED  ]" in line.text and not self.failed:
            self.close(line)
        elif "[  FAILED  ]" in line.text:
            self.ledger.cover(line.number, line.number)

    def passed(self, text: str) -> str | None:
        result = _GTEST_RESULT.search(text)
        return f"{result['suite']}::{result['name']}" if result and result["word"] == "OK" else None


def _gtest_message(body: list[str]) -> str:
    for position, text in enumerate(body):
        if failure := _GTEST_FAILURE.search(text):
            return paragraph(re.sub(r"^\d+: ?", "", text) for text in [failure[1], *body[position + 1 :]])
    return ""


class GoTest(Reader):
    NAME = "go test"
    TEXTS = ("--- FAIL: ", "FAIL\t", "FAIL  ")

    def read(self, line: Line) -> None:
        if failure := _GO_FAIL.match(line.text):
            # With -v a test's output comes before its verdict, and otherwise after it.
            body = self.report(line, line.following(), _GO_BANNER)
            if not any(map(_GO_MESSAGE.match, body)):
                body = self.report(line, line.preceding(), _GO_BANNER)[::-1]
            message = paragraph(dropwhile(lambda text: not _GO_MESSAGE.match(text), body))
            self.note(failure[1], self.ledger.error(message, body))
        elif package := _GO_PACKAGE.match(line.text):
            self.failed = {f"{package[1]}::{test}": errors for test, errors in self.failed.items()}
            self.close(line, len(self.failed))


class Cargo(Reader):
    NAME = "cargo test"
    TEXTS = ("... FAILED", " stdout ----", "test result: ")

    def read(self, line: Line) -> None:
        if (progress := _CARGO_PROGRESS.match(line.text)) and progress[2] == "FAILED":
            self.ledger.cover(line.number, line.number)
            self.note(progress[1])
        elif heading := _CARGO_HEADING.match(line.text):
            body = self.report(line, line.following(), _CARGO_END)
            if panic := list(dropwhile(lambda text: " panicked at " not in text, body)):
                message = paragraph(
                    text for text in panic if not text.startswith(("note: ", "stack backtrace"))
                )
                self.note(
                    heading[1],
                    self.ledger.error(re.sub(r"^thread .* panicked at (?:\S+:\n)?", "", message), body),
                )
            elif heading[1] in self.failed:
                self.note(heading[1], self.ledger.error(paragraph(body), body))
        elif totals := _CARGO_TOTALS.match(line.text):
            self.close(line, int(totals[1]))

    def passed(self, text: str) -> str | None:
        progress = _CARGO_PROGRESS.match(text)
        return progress[1] if progress and progress[2] == "ok" else None
