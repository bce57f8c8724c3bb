"""Gives tests the examples of the manual, so that none can go stale."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    """The fenced blocks of one language in a page such as ``docs/verdicts.md``, in order."""
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert found, f"{page} has no {language} example"
    return found
