"""Finds the tests that should have run and did not."""

from collections.abc import Iterator, Sequence

from qtest.triage.incidents.tally import Tally, executed
from qtest.triage.model.ids import is_module
from qtest.triage.model.report import Failure, Status, Verdict
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job
from qtest.triage.wording import listing


def missing(job: Job, test: str | None, headline: str, reason: str) -> Failure:
    return Failure(job, test, Verdict.MISSING, False, Status.FAIL, reason, headline, signature=headline)


def _never_reported(config: Tally) -> Iterator[Failure]:
    """Tests that a job had planned or collected, and no job of the config finished."""
    results = config.results
    owed = results.unreported()
    for attempt in config.latest:
        if attempt.hides_tests:
            earlier = (each.job for each in config.attempts if each.job.name == attempt.job.name)
            owed = owed.difference(*(job.results.expected for job in earlier))
    for job in (attempt.job for attempt in reversed(config.attempts)):
        for test in sorted(owed & job.results.expected):
            yield missing(job, test, "Never reported a result", f"{job.name} was to run it, and did not")
        owed = owed - job.results.expected


def _held_back(config: Tally) -> Iterator[Failure]:
    """Tests that were skipped for want of a prerequisite, and that no job of the config ran."""
    held = {test: each.job for each in config.attempts for test in each.job.results.held_back}
    for test in sorted(held.keys() - executed(config.results)) if held else ():
        yield missing(
            held[test], test, "Skipped for want of a prerequisite", held[test].results.held_back[test]
        )


def _absent_shards(config: Tally, lost_jobs: int) -> Iterator[Failure]:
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


def lost_tests(configs: Sequence[Tally], own_shard: bool) -> Iterator[Failure]:
    """The tests and shards that the run itself had planned and never reported."""
    # A job that has reported nothing has not said which shard it is, nor perhaps which config.
    silent = [
        each.job for c in configs for each in c.latest if each.hides_tests and not each.job.results.shard
    ]
    for config in configs:
        yield from _never_reported(config)
        yield from _held_back(config)
        if not own_shard:
            yield from _absent_shards(config, sum(job.config in (config.config, job.name) for job in silent))


def cut_short(configs: Sequence[Tally], failures: Sequence[Failure], own_shard: bool) -> Iterator[Failure]:
    """Where nothing else blocks a config: that its runner stopped early, or that it ran no test."""
    blocked = {failure.job.config for failure in failures if failure.status is not Status.PASS}
    for config in configs:
        if config.config in blocked or any(each.hides_tests for each in config.latest):
            continue
        jobs = [
            each.job for each in config.latest if each.job.has_report and each.job.conclusion != "skipped"
        ]
        is_empty = not config.results.passed and all(map(is_module, config.results.tries))
        if stopped := next((each for each in config.latest if each.stopped), None):
            yield missing(stopped.job, None, stopped.stopped, "the tests after the failure never ran")
        elif jobs and is_empty and (is_whole(config) or not own_shard):
            yield no_test(jobs[0])


def no_test(job: Job) -> Failure:
    return missing(job, None, "No test ran", "a run or a report with no test in it never passes")
