"""Reads and writes the files that are one JSON object, which people also write by hand."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from qtest.triage.errors import InputError
from qtest.triage.formats.version import UNREADABLE, Versioned, refuse_newer
from qtest.triage.text import clean

T = TypeVar("T")


def read_fields(path: Path, schema: int, max_bytes: int) -> dict[str, Any]:
    """A newer file is refused by name, before its other fields can cause a vaguer error."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")
    try:
        fields = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8: {error}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path}: not a JSON object")
    refuse_newer(path, "schema", converted(path, fields, Versioned).schema, schema)
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The later of two would silently replace the earlier, with the jobs or reports that it lists."""
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise ValueError(f"the key {clean(key, 80)!r} stands {times} times in one object")
    return dict(pairs)


def converted(path: Path, fields: object, kind: type[T]) -> T:
    """By way of JSON, which refuses text that could not be stored again."""
    try:
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind, strict=False)
    except UNREADABLE as error:
        raise InputError(f"{path}: {error}") from error


def write_document(path: Path, document: object, indent: int) -> None:
    """Replace the file in one step, so that a reader never finds half of it."""
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(document), indent=indent) + b"\n")
    draft.replace(path)
