"""The one way to open a report or a log, gzipped or not."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from qtest.triage.errors import InputError

MAX_GZIP_RATIO = 600
"""Logs and reports shrink about twentyfold. Only padding comes near the format's limit of 1,030."""
FREE_GZIP_BYTES = 256 * 2**20


def blocks(path: Path, block_bytes: int, max_bytes: int) -> Iterator[bytes]:
    """The file's content, which is refused as soon as it is known to exceed ``max_bytes``."""
    with path.open("rb") as file:
        stored, size = path.stat().st_size, 0
        read = file.read
        if file.peek().startswith(b"\x1f\x8b"):
            read = gzip.GzipFile(fileobj=file).read
            max_bytes = min(max_bytes, max(FREE_GZIP_BYTES, stored * MAX_GZIP_RATIO))
        try:
            for block in iter(partial(read, block_bytes), b""):
                size += len(block)
                if max(size, stored) > max_bytes:
                    raise InputError(f"{path}: holds more than the limit of {max_bytes:,} bytes")
                yield block
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path}: not a readable gzip file: {error}") from error


def start_of(path: Path, size: int) -> bytes:
    """Enough to tell what kind of file it is. Without its zero bytes, UTF-16 reads like ASCII."""
    return next(blocks(path, size, sys.maxsize), b"").replace(b"\0", b"")
