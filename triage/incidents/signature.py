"""An error in the form in which it is compared: its shape, and apart from that its numbers."""

import re
from collections.abc import Iterable, Sequence
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple, replace

from qtest.triage.incidents.particulars import PYTEST_STATEMENT, causes, lines_after, operands
from qtest.triage.incidents.volatile import (
    LINE_LIMIT,
    asserted_codes,
    measurements,
    normalise,
    with_measurements,
    wording,
)
from qtest.triage.model.results import Error
from qtest.triage.text import clean_id

_BODY_LINES = 4
_OTHER_LINES = 40
_MEASURED_WORDS = 80
_FURTHER_NUMBERS = 200

_PYTHON_STATEMENT = re.compile(r'^  File ".*", line \d+, in .*\n    (\S.*)', re.MULTILINE)
# The innermost frame of the JVM or .NET that is not the test framework's or the platform's.
_OWN_FRAME = re.compile(
    r"^[ \t]*at (?!(?:java|jdk|sun|kotlin|scala|junit|System|NUnit|Xunit)\b|org\.(?:junit|testng|opentest4j))"
    r"([\w.]+)[\w$.<>]*\(",
    re.MULTILINE,
)
_LEAD_IN = re.compile(r":$|^\S+:\d+$")
_NOISE = re.compile(r"\s*(?:at |\+ +(?:where|and) |\.\.\. \d+ more|Use -v+ to)")
# What a tool prints above or in place of any error at all.
_HEADING = re.compile(
    r"(?:\W|<[A-Z][A-Z_/ ]*>|Traceback \(most recent call last\)|Root Cause \(first observed failure\)"
    r"|(?i:\b(?:tests?|collection|build|summary|fail(?:ed|ures?)?|errors?|none|null|unknown)\b))*"
)


class Signature(Struct, frozen=True, array_like=True, gc=False):
    """The first five parts are the shape. ``text`` is for people, and the others tell apart errors that
    begin alike, such as bare asserts.

    Each is empty where the source did not give it: a log's summary line has no traceback.
    """

    text: str
    body: str = ""
    """A digest of the message's next lines."""
    statement: str = ""
    """A digest of the statement that raised."""
    where: str = ""
    origin: str = ""
    """A digest of the outermost statement, which is the test's own."""
    measured: str | None = None
    """``text`` with its numbers, if it has any. ``None`` in a bare shape, as version 1 stored it."""
    further: tuple[str, ...] = ()
    """The numbers of the other lines."""
    rest: str = ""
    """A digest of all the other lines. They may vary from try to try, as numbers may."""

    @property
    def shape(self) -> "Signature":
        return Signature(self.text, self.body, self.statement, self.where, self.origin)

    @property
    def values(self) -> tuple[str, ...]:
        """The numbers of the first line."""
        return measurements(self.measured) if self.measured else ()

    @property
    def is_heading(self) -> bool:
        return bool(_HEADING.fullmatch(self.text))

    @property
    def is_bare(self) -> bool:
        """It is one line and no more, as in a log's summary."""
        return not (self.body or self.statement)

    def matches(self, other: "Signature") -> bool:
        """Whether the shapes agree. Under a mere heading, something else has to show that they do."""
        if not self.text or self.text != other.text:
            return False
        if self.is_heading and not ((self.body and other.body) or (self.statement and other.statement)):
            return False
        parts = zip(astuple(self.shape), astuple(other.shape), strict=True)
        return all(a == b or not (a and b) for a, b in parts)


def lines_of(text: str) -> list[str]:
    """The lines that say something. A bare ``AssertionError:`` or ``file.cc:12`` is joined to the next."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not _NOISE.match(line)]
    if len(lines) > 1 and _LEAD_IN.search(lines[0]):
        lines[:2] = [f"{lines[0]} {lines[1]}"]
    return lines


def _digest(lines: Iterable[str]) -> str:
    text = "\n".join(filter(None, lines))
    return f"{crc32(text.encode(errors='replace')):08x}" if text else ""


def signature(error: Error, output: str = "", *, whole: bool = True) -> Signature:
    """``output`` is what the try printed.

    Unless it is ``whole``, it lacks ``further`` and ``rest``. They take most of the time, and only a
    comparison with another failure needs them.
    """
    head, *body = lines_of(error.message) or [""]
    # pytest prefixes a plain assert with its type in some places and not in others.
    head = head.replace("AssertionError: assert ", "assert ", 1)
    statements = PYTEST_STATEMENT.findall(error.detail) or _PYTHON_STATEMENT.findall(error.detail)
    unmarked = []
    if not body and not statements:
        body = [line.rpartition(head or "\n")[2] for line in lines_of(error.detail) if line not in head]
        # Under a heading stands a program's whole output, which ends with its error.
        unmarked = body if _HEADING.fullmatch(normalise(head)) else body[:_BODY_LINES]
    frames = statements or _OWN_FRAME.findall(error.detail)[:1]
    outline = Signature(
        text=normalise(head),
        body=_digest(map(normalise, body[:_BODY_LINES])),
        statement=_digest(map(normalise, frames[-1:])),
        where=clean_id(error.where),
        origin=_digest(map(normalise, frames[:1])),
        measured=" ".join(with_measurements(head).split()[:_MEASURED_WORDS]) if measurements(head) else "",
    )
    if not whole:
        return outline
    others = lines_after(head, error.message) or (lines_after(head, error.detail) if statements else unmarked)
    others = _both_ends([head, *others] if len(head) > LINE_LIMIT else others, _OTHER_LINES)
    others = [*others, *causes(error, output)[:_OTHER_LINES]]
    # After `assert False`, the numbers stand in pytest's account of the operands.
    values = [] if outline.measured else operands(error)[:_OTHER_LINES]
    further = [value for line in (*others, *values) for value in measurements(line)]
    return replace(
        outline,
        further=(*_both_ends(further, _FURTHER_NUMBERS), *asserted_codes(head)),
        rest=_digest(map(wording, others)),
    )


def _both_ends(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else items[: most // 2] + items[-most // 2 :]


def all_known(signatures: Sequence[Signature], known: Iterable[Signature]) -> bool:
    """Whether each has a match in shape. One new error among known ones makes the failure new."""
    shapes = {each.shape for each in known}
    return bool(signatures) and all(
        (each in shapes and each.matches(each)) or any(map(each.matches, shapes))
        for each in {each.shape for each in signatures}
    )
