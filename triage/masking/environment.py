"""The secrets in this process's own environment, which are masked wherever their values appear."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

from qtest.triage.masking.patterns import MASK, NAMES

SHORTEST = 6
"""A shorter value, or a shorter piece of one, stands in too much ordinary text."""

_SECRET_NAME = re.compile(
    rf"(?:{NAMES})s?(?:$|_(?!FILE|PATH|DIR|NAME|UR[LI]|TYPE|ID|ENV))|_AUTH$|_PAT$", re.I
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_SETTINGS = frozenset({"disabled", "enabled", "default", "required"})
_ELLIPSIS = "..."

_seen: set[tuple[str, str]] = set()
_values: list[str] = []


def learn_secrets(variables: Mapping[str, str] = os.environ) -> None:
    """Take in an environment as it is now. A secret stays known when its variable is gone."""
    fresh = variables.items() - _seen
    _seen.update(fresh)
    secrets = (secret for name, value in fresh for secret in _secrets_in(name, value))
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    _values[:] = sorted(spellings.union(_values), key=len, reverse=True)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    candidates = _URL_PASSWORD.findall(value)
    candidates += map(unquote, list(candidates))
    if _SECRET_NAME.search(name) and not (os.path.isabs(value) and os.path.exists(value)):
        candidates += [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    for secret in candidates:
        # POSTGRES_PASSWORD=postgres hides nothing, and the word is in the names of the project's tests.
        is_placeholder = secret.lower() in name.lower() or value.startswith(f"{secret}://")
        if len(secret) >= SHORTEST and not is_placeholder and secret.lower() not in _SETTINGS:
            yield secret


def _spellings(secret: str) -> set[str]:
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")}


def mask_environment(text: str) -> str:
    for value in _values:
        if value in text:
            text = _without(value, text)
    if _ELLIPSIS in text:
        for value in _values:
            if value[:SHORTEST] in text or value[-SHORTEST:] in text:
                text = _without_ends(value, text)
    return text


def _without(value: str, text: str) -> str:
    """A plain word or number is a secret only where it stands alone."""
    if len(value) < 16 and (value.isalpha() or value.isdigit()):
        return re.sub(rf"(?<![^\W_])(?<!\d\.){value}(?![^\W_])", MASK, text)
    return text.replace(value, MASK)


def _without_ends(value: str, text: str) -> str:
    """pytest and unittest shorten a long value to its two ends."""
    lengths = range(len(value) - 1, SHORTEST - 1, -1)
    pieces = text.split(_ELLIPSIS)
    for index in range(len(pieces) - 1):
        before, after = pieces[index : index + 2]
        if value[:SHORTEST] in before[-len(value) :]:
            start = next((value[:length] for length in lengths if before.endswith(value[:length])), None)
            pieces[index] = before.removesuffix(start) + MASK if start else before
        if value[-SHORTEST:] in after[: len(value)]:
            end = next((value[-length:] for length in lengths if after.startswith(value[-length:])), None)
            pieces[index + 1] = MASK + after.removeprefix(end) if end else after
    return _ELLIPSIS.join(pieces)


learn_secrets()
