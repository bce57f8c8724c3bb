"""pytest's arguments as they are stored: without secrets."""

from collections.abc import Sequence

from qtest.triage.errors import InputError
from qtest.triage.masking import MASK
from qtest.triage.text import clean


def masked(words: Sequence[str]) -> tuple[str, ...]:
    """A value that its option's name shows to be secret is joined to it, as in ``--token=***``."""
    result: list[str] = []
    for word in words:
        follows_option = bool(result) and result[-1].startswith("--") and "=" not in result[-1]
        joined = clean(f"{result[-1]}={word}") if follows_option and not word.startswith("-") else ""
        if MASK in joined and MASK not in word:
            result[-1] = joined
        else:
            result.append(cleaned if MASK in (cleaned := clean(word)) else word)
    return tuple(result)


def resupplied(stored: Sequence[str], given: Sequence[str], source: object) -> tuple[str, ...]:
    """The stored words and then the given ones, which must replace each option that was masked."""
    kept: list[str] = []
    for word in stored:
        if MASK not in word:
            kept.append(word)
            continue
        is_value = not word.startswith("-") and bool(kept) and kept[-1].startswith("-")
        option = (kept.pop() if is_value else word).partition("=")[0]
        if not any(each.startswith(option) for each in given):
            raise InputError(f"{source}: a secret in the argument {option} was not stored; give it again")
    return (*kept, *given)
