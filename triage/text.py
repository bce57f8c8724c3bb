"""The one cleaner of foreign text. It strips escapes, then masks secrets, then clips.

The order matters: a secret is not recognised with a colour code inside it, nor once it is cut in half.
"""

import hashlib
import re

from qtest.triage.masking import MASK, mask, tagged

ESCAPES = (
    # Colours and cursor moves, Jenkins's hidden notes, titles and links, and character sets.
    r"\x1b(?:\[(?:8mha:[^\x1b\n]*|[0-?]*+[@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])"
    # Colours whose escape character a pager or pytest's JUnit writer has spelled out.
    r"|\^\[\[[0-9;]*[mK]|#x1B\[[0-9;]*[mK]"
)
_ESCAPES = re.compile(ESCAPES)
# Control characters, halves of surrogate pairs, and the marks that reorder text or break lines unseen.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str, limit: int | None = None) -> str:
    """Text that is safe to store and to show. Beyond ``limit`` characters, its middle is left out."""
    text = mask(_UNPRINTABLE.sub("", _ESCAPES.sub("", text)).replace("\r\n", "\n").replace("\r", "\n"))
    return text if limit is None else clip(text, limit)


def clip(text: str, limit: int) -> str:
    """Both ends. Text that streams in is clipped far above its limit, so that cleaning drops that cut."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[: limit - half - 1]}…{text[-half:]}"


def clean_id(name: str) -> str:
    """A test's id or label without secrets. Names that differ only in a secret stay distinct."""
    visible = _ESCAPES.sub("", name)
    masked = mask(visible)
    if masked == visible:
        return name
    digest = hashlib.pbkdf2_hmac(
        "sha256", name.encode(errors="replace"), masked.encode(errors="replace"), 1000
    )
    before, _, after = masked.rpartition(MASK)
    return before + tagged(digest) + after
