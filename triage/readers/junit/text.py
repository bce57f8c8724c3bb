"""Hands an XML file to expat as text that it accepts."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path

CHUNK = 2**18

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)""")
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF8: "utf-8-sig"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_MARKS |= {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}

# XML forbids control characters, yet runners copy coloured output into their reports.
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\r")
_CONTROL_REFERENCE = re.compile(r"&#(?:x0*(?:[0-8bcef]|1[\da-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));", re.I)


def _encoding(head: bytes) -> str:
    """As the XML specification has it: the byte order mark, else the declaration, else UTF-8."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    declared = _DECLARED.match(head)
    name = declared[1].decode() if declared else "utf-8"
    # .NET declares UTF-16 in files that it saves as UTF-8; a declaration we could read is not UTF-16.
    return "utf-8" if name.lower().startswith("utf-16") else name


def chunks(path: Path) -> Iterator[str]:
    """The file, plain or gzipped, from its first tag on."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as raw:
        text = io.TextIOWrapper(raw, _encoding(raw.peek(256)), errors="replace", newline="")
        chunk = text.read(CHUNK).lstrip()
        while chunk:
            while "&" in chunk[-10:] and len(chunk) < 2 * CHUNK and (rest := text.read(10)):
                chunk += rest  # Keeps a character reference in one piece.
            chunk = chunk.encode(errors="replace").translate(None, _CONTROLS).decode()
            yield _CONTROL_REFERENCE.sub("", chunk) if "#" in chunk else chunk
            chunk = text.read(CHUNK)
