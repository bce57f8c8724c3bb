"""What a log says about its job's failure."""

from enum import StrEnum

from msgspec import Struct

from qtest.triage.model.results import Results


class Cause(StrEnum):
    """What kind of thing a log line says went wrong."""

    TEST = "test"
    BUILD = "build"
    LINT = "lint"
    INFRA = "infra"
    TIMEOUT = "timeout"
    CRASH = "crash"
    OTHER = "other"


class Finding(Struct, frozen=True, omit_defaults=True):
    """A log line that explains a failure. ``line`` counts from 1, by line feeds."""

    line: int
    text: str
    cause: Cause
    context: tuple[str, ...] = ()
    """The cleaned lines around it, itself included."""
    context_start: int = 0
    """The number of the first line of ``context``."""
    step: str = ""
    rule: str = ""
    """The rule that matched. Empty if general evidence alone chose the line."""
    generic: bool = False
    """The line says only that something failed ("exit code 1"), so it can match no other failure."""


class Explanation(Struct, frozen=True):
    """All that one log says about its job's failure."""

    best: Finding | None = None
    others: tuple[Finding, ...] = ()
    """Further failures that are neither ``best``, its consequences, nor those of ``tests``."""
    tests: Results | None = None
    """The failed tests that the log names, with any passes on retry. Never the full roster."""
    stopped: str = ""
    """Why the test runner stopped before it had run all its tests, if the log says that it did."""
    lines: dict[str, Finding] = {}
    """Per test of ``tests``: the line with its error, or else one that names it."""
    failure_count: int = 0
    """The failures and errors that the totals of all test sessions count."""
