"""Discounts the errors that a job also prints when it passes."""

import re
from contextlib import suppress
from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.logs.hits import Hit
from qtest.triage.logs.reading import Literals, Log

_VOLATILE = re.compile(r"\b[0-9a-f]{7,}\b|0x[0-9a-f]+|[1-9]\d*|\ufffd|…")
_LITERAL_LENGTH = 40


def without_usual(hits: list[Hit], passing: Path) -> list[Hit]:
    """The hits whose line, numbers aside, is not in the passing log. A step's exit always stays."""
    unusual = {_steady_parts(hit.line.text) for hit in hits if not hit.rule.role}
    texts = {max(parts, key=len).strip()[:_LITERAL_LENGTH] for parts in unusual} - {""}
    if not texts:
        return hits
    literals = Literals(list(texts))
    # The passing log is a help only: damage to it must not cost the failed one its explanation.
    with suppress(InputError):
        for window in Log(passing).windows():
            unusual.difference_update(_steady_parts(line.text) for line, _ in window.lines_with(literals))
    return [hit for hit in hits if hit.rule.role or _steady_parts(hit.line.text) in unusual]


def _steady_parts(text: str) -> tuple[str, ...]:
    return tuple(_VOLATILE.split(text.strip()))
