"""Finds the line of a CI log that explains its failure, and the failed tests that it names."""

import gzip
import re
from pathlib import Path

from triage.config import Config
from triage.records import Cause, Explanation, Finding

_ERROR = re.compile(r"\w*Error: |\berror: |\bFAILED\b")


def explain(path: Path, config: Config = Config(), passing: Path | None = None, step: str = "") -> Explanation:  # noqa: B008
    """Read one log, plain or gzip. ``passing`` is a passing log of that job, ``step`` the failed step."""
    best = None
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        for number, raw in enumerate(stream, 1):
            text = raw[:1000].decode(errors="replace").strip()
            if _ERROR.search(text):
                best = Finding(number, text, Cause.OTHER, step=step)
    return Explanation(best)
