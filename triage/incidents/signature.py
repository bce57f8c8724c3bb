"""Decides whether two failures are the same: the error, with its volatile parts taken out."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from zlib import crc32

from msgspec import Struct

from qtest.triage.model.results import Error
from qtest.triage.text import clean

_LINE_LIMIT = 400
_BODY_LINES = 4

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:[eE][-+]?\d+)?"
_UNIT = r"(?:\s?(?:[nuµm]?s|secs?|seconds?|min|minutes?|[KMGT]i?B|kB|bytes?|dB)\b|[mhfL]\b)?"
_PATH_PART = r"""[^\s'"`:,;()\[\]<>\\/]+"""
_TEMPORARY = r"(?:(?:/private)?/(?:var/)?tmp|(?:/private)?/var/folders|/dev/shm|/run/user|/_?[Tt]emp)"

_UNDER_TEMPORARY = rf"(?:[A-Za-z]:)?(?:/{_PATH_PART})*?{_TEMPORARY}"
_CHECKOUTS = r"(?:/(?:home|Users|opt|usr|var|builds?|work\w*|root|__w|mnt|srv)|[A-Z]:)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# These numbers name the error instead of measuring it: an errno, a status, a version.
_NAMING_NUMBER = (
    r"(?i:\b(?:errno|code|status|signal|http(?:/[\d.]+| error)?|winerror))[ :=]{0,2}-?\d+\b(?![.,]\d)"
    r"|(?<=[=v@ ])\d+\.\d+\.\d+\b"
)

# Text without which the pattern cannot match, the pattern, and its replacement. They apply in order.
_VOLATILE = [
    ("-", r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?", "<time>"),
    (":", rf"\b(?:[A-Z][a-z]{{2}},? )?(?:\d\d? )?{_MONTH} +\d+,? \d\d:\d\d:\d\d", "<time>"),
    ("-", r"\b[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}\b", "<n>"),
    ("0x", r"\b0x(?![cC]0000[\da-fA-F]{3}\b)[\da-fA-F]+\b", "<address>"),
    ("@", r"(?<=\w@)[\da-f]{5,8}\b", "<address>"),
    ("", r"(?<![\da-zA-Z])(?=[a-f]*\d)(?=\d*[a-f])(?!\d+e[-+]?\d+\b)[\da-f]{7,}(?![\da-zA-Z])", "<n>"),
    ("\\", r"\\+", "/"),
    (
        "/",
        rf"(?<![\w.]){_UNDER_TEMPORARY}/(?:{_PATH_PART}/)+(?=(?!tmp){_PATH_PART}\.[a-z]{{1,5}}\b)",
        "<tmp>/",
    ),
    ("/", rf"(?<![\w.>]){_UNDER_TEMPORARY}(?:/{_PATH_PART})+", "<tmp>"),
    ("tmp", r"\btmp(?=[a-z_]*\d)[a-z\d_]{8}\b", "<tmp>"),
    ("/", rf"(?<![\w.:/>]){_CHECKOUTS}/(?:{_PATH_PART}/)*", "<path>/"),
    (".", r"\b\d{1,3}(?:\.\d{1,3}){3}\b", "<host>"),
    ("", r"\b(gw|worker_?|[Tt]hread_?|pid_?|rank_?)\d+", r"\1<n>"),
]
_MEASURED = re.compile(rf"({_NAMING_NUMBER})|(?<![\w.]){_NUMBER}{_UNIT}(?!\w)")
_SERIES = re.compile(r"<n>(?:[,:\s]+(?:<n>|\.\.\.))+")

_PYTEST_STATEMENT = re.compile(r"^> +(\S.*)", re.MULTILINE)
_PYTHON_STATEMENT = re.compile(r'^  File ".*", line \d+, in .*\n    (\S.*)', re.MULTILINE)
# The innermost frame of the JVM or .NET that is not the test framework's or the platform's.
_OWN_FRAME = re.compile(
    r"^[ \t]*at (?!(?:java|jdk|sun|kotlin|scala|junit|System|NUnit|Xunit)\b|org\.(?:junit|testng|opentest4j))"
    r"([\w.]+)[\w$.<>]*\(",
    re.MULTILINE,
)
_LEAD_IN = re.compile(r":$|^\S+:\d+$")
_NOISE = re.compile(r"\s*(?:at |\+ +(?:where|and) |\.\.\. \d+ more|Use -v+ to)")


class Signature(Struct, frozen=True, array_like=True, gc=False):
    """``text`` is for people. The other parts tell apart errors that begin alike, such as bare asserts.

    Each of them is empty where the source did not give it: a log's summary line has no traceback.
    """

    text: str
    body: str = ""
    """A digest of the message's next lines."""
    statement: str = ""
    """A digest of the statement that raised."""
    where: str = ""

    def matches(self, other: "Signature") -> bool:
        """An error without text matches nothing, since nothing shows that it is the same."""
        parts = ((self.body, other.body), (self.statement, other.statement), (self.where, other.where))
        return bool(self.text) and self.text == other.text and all(a == b or not (a and b) for a, b in parts)


@lru_cache(maxsize=4096)
def normalise(line: str) -> str:
    """One line without addresses, temporary paths, times, ports and measured values."""
    line = clean(line)[: 4 * _LINE_LIMIT]
    for needed, pattern, replacement in _VOLATILE:
        if needed in line:
            line = re.sub(pattern, replacement, line)
    line = _SERIES.sub("<n>", _MEASURED.sub(lambda found: found[1] or "<n>", line))
    return " ".join(line.split())[:_LINE_LIMIT]


def lines_of(text: str) -> list[str]:
    """The lines that say something. A bare ``AssertionError:`` or ``file.cc:12`` is joined to the next."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not _NOISE.match(line)]
    if len(lines) > 1 and _LEAD_IN.search(lines[0]):
        lines[:2] = [f"{lines[0]} {lines[1]}"]
    return lines


def _digest(lines: Iterable[str]) -> str:
    text = "\n".join(filter(None, map(normalise, lines)))
    return f"{crc32(text.encode(errors='replace')):08x}" if text else ""


def signature(error: Error) -> Signature:
    head, *body = lines_of(error.message) or [""]
    statements = _PYTEST_STATEMENT.findall(error.detail) or _PYTHON_STATEMENT.findall(error.detail)
    if not body and not statements:
        body = [line.rpartition(head or "\n")[2] for line in lines_of(error.detail) if line not in head]
    statements = statements or _OWN_FRAME.findall(error.detail)[:1]
    # pytest prefixes a plain assert with its type in some places and not in others.
    text = normalise(head.replace("AssertionError: assert ", "assert ", 1))
    return Signature(text, _digest(body[:_BODY_LINES]), _digest(statements[-1:]), error.where)


def all_known(signatures: Sequence[Signature], known: Sequence[Signature]) -> bool:
    """Whether each has a match. One new error among known ones makes the failure new."""
    distinct = set(known)
    return bool(signatures) and all(
        (each in distinct and each.text) or any(map(each.matches, distinct)) for each in set(signatures)
    )
