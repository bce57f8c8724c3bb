"""The error that reaches users as a message instead of a traceback."""


class InputError(Exception):
    """Wrong usage, or input that cannot be used. The message names the file and the cause."""


def refuse_newer(source: object, field: str, found: int, known: int) -> None:
    """Raise if a stored file's version is one that only a later qtest reads."""
    if found > known:
        raise InputError(f"{source}: has {field} {found}, and this qtest reads up to {known}; upgrade it")
