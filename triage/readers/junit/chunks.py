"""A report's bytes in the pieces that expat gets. expat decodes them itself."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from qtest.triage.files import blocks

CHUNK = 2**18
MAX_BYTES = 4 * 2**30
VALUE_ENDS = 2**16
"""The bytes kept at each end of a longer attribute, which expat would scan anew with each piece."""

# XML forbids control characters, yet runners copy coloured output into their reports.
_ESCAPE = re.compile(rb"\x1b|&#(?:x0*1[bB]|0*27);")
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\r")
_CONTROL_REFERENCE = re.compile(rb"&#(?:x0*(?:[0-8bcef]|1[\da-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));", re.I)

_UNFINISHED_TAG = re.compile(rb"""<\w(?:[^"'>]++|"[^"]*+"|'[^']*+')*+(?:["'](?P<value>.*))?\Z""", re.DOTALL)
_UNFINISHED_REFERENCE = re.compile(rb"&[#\w]*\Z")
_LAST_CHARACTER = re.compile(rb"(?:&[#\w]{0,10}|[\xc0-\xff][\x80-\xbf]{0,3})\Z")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def chunks(path: Path) -> Iterator[bytes]:
    stream = blocks(path, CHUNK, MAX_BYTES)
    first = next(stream, b"").lstrip()
    if b"<test" not in first:  # Bytes can be mended only where markup is spelled in ASCII, unlike UTF-16.
        return chain([first], stream)
    # The declaration goes ahead, so that the encoding of all the rest is known.
    declaration, bracket, rest = first.partition(b">")
    return map(_without_controls, _whole_tags(chain([declaration + bracket, rest], stream)))


def _without_controls(chunk: bytes) -> bytes:
    """The escape character gets pytest's spelling, so that its colour code is stripped with the others."""
    if b"\x1b" in chunk or b"#" in chunk:
        chunk = _CONTROL_REFERENCE.sub(b"", _ESCAPE.sub(b"#x1B", chunk))
    return chunk.translate(None, _CONTROLS)


def _whole_tags(stream: Iterator[bytes]) -> Iterator[bytes]:
    """Pieces that end neither within a start tag nor within a character reference."""
    rest = b""
    for block in stream:
        data = rest + block
        if tag := _UNFINISHED_TAG.match(data, max(data.rfind(b"<"), 0)):
            value = tag["value"] or b""
            cut, rest = tag.start(), data[tag.start() : len(data) - len(value)] + _ends(value)
        else:
            reference = _UNFINISHED_REFERENCE.search(data, max(len(data) - 10, 0))
            cut = reference.start() if reference else len(data)
            rest = data[cut:]
        if len(rest) > 32 * VALUE_ENDS:  # No runner writes such a tag, and the parser has a limit for it.
            cut, rest = len(data), b""
        yield data[:cut]
    yield rest


def _ends(value: bytes) -> bytes:
    if len(value) <= 2 * VALUE_ENDS:
        return value
    return _LAST_CHARACTER.sub(b"", value[:VALUE_ENDS]) + value[-VALUE_ENDS:].lstrip(_CONTINUATION_BYTES)
