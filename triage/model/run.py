"""A run and its jobs."""

from datetime import datetime
from pathlib import Path

from msgspec import Struct

from qtest.triage.model.findings import Explanation
from qtest.triage.model.results import Results

FAILED = frozenset({"failure", "timed_out", "startup_failure"})
"""The conclusions of a job that failed."""
WAITING = frozenset({None, "cancelled", "action_required", "stale"})
"""The conclusions of a job that has yet to give its signal."""


class Job(Struct, frozen=True):
    """One attempt of one CI job."""

    name: str
    config: str
    conclusion: str | None
    """GitHub's word, or ``None`` while pending."""
    results: Results
    attempt: int = 1
    step: str = ""
    url: str = ""
    has_report: bool = True
    """False for a job that lists no test report, such as a build or a linter."""
    log: Path | None = None
    explanation: Explanation | None = None
    """``None`` if there is no readable log, or the job succeeded."""
    unread: bool = False
    """It succeeded, and its reports exist but are not here. Nobody can tell which tests it ran."""


class Run(Struct, frozen=True):
    """All jobs that tested one commit. Without ``pull_request`` it is a trunk run."""

    id: str
    commit: str
    jobs: tuple[Job, ...]
    branch: str = ""
    pull_request: int | None = None
    base: str | None = None
    base_branch: str = ""
    """The branch that a change is to be merged into. Runs of other branches say nothing about it."""
    ancestors: tuple[str, ...] = ()
    """The trunk commits before ``base``, nearest first, where the writer knew them."""
    time: datetime | None = None
    changed_files: tuple[str, ...] = ()
    renamed_files: dict[str, str] = {}
    """From the old name to the new."""
    notes: tuple[str, ...] = ()
    """What the reader left aside, for the report to mention."""


def same_commit(one: str, other: str) -> bool:
    """Whether two names are equal, or one is a full hash and the other abbreviates it."""
    short, full = sorted((one, other), key=len)
    return one == other or (len(short) >= 7 and len(full) in (40, 64) and full.startswith(short))
