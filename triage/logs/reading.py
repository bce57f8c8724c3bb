"""Streams a log as windows of bytes without colours, so that memory does not grow with its size."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, cast

from ahocorasick_rs import BytesAhoCorasick, Implementation

from qtest.triage.errors import InputError
from qtest.triage.logs.lines import Line, clean

MAX_BYTES = 4 * 2**30
MAX_GZIP_RATIO = 600
"""Logs shrink about twentyfold. Only padding comes near the format's limit of 1,030."""
FREE_GZIP_BYTES = 256 * 2**20
CHUNK_BYTES = 256 * 2**10

_ESCAPES = re.compile(
    rb"\x1b(?:\[(?:8mha:[^\x1b\n]*|[0-?]*+[@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])"
)
_PRINTED_ESCAPES = re.compile(rb"\^\[\[[0-9;]*[mK]")


class Literals:
    """Texts that one pass over a window finds all at once."""

    def __init__(self, texts: Sequence[str], *, lasting: bool = True) -> None:
        self.texts = texts
        # A DFA searches several times faster, and takes far more time and memory to build.
        implementation = Implementation.DFA if lasting else Implementation.ContiguousNFA
        self._automaton = BytesAhoCorasick([text.encode() for text in texts], implementation=implementation)

    def find(self, data: bytes) -> list[tuple[int, int, int]]:
        return self._automaton.find_matches_as_indexes(data, overlapping=True)


class Window:
    """One chunk of whole lines, between the chunks that give those lines their neighbours."""

    def __init__(self, before: bytes, chunk: bytes, after: bytes, first_number: int) -> None:
        self._data = before + chunk + after
        # With the line feed before it, so that a text can ask for the start of a line as for its end.
        self._offset = len(before) - 1
        self._chunk = before[-1:] + chunk
        self._pieces = self._chunk.replace(b"\r", b"\n")
        self._first_number = first_number

    def lines_with(self, literals: Literals) -> Iterator[tuple[Line, frozenset[str]]]:
        """Each line that holds any of the texts, with those that it holds. No other line is even decoded."""
        pieces, offset, number, start, end = self._pieces, self._offset, self._first_number, 1, 0
        line: Line | None = None
        found: set[str] = set()
        for index, _, stop in literals.find(pieces):
            if stop > end + 1:
                if line:
                    yield line, frozenset(found)
                previous, found = start, set()
                start, end = pieces.rfind(b"\n", 0, stop - 1) + 1, pieces.find(b"\n", stop - 1)
                number += self._chunk.count(b"\n", previous, start)
                line = Line(number, clean(pieces[start:end]), self._data, offset + start, offset + end)
            found.add(literals.texts[index])
        if line:
            yield line, frozenset(found)

    def last_line(self) -> Line:
        """An empty line that stands right after the chunk."""
        end = self._offset + len(self._chunk)
        return Line(self._first_number + self._chunk.count(b"\n", 1), "", self._data, end, end)


def windows(path: Path) -> Iterator[Window]:
    """At least one window, even of an empty file."""
    before, number = b"\n", 1
    for chunk, after in pairwise(chain(map(_without_escapes, _whole_lines(_blocks(path))), [b""])):
        yield Window(before, chunk, after, number)
        before, number = chunk or before, number + chunk.count(b"\n")


def _without_escapes(chunk: bytes) -> bytes:
    # Looking for one byte is many times faster than a search that finds nothing.
    if b"\x1b" in chunk:
        chunk = _ESCAPES.sub(b"", chunk)
    if b"^" in chunk:
        chunk = _PRINTED_ESCAPES.sub(b"", chunk)
    return chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Chunks that end where a line does. A line longer than a block goes on as a new piece of it."""
    rest = b""
    for block in blocks:
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if cut:
            yield rest + block[:cut]
            rest = block[cut:]
        elif len(rest) >= CHUNK_BYTES:
            yield rest + b"\r"
            rest = block
        else:
            rest += block
    yield rest + b"\n" if rest else b""


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream: IO[bytes] = file
        stored, limit = path.stat().st_size, MAX_BYTES
        if file.peek().startswith(b"\x1f\x8b"):
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            limit = min(limit, max(FREE_GZIP_BYTES, stored * MAX_GZIP_RATIO))
        elif file.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            stream = cast(IO[bytes], codecs.EncodedFile(file, "utf-8", "utf-16", "replace"))
        size = 0
        try:
            for block in iter(partial(stream.read, CHUNK_BYTES), b""):
                size += len(block)
                if max(size, stored) > limit:
                    raise InputError(f"{path}: holds more than the limit of {limit:,} bytes of log")
                yield block
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path}: not a readable gzip file: {error}") from error
