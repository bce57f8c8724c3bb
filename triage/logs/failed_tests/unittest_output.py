"""Failed tests as unittest prints them, and nose, Django and xmlrunner after it."""

import re
from itertools import islice

from qtest.triage.logs.failed_tests.reader import Reader, paragraph, raised, until
from qtest.triage.logs.lines import Line

_TEST = r"(?P<name>\w\S*) \((?P<owner>[\w.]+)\)(?: (?P<subtest>[(\[].*[)\]]))?"
_HEADING = re.compile(rf"(?:FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: {_TEST}$")
_PROGRESS = re.compile(rf"\s*{_TEST} \.\.\. (?P<word>FAIL|ERROR|ok)(?: \([\d.]+s\))?$")
_END = re.compile(rf"={{60,}}$|Ran \d+ tests? in |Std(?:out|err):$|-+ >> begin captured|{_HEADING.pattern}")
_TOTALS = re.compile(r"FAILED \((?:\w[\w ]*=\d+(?:, )?)+\)$|OK(?: \(.*\))?$")
_COUNTS = re.compile(r"(?:\(|, )(?:failures|errors|unexpected successes)=(\d{1,9})")


class Unittest(Reader):
    NAME = "unittest"
    TEXTS = (
        "FAIL: ",
        "ERROR: ",
        "s]: ",
        "UNEXPECTED SUCCESS",
        "... FAIL",
        "... ERROR",
        "FAILED (",
        "OK\n",
        "OK (",
    )

    def read(self, line: Line) -> None:
        if heading := _HEADING.match(line.text):
            report = until(_END, line.following())
            body = [text for text in self.claim(line, report) if not text.startswith("-" * 60)]
            message = raised(body) or paragraph(body) or line.text.partition(":")[0].capitalize()
            self.note(_test(heading), self.ledger.error(message, body, heading["subtest"] or ""))
            self.locate(_test(heading), line, report, message)
        elif (progress := _PROGRESS.match(line.text)) and progress["word"] != "ok":
            self.claim(line)
            self.note(_test(progress))
            self.locate(_test(progress), line)
        elif _TOTALS.match(line.text) and (line.text.startswith("FAILED") or _follows_count(line)):
            self.close(line, sum(map(int, _COUNTS.findall(line.text))))

    def passed(self, text: str) -> str | None:
        progress = _PROGRESS.match(text)
        return _test(progress) if progress and progress["word"] == "ok" else None


def _test(match: re.Match[str]) -> str:
    # Since Python 3.11, the brackets repeat the test's name.
    return f"{match['owner'].removesuffix('.' + match['name'])}::{match['name']}"


def _follows_count(line: Line) -> bool:
    return any(earlier.text.startswith("Ran ") for earlier in islice(line.preceding(), 2))
