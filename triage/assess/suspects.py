"""The commits that may have broken a test."""

from qtest.triage.git import git
from qtest.triage.model.report import Commit
from qtest.triage.text import clean


def suspects(last_good: str | None, first_bad: str) -> tuple[Commit, ...]:
    """Those after ``last_good`` up to ``first_bad``, newest first. None if this checkout lacks either."""
    if not last_good:
        return ()
    options = ("--no-show-signature", "--format=%H%x00%s%x00%aN", "--end-of-options")
    lines = git("log", *options, f"{last_good}..{first_bad}", "--").split("\n")
    rows = (line.split("\0") for line in lines if line)
    return tuple(Commit(sha, clean(subject, 200), clean(author, 100)) for sha, subject, author in rows)
