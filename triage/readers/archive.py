"""Unpacks zip archives that nobody has vetted."""

import lzma
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE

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
            _rename_namesakes(archive, members)
            zipped.extractall(target, members)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{archive}: not a readable zip archive: {error}") from error
    return size


def _rename_namesakes(archive: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    """Keeps a member from overwriting another of its name. A ``run.json`` could not say which it means."""
    copies: dict[PurePosixPath, dict[int, int]] = defaultdict(dict)
    has_run_file = any(PurePosixPath(member.filename).name == RUN_FILE for member in members)
    for member in members:
        path = PurePosixPath(*(part for part in member.filename.split("/") if part != ".."))
        if earlier := copies[path].setdefault(member.CRC, len(copies[path])):
            if has_run_file:
                raise InputError(f"{archive}: holds two different files named {path}")
            member.filename = str(path.parent / f"({earlier + 1}) {path.name}")
