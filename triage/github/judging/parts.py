"""Divides a commit's checks by the code that they tested, and adds up the reports on each part.

A push tests the head alone, a pull request its merge, and a run that a label starts a newer merge.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import astuple, replace

from qtest.triage.formats.run_file import JobEntry
from qtest.triage.github.checks.check import Check, Key, series
from qtest.triage.github.judging.bases import Base
from qtest.triage.github.models import WorkflowRun
from qtest.triage.model.report import Changes, Counts, Failure, Report, worst_status

# If several events ran one job on a commit, the first of these is the one that counts.
_EVENTS = ("pull_request", "merge_group", "pull_request_target", "push")


@dataclass(frozen=True)
class Part:
    base: Base
    checks: list[Check]
    repeats: str = ""
    """The event, if these are jobs that another event ran too."""

    def with_pending(self, keys: Collection[Key]) -> "Part":
        checks = [
            dataclasses.replace(each, conclusion=None) if each.key in keys else each for each in self.checks
        ]
        return Part(self.base, checks, self.repeats)

    def shown(self, name: str) -> str:
        return f"{name} ({self.repeats})" if self.repeats else name

    def shown_job(self, job: JobEntry) -> JobEntry:
        """It keeps the config that its plain name gives it, which is the one that trunk has."""
        return replace(job, name=self.shown(job.name), config=job.config or job.name) if self.repeats else job


def divide(checks: Sequence[Check], base_of: Callable[[WorkflowRun | None], Base]) -> list[Part]:
    """The main part comes first, and has the checks from outside Actions."""
    ran = {check.key for check in checks if check.conclusion != "skipped"}
    seen: set[Key] = set()
    groups: dict[tuple[Base, str], list[Check]] = defaultdict(list)
    for tries in series(sorted((check for check in checks if check.run), key=_event_rank)):
        last = tries[-1]
        if last.conclusion == "skipped" and (last.key in ran or last.key in seen):
            continue
        base = base_of(last.run)
        # An attempt on another base tested other code, so a later one replaces it and is no retry.
        groups[base, last.event if last.key in seen else ""] += [
            each for each in tries if base_of(each.run) == base
        ]
        seen.add(last.key)
    parts = [
        Part(base, own, repeats)
        for (base, repeats), own in groups.items()
        if not repeats or any(check.conclusion != "success" for check in own)
    ]
    parts.sort(key=lambda part: (bool(part.repeats), -len(part.checks)))
    main, *others = parts or [Part(base_of(None), [])]
    return [Part(main.base, main.checks + [check for check in checks if not check.run]), *others]


def _event_rank(check: Check) -> int:
    return (*_EVENTS, check.event).index(check.event)


def add_up(main: Report, other: Report, *, is_repeat: bool) -> Report:
    """Tests and failures that ``other`` only repeats are not counted again."""
    known = set(map(_cause, main.failures)) if is_repeat else set()
    groups = [
        replace(group, failures=failures)
        for group in other.groups
        if (failures := tuple(failure for failure in group.failures if _cause(failure) not in known))
    ]
    both = replace(
        main,
        run=replace(main.run, jobs=main.run.jobs + other.run.jobs),
        status=worst_status([main.status, other.status]),
        groups=(*main.groups, *groups),
        waiting=main.waiting + other.waiting,
        compared_with=main.compared_with or other.compared_with,
        notes=tuple(dict.fromkeys(main.notes + other.notes)),
    )
    if is_repeat:
        return both
    return replace(
        both,
        counts=Counts(*map(sum, zip(astuple(main.counts), astuple(other.counts), strict=True))),
        changes=Changes(
            *(tuple(chain(*pair)) for pair in zip(astuple(main.changes), astuple(other.changes), strict=True))
        ),
        not_selected=main.not_selected + other.not_selected,
        nightly=main.nightly + other.nightly,
        skips=main.skips + other.skips,
    )


def _cause(failure: Failure) -> object:
    return failure.job.config, failure.test, failure.headline, failure.status
