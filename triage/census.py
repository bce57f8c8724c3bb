"""Finds the tests that should have run and did not."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from triage.history.timeline import Roster
from triage.ids import split
from triage.records import Job, Outcome, Results
from triage.report import Failure, Status, Verdict
from triage.tally import Tally
from triage.wording import listing, short


def missing(job: Job, test: str | None, headline: str, reason: str) -> Failure:
    return Failure(job, test, Verdict.MISSING, False, Status.FAIL, reason, headline, signature=headline)


def never_reported(config: Tally) -> Iterator[Failure]:
    """Tests that a job had planned or collected, and no job of the config finished."""
    results = config.results
    owed = results.expected.difference(results.passed, results.tries)
    for attempt in config.latest:
        if attempt.is_lost:
            earlier = (each.job for each in config.attempts if each.job.name == attempt.job.name)
            owed = owed.difference(*(job.results.expected for job in earlier))
    for job in (attempt.job for attempt in reversed(config.attempts)):
        for test in sorted(owed & job.results.expected):
            yield missing(job, test, "Never reported a result", f"{job.name} was to run it, and did not")
        owed = owed - job.results.expected


def absent_shards(config: Tally, lost_jobs: int) -> Iterator[Failure]:
    """Shards that nobody reported, beyond those that ``lost_jobs`` pending or cancelled jobs may be."""
    shards = [(shard, each.job) for each in config.attempts if (shard := each.job.results.shard)]
    if not shards:
        return
    first, job = shards[0]
    # A shard that never finished collecting has no digest, and a gap of its own.
    if len({shard.count for shard, _ in shards}) > 1 or len({shard.digest for shard, _ in shards} - {""}) > 1:
        names = listing(sorted({job.name for _, job in shards}))
        reason = f"{names} did not divide the same selection in the same way, so a test may have run on none"
        yield missing(job, None, "The shards disagree about which tests there are", reason)
        return
    absent = sorted(set(range(1, first.count + 1)) - {shard.index for shard, _ in shards})
    for index in absent if len(absent) > lost_jobs else ():
        name = f"{config.config} (shard {index}/{first.count})"
        ghost = Job(name, config.config, None, Results(rerun_command=job.results.rerun_command))
        headline = f"Shard {index} of {first.count} never reported"
        planned: Sequence[str | None] = (
            [test for test in first.plan[index - 1] if test not in config.results] if first.plan else []
        )
        for test in planned or [None]:
            yield missing(ghost, test, headline, "no run folder or job holds this shard's results")


def is_whole(config: Tally) -> bool:
    """Whether all of the config's shards are here, so that a test which is not here ran nowhere."""
    shards = [shard for each in config.attempts if (shard := each.job.results.shard)]
    return not shards or len({shard.index for shard in shards}) >= shards[0].count


def ran(results: Results) -> set[str]:
    """The tests that were executed, whatever came of it."""
    executed = (
        test for test, tries in results.tries.items() if any(t.outcome is not Outcome.SKIPPED for t in tries)
    )
    return {*results.passed, *executed}


class ChangedFiles:
    """Tells whether a class is defined in one of the changed files, whichever way its id spells it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._modules = [_module(path) for path in paths]
        self._endings = {module[start:] for module in self._modules for start in range(len(module))}

    def define(self, owner: str, source: str = "") -> bool:
        if source and any(_module(source)[-len(module) :] == module for module in self._modules):
            return True
        file = source or owner.partition("::")[0]
        # An id is relative to some folder of the repository, and may go on with classes inside its file.
        dotted = tuple(re.split(r"[./\\$]", owner.partition("::")[0]))
        candidates = {_module(file)} if "/" in file or file.endswith(".py") else set()
        while dotted:
            candidates.add(dotted)
            dotted = dotted[:-1] if dotted[-1][:1].isupper() else ()
        return not candidates.isdisjoint(self._endings)


def _module(path: str) -> tuple[str, ...]:
    file = PurePosixPath(path.replace("\\", "/"))
    return (*file.parent.parts, *file.stem.split("."))


def vanished(
    job: Job, base: Roster, commit: str, running: Collection[str], changed: ChangedFiles
) -> Iterator[Failure]:
    """The tests of each class that ran on the base and runs nothing now, though its file is unchanged."""
    gone = sorted(base.ran.difference(running))
    if not gone:
        return
    owners = {split(test)[0] for test in gone} - {split(test)[0] for test in running}
    lost = {owner for owner in owners if not changed.define(owner, base.sources.get(owner, ""))}
    for test in gone:
        # A test outside any class is its own: a CTest target, or a module that could not be collected.
        if (owner := split(test)[0]) in lost and (owner or not changed.define(test)):
            reason = f"it ran on {short(commit)}, and its file is not among the changed files"
            yield missing(job, test, f"{owner or 'The suite'} runs no test now", reason)
