"""Streams a log as windows of bytes without colours, so that memory does not grow with its size."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

import webencodings
from ahocorasick_rs import BytesAhoCorasick, Implementation

from qtest.triage.files import blocks
from qtest.triage.logs.lines import Line, text_of
from qtest.triage.text import strip_escapes

MAX_BYTES = 4 * 2**30
CHUNK_BYTES = 256 * 2**10
DFA_AFTER_BYTES = 4 * 2**20
"""A DFA searches several times faster, but most logs are read in less time than it takes to build."""


class Literals:
    """Texts that one pass over a window finds all at once."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self._searched = 0
        self._automaton = self._built(Implementation.ContiguousNFA)

    def _built(self, implementation: Implementation) -> BytesAhoCorasick:
        return BytesAhoCorasick([text.encode() for text in self.texts], implementation=implementation)

    def find(self, data: bytes) -> list[tuple[int, int, int]]:
        if self._searched <= DFA_AFTER_BYTES < self._searched + len(data):
            self._automaton = self._built(Implementation.DFA)
        self._searched += len(data)
        return self._automaton.find_matches_as_indexes(data, overlapping=True)


class Window:
    """One chunk of whole lines, between the chunks that give those lines their neighbours."""

    def __init__(self, before: bytes, chunk: bytes, after: bytes, first_number: int) -> None:
        self._data = b"".join((before, chunk, after))
        # With the line feed before it, so that a text can ask for the start of a line as for its end.
        self._offset = len(before) - 1
        self._chunk = before[-1:] + chunk
        self._pieces = self._chunk.replace(b"\r", b"\n")
        self._first_number = first_number
        self._counted = 1, first_number
        """The furthest position whose line number is known, and that number."""

    def lines_with(self, literals: Literals) -> Iterator[tuple[Line, frozenset[str]]]:
        """Each line that holds any of the texts, with those that it holds. No other line is even decoded."""
        pieces, offset, number, start, end = self._pieces, self._offset, self._first_number, 1, 0
        line: Line | None = None
        found: list[str] = []
        for index, _, stop in literals.find(pieces):
            if stop > end + 1:
                if line:
                    yield line, frozenset(found)
                previous, found = start, []
                start, end = pieces.rfind(b"\n", 0, stop - 1) + 1, pieces.find(b"\n", stop - 1)
                number += self._chunk.count(b"\n", previous, start)
                line = Line(number, text_of(pieces[start:end]), self._data, offset + start, offset + end)
            found.append(literals.texts[index])
        if line:
            self._counted = start, number
            yield line, frozenset(found)

    def last_line(self) -> Line:
        """An empty line that stands right after the chunk."""
        (position, number), end = self._counted, self._offset + len(self._chunk)
        return Line(number + self._chunk.count(b"\n", position), "", self._data, end, end)


class Log:
    """A log file. If it begins with lines that end in a carriage return alone, ``returns`` counts them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.returns = 0

    def windows(self) -> Iterator[Window]:
        """At least one window, even of an empty file."""
        before, number = b"\n", 1
        for chunk, after in pairwise(chain(self._chunks(), [b""])):
            yield (window := Window(before, chunk, after, number))
            before, number = chunk or before, window.last_line().number

    def _chunks(self) -> Iterator[bytes]:
        texts, _ = webencodings.iter_decode(blocks(self._path, CHUNK_BYTES, MAX_BYTES), "utf-8")
        fed = False
        for text in _whole_lines(texts):
            chunk = strip_escapes(text).encode()
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n")
            fed = fed or chunk.find(b"\n", 0, -1) >= 0
            if not fed:
                self.returns += chunk.count(b"\r")
                fed, chunk = chunk.endswith(b"\n"), chunk.replace(b"\r", b"\n")
            yield chunk


def _whole_lines(texts: Iterable[str]) -> Iterator[str]:
    """Chunks that end where a line does. A line longer than a block goes on as a new piece of it."""
    rest = ""
    for text in texts:
        cut = text.rfind("\n") + 1 or text.rfind("\r") + 1
        if cut:
            yield rest + text[:cut]
            rest = text[cut:]
        elif len(rest) >= CHUNK_BYTES:
            yield rest + "\r"
            rest = text
        else:
            rest += text
    yield rest + "\n" if rest else ""
