"""The one check of a stored file's version."""

from pathlib import Path

import msgspec

from qtest.triage.errors import InputError

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _Versioned(msgspec.Struct):
    schema: int = 1


def refuse_newer(source: object, field: str, found: int, known: int) -> None:
    """Raise if a stored file's version is one that only a later qtest reads."""
    if found > known:
        raise InputError(f"{source}: has {field} {found}, and this qtest reads up to {known}; upgrade it")


def check_schema(path: Path, content: bytes, known: int) -> None:
    """Refuse newer JSON by name, before its other fields can cause a vaguer error."""
    refuse_newer(path, "schema", msgspec.json.decode(content, type=_Versioned).schema, known)
