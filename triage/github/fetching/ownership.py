"""Works out which attempt of which job uploaded an artifact. GitHub records neither."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from itertools import pairwise

from qtest.triage.github.checks.check import ABOUT_TESTS, Check
from qtest.triage.github.models import Artifact, WorkflowJob

ATTEMPT = re.compile(r"[-_. ]*attempt[-_. ]?(\d{1,3})", re.IGNORECASE)

_CLOCK_SLACK = timedelta(seconds=2)
_WORD = re.compile(r"[a-z]+|\d+(?:\.\d+)*")
_UPLOAD_STEP = re.compile(r"upload|artifact|archive", re.IGNORECASE)


def possible_owners(artifact: Artifact, checks: Sequence[Check], claimed_job: str = "") -> list[Check]:
    """The checks that fit best, one attempt of each. More than one means that there is no telling."""
    stated = ATTEMPT.search(artifact.name)
    words = _words(ATTEMPT.sub("", artifact.name))
    # The strongest clue comes first. Later ones only break ties.
    clues: list[Callable[[WorkflowJob], object]] = [
        lambda job: not stated or job.run_attempt == int(stated[1]),
        lambda job: claimed_job in (job.name, job.name.rpartition(" / ")[2]),
        lambda job: _was_running(job, artifact),
        lambda job: _likeness(words, _words(job.name)),
        lambda job: any(_UPLOAD_STEP.search(step.name) for step in job.steps if step.conclusion != "skipped"),
        lambda job: bool(ABOUT_TESTS.search(job.name)),
    ]
    fits = [
        (tuple(clue(check.job) for clue in clues), check)
        for check in checks
        if check.job and _had_started(check.job, artifact)
    ]
    best = max((fit for fit, _ in fits), default=None)
    return list({check.key: check for fit, check in fits if fit == best}.values())


def _had_started(job: WorkflowJob, artifact: Artifact) -> bool:
    return not (
        job.started_at and artifact.created_at and job.started_at > artifact.created_at + _CLOCK_SLACK
    )


def _was_running(job: WorkflowJob, artifact: Artifact) -> bool:
    return not (
        job.completed_at and artifact.created_at and job.completed_at + _CLOCK_SLACK < artifact.created_at
    )


@cache
def _words(name: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(name.lower()))


def _likeness(artifact: Sequence[str], job: Sequence[str]) -> tuple[int, int, bool]:
    """Shared words, then shared neighbours, which tell shard 1 of 2 from shard 2 of 2."""
    return (
        len(set(artifact) & set(job)),
        len(set(pairwise(artifact)) & set(pairwise(job))),
        set(job) <= set(artifact),
    )
