"""Copies a run folder for the user to keep, with its secrets masked. GitHub masks none in artifacts."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec
from msgspec.structs import replace

from qtest.triage.errors import InputError
from qtest.triage.files import blocks
from qtest.triage.formats.run_file import JobEntry, RunFile, write_run_file
from qtest.triage.readers.archive import MAX_EXPANDED_BYTES
from qtest.triage.text import clean, clean_id

_BLOCK_BYTES = 2**20


def keep(run_file: RunFile, source: Path, target: Path) -> None:
    """A report that cannot be masked is listed but absent, so that triage still sees a gap."""
    target.mkdir(parents=True, exist_ok=True)
    numbers = count(1)

    def copy(name: str, suffix: str, mask: Callable[[Path, Path], None]) -> str:
        kept = f"{next(numbers)}{suffix}"
        with suppress(InputError, OSError, ValueError, LookupError, ElementTree.ParseError, RecursionError):
            mask(source / name, target / kept)
        return kept

    def copy_job(job: JobEntry) -> JobEntry:
        return replace(
            job,
            log=job.log and copy(job.log, ".log", _mask_log),
            junit=tuple(copy(name, ".xml", _mask_junit) for name in job.junit or ()),
            journal=job.journal and copy(job.journal, ".jsonl", _mask_journal),
        )

    write_run_file(target, replace(run_file, jobs=tuple(map(copy_job, run_file.jobs))))


def _mask_log(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8", errors="replace") as log, target.open("w", encoding="utf-8") as kept:
        while lines := log.readlines(_BLOCK_BYTES):
            kept.write(clean("".join(lines)))


def _mask_junit(source: Path, target: Path) -> None:
    root = ElementTree.fromstring(b"".join(blocks(source, _BLOCK_BYTES, MAX_EXPANDED_BYTES)))
    for element in root.iter():
        element.text, element.tail = clean(element.text or ""), clean(element.tail or "")
        if element.tag == "property" and "value" in element.attrib:
            # The name is what shows that the value is a secret.
            pair = clean(f"{element.get('name')}={element.get('value')}")
            element.set("value", pair.removeprefix(f"{element.get('name')}="))
        for name, value in element.items():
            element.set(name, clean_id(value) if name in ("name", "classname") else clean(value))
    target.write_bytes(ElementTree.tostring(root, encoding="utf-8"))


def _mask_journal(source: Path, target: Path) -> None:
    with source.open("rb") as journal, target.open("wb") as kept:
        for line in journal:
            try:
                kept.write(msgspec.json.encode(_masked(msgspec.json.decode(line))) + b"\n")
            except msgspec.DecodeError:
                kept.write(b"damaged\n")


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean_id(key): _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return clean_id(value) if isinstance(value, str) else value
