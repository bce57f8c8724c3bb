"""Unpacks zip archives that nobody has vetted."""

import lzma
import zipfile
import zlib
from pathlib import Path

from qtest.triage.errors import InputError

MAX_MEMBERS = 50_000
MAX_EXPANDED_BYTES = 4 * 2**30


def unpack(archive: Path, target: Path, budget: int = MAX_EXPANDED_BYTES) -> int:
    """Extract into ``target`` and return the bytes written, or refuse before writing anything.

    ``zipfile`` keeps every member inside ``target``, makes no links, and stops at the size that a
    member declares, so the declared sizes can be trusted.
    """
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            size = sum(member.file_size for member in members)
            if len(members) > MAX_MEMBERS:
                raise InputError(f"{archive}: holds {len(members):,} files; the limit is {MAX_MEMBERS:,}")
            if size > budget:
                raise InputError(f"{archive}: expands to {size:,} bytes; the limit is {budget:,}")
            zipped.extractall(target)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{archive}: not a readable zip archive: {error}") from error
    return size
