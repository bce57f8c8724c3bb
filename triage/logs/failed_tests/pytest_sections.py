"""The sections in which pytest shows each failure, under a title such as ``___ TestA.test_b[1] ___``."""

import re
from textwrap import dedent

from qtest.triage.logs.failed_tests.reader import paragraph, raised

TITLE = re.compile(
    r"_+ (?:ERROR (?:at (?P<phase>\w+) of|(?P<collecting>collecting)) |\[doctest\] )?"
    r"(?P<title>[^_ ].*?|_+[^_ ].*?) _+$"
)

_LOCATION = re.compile(r'(\S[^:]*\.py):\d+:|  File "([^"]+)", line \d+, in test')
_TITLE_PARTS = re.compile(r"([\w.]+)(\[.*?\])?(?: ([\[(].*))?$")
_PREAMBLE = re.compile(r"\[gw\d+\] |\d{3}(?: |$)")
"""The xdist worker, and the numbered source of a doctest."""


def title_of(test: str, subtest: str = "") -> str:
    path, bracket, parameters = test.partition("[")
    file, _, name = path.partition("::")
    return f"{name.replace('::', '.') or file}{bracket}{parameters} {subtest}".strip()


def guess_id(title: str, file: str) -> tuple[str, str]:
    """The id and the subtest of a section that no other line names."""
    parts = _TITLE_PARTS.match(title)
    if not parts or title.endswith(".py"):
        return title, ""
    return "::".join(filter(None, [file, *parts[1].split(".")])) + (parts[2] or ""), parts[3] or ""


def first_file(body: list[str]) -> str:
    """The file of the first frame, which is the test's."""
    return next((found[1] or found[2] for found in map(_LOCATION.match, body) if found), "")


def message_of(body: list[str]) -> str:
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
    return raised(body) or paragraph(text for text in body if not _PREAMBLE.match(text))
