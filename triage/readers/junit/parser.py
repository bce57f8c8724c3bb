"""Walks a JUnit file with expat, holding one test case at a time."""

from functools import partial
from pathlib import Path
from xml.parsers import expat

from qtest.triage.errors import InputError
from qtest.triage.model.results import Results, ever_failed
from qtest.triage.readers.junit.cases import (
    FAILURE_TAGS,
    OUTPUT_TAGS,
    RETRY_TAGS,
    TEXT_LIMIT,
    CaseElement,
    Child,
)
from qtest.triage.readers.junit.chunks import chunks
from qtest.triage.readers.junit.plain_cases import split
from qtest.triage.readers.junit.producers import UNKNOWN
from qtest.triage.readers.junit.suite import Suite
from qtest.triage.text import clean, clip

MAX_DEPTH = 200
MAX_TAG_BYTES = 16 * 2**20

_SUITE_TAGS = frozenset({"testsuites", "testsuite"})
_CHILD_TAGS = FAILURE_TAGS | RETRY_TAGS | OUTPUT_TAGS | {"skipped", "property"}


class _Refused(Exception):
    """The rest of the file will not be read."""


class _Parser:
    """expat's handlers, and the elements that are open.

    ``case`` holds the attributes of the open test case and ``children`` its finished children.
    While ``child`` is open, text goes to it and nested elements only count in ``depth``.
    """

    def __init__(self) -> None:
        self.results = Results()
        self.suites: list[Suite] = []
        self.case: dict[str, str] | None = None
        self.children: list[Child] = []
        self.child: Child | None = None
        self.depth = 0
        self.parsed = 0
        self.in_cdata = False
        self.encoding: str | None = None
        self.is_junit = False
        self.claimed_failures = False
        self.expat = expat.ParserCreate(intern={})
        self.expat.buffer_text = True
        self.expat.XmlDeclHandler = self._declared
        self.expat.StartElementHandler = self._start_root
        self.expat.EndElementHandler = self._end
        self.expat.StartCdataSectionHandler = partial(setattr, self, "in_cdata", True)
        self.expat.EndCdataSectionHandler = partial(setattr, self, "in_cdata", False)
        self.expat.EntityDeclHandler = self._refuse_entity

    def feed(self, path: Path) -> None:
        for chunk in chunks(path):
            for part in split(chunk, self.encoding, self._between_cases):
                if isinstance(part, bytes):
                    self._parse(part)
                else:
                    self.suites[-1].add_plain(part)
            if self.parsed - self.expat.CurrentByteIndex > MAX_TAG_BYTES:
                raise _Refused(f"holds a tag longer than the limit of {MAX_TAG_BYTES >> 20} MiB")
        self.expat.Parse(b"", True)

    def _parse(self, data: bytes) -> None:
        self.parsed += len(data)
        self.expat.Parse(data)

    def _between_cases(self) -> bool:
        is_open = self.case is not None or self.child or self.in_cdata
        return bool(self.suites) and not is_open and self.expat.CurrentByteIndex == self.parsed

    def salvage(self) -> None:
        """Close what a cut left open. An unfinished case counts only if it had already failed."""
        if self.child:
            self._end_child(self.child)
        if any(child.tag in FAILURE_TAGS for child in self.children):
            self._end("testcase")
        while self.suites:
            self._end_suite()

    def _declared(self, _version: str, encoding: str | None, _standalone: int) -> None:
        self.encoding = encoding

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise _Refused(f"declares the XML entity {name!r}, and entities are never expanded")

    def _start_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag not in _SUITE_TAGS:
            raise _Refused(f"its root element is <{tag}>, not <testsuites> or <testsuite>")
        self.is_junit = True
        self.expat.StartElementHandler = self._start
        self._start(tag, attributes)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "testcase" and self.case is None and self.child is None:
            self.case = attributes
        elif tag in _CHILD_TAGS and self.child is None:
            self.child = Child(tag, attributes)
            self.expat.CharacterDataHandler = self._text
            self.expat.EndElementHandler = self._end_within_child
        elif self.child:
            self.depth += 1
        elif tag == "testcase":
            self._end(tag)  # A case inside a case: both count.
            self.case = attributes
        elif tag in _SUITE_TAGS:
            self.suites.append(Suite(attributes, self.suites[-1].producer if self.suites else UNKNOWN))
            self.claimed_failures |= any(
                attributes.get(key, "").strip("0 ") for key in ("failures", "errors")
            )
        if self.depth > MAX_DEPTH or len(self.suites) > MAX_DEPTH:
            raise _Refused(f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _text(self, text: str) -> None:
        if self.child:
            self.child.text = clip(self.child.text + text, 8 * TEXT_LIMIT)

    def _end_within_child(self, _tag: str) -> None:
        if self.depth:
            self.depth -= 1
        elif self.child:
            self._end_child(self.child)

    def _end_child(self, child: Child) -> None:
        self.child = None
        self.expat.CharacterDataHandler = None
        self.expat.EndElementHandler = self._end
        (self.suites[-1].children if self.case is None else self.children).append(child)

    def _end(self, tag: str) -> None:
        if tag == "testcase" and self.case is not None:
            self.suites[-1].add(CaseElement(self.case, self.children))
            self.case = None
            self.children = []
        elif tag in _SUITE_TAGS:
            self._end_suite()

    def _end_suite(self) -> None:
        finished = self.suites.pop().finish()
        if len(finished) > len(self.results):
            finished, self.results = self.results, finished  # Copy the smaller into the larger.
        self.results.absorb(finished, as_retries=False)


def _with_its_line(error: expat.ExpatError, path: Path) -> expat.ExpatError:
    """The same error from a parser that has seen the plain cases too, and so has counted their lines."""
    plain = expat.ParserCreate()
    try:
        for chunk in chunks(path):
            plain.Parse(chunk)
        plain.Parse(b"", True)
    except expat.ExpatError as placed:
        return placed
    return error


def read_junit(path: Path) -> Results:
    """All that the report holds, with a gap if it is not whole. Raises if it is no JUnit report at all."""
    parser = _Parser()
    try:
        parser.feed(path)
    except (expat.ExpatError, _Refused, InputError, OSError, LookupError, ValueError) as error:
        found = _with_its_line(error, path) if isinstance(error, expat.ExpatError) else error
        cause = clean(str(found).removeprefix(f"{path}: "))
        if not parser.is_junit:
            raise InputError(f"{path}: not a readable JUnit report: {cause}") from error
        parser.salvage()
        parser.results.gaps.append(f"cut short or damaged: {cause}")
    results = parser.results
    failed = results.errors or any(map(ever_failed, results.tries.values()))
    if parser.claimed_failures and not failed:
        results.gaps.append("its header counts failures that no test case shows")
    results.gaps = [f"{path.name}: {gap}" for gap in dict.fromkeys(results.gaps)]
    return results
