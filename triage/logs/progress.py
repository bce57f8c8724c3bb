"""Signs that a job went on with its work after a line, which then was not what stopped it."""

import re
from collections.abc import Callable
from itertools import islice, takewhile

from qtest.triage.logs.lines import Line

_TEST_PASSED = re.compile(
    r"^\s*(?:[✓✔√] |ok\b|PASS(?:ED)?\b|--- PASS|\[ +OK \]|\[(?:\+|ok)\])|\.\.\. ?ok$| PASSED\b"
    r"|Failures: 0, Errors: 0|^Test Case .* passed"
)
_WORK_BEGINS = re.compile(
    r"(?:\[INFO\]|\[ *\d+%\])?[\s=>*-]*"
    r"(?:Analy[sz]|Build|[Cc]heck|Compil|Inspect|Lint|Runn|Test|Validat|Verify)ing "
    r"(?!.*(?i:fail|error|clean|after|post))"
)
_ABOUT_A_FAILED_DOWNLOAD = re.compile(
    r"(?i)^\W*$|^\++ |^[\s\d]|^travis_|^section_|^(?:tar|gzip|xz|gpg|unzip|curl)\b"
    r"|error|fail|unable|could ?n|cannot|download|fetch"
    r"|connect|retr[yi]|giving up|abort|exit|clean|remov|stopp"
)


def a_test_passes(after: Line, within: int) -> bool:
    return _any_line(_TEST_PASSED.search, after, within)


def work_goes_on(after: Line, within: int) -> bool:
    return _any_line(lambda text: _TEST_PASSED.search(text) or _WORK_BEGINS.match(text), after, within)


def only_details_follow(error: Line) -> bool:
    """Whether what comes next is mostly indented, as a stack trace or a dump is."""
    later = [line.text for line in islice(error.following(), 20) if line.text]
    return 2 * sum(text[0].isspace() for text in later) > len(later)


def changes_subject(download: Line, within: int) -> bool:
    """Whether a failed download is followed by anything but its consequences and the tidying up."""
    return _any_line(lambda text: not _ABOUT_A_FAILED_DOWNLOAD.search(text), download, within)


def _any_line(search: Callable[[str], object], after: Line, within: int) -> bool:
    lines = takewhile(lambda line: line.number <= after.number + within, after.following())
    return any(search(line.text) for line in lines)
