"""The one check of a stored file's version."""

import msgspec

from qtest.triage.errors import InputError

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Versioned(msgspec.Struct):
    schema: int = 1


def refuse_newer(source: object, field: str, found: int, known: int) -> None:
    """Raise if a stored file's version is one that only a later qtest reads."""
    if found > known:
        raise InputError(f"{source}: has {field} {found}, and this qtest reads up to {known}; upgrade it")
