"""Small pieces of the sentences that reports are made of."""

from collections.abc import Sequence


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def short(commit: str) -> str:
    """A full hash as git abbreviates it. Any other name stays as it is."""
    return commit[:7] if len(commit) in (40, 64) else commit
