"""The one cleaner of foreign text. It strips escapes, then masks secrets, then clips.

The order matters: a secret is not recognised with a colour code inside it, nor once it is cut in half.
"""

import hashlib
import re
from collections.abc import Iterable

from qtest.triage.masking import MASK, mask, tagged

_MARGIN = 2**16
"""How far above its limit a huge text is first cut, to spare masking what nobody will see."""
# Each pattern stands under its first character, since looking for that is far faster than a failed search.
_ESCAPES = {
    # Colours and cursor moves, Jenkins's hidden notes, titles and links, and character sets.
    "\x1b": re.compile(
        r"\x1b(?:\[(?:8mha:[^\x1b\n]*|[0-?]*+[@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])"
    ),
    # Colours whose escape character a pager or a JUnit writer has spelled out.
    "^": re.compile(r"\^\[\[[0-9;]*[mK]"),
    "#": re.compile(r"#x1B\[[0-9;]*[mK]"),
}
# Control characters, halves of surrogate pairs, and the marks that reorder text or break lines unseen.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def strip_escapes(text: str) -> str:
    for first, pattern in _ESCAPES.items():
        if first in text:
            text = pattern.sub("", text)
    return text


def without_controls(text: str) -> str:
    return _UNPRINTABLE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def clean(text: str, limit: int | None = None) -> str:
    """Text that is safe to store and to show. Beyond ``limit`` characters, its middle is left out."""
    if limit is not None:
        text = clip(text, limit + _MARGIN)
    text = mask(without_controls(strip_escapes(text)))
    return text if limit is None else clip(text, limit)


def clip(text: str, limit: int) -> str:
    """Both ends. Text that streams in is clipped far above its limit, so that cleaning drops that cut."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[: limit - half - 1]}…{text[-half:]}"


def clean_id(name: str) -> str:
    """A test's id or label without secrets. Names that differ only in a secret stay distinct."""
    visible = strip_escapes(name)
    masked = mask(visible)
    if masked == visible:
        return name
    digest = hashlib.pbkdf2_hmac(
        "sha256", name.encode(errors="replace"), masked.encode(errors="replace"), 1000
    )
    before, _, after = masked.rpartition(MASK)
    return before + tagged(digest) + after


def any_secret(names: Iterable[str]) -> bool:
    """Whether ``clean_id`` may change one of them. That is far quicker to ask of many than of each."""
    visible = strip_escapes("\n".join(names))
    return mask(visible) != visible
