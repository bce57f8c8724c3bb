"""Joins the folders of a run's shards and attempts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from qtest.triage.errors import InputError
from qtest.triage.model.run import Job, Run, same_commit


def merge(runs: Sequence[Run]) -> Run:
    """One run from the folders of its shards and attempts."""
    first = runs[0]
    for other in runs:
        if other.commit and not same_commit(first.commit, other.commit):
            raise InputError(
                f"run {first.id} tested {first.commit} and run {other.id} tested {other.commit}; "
                "only the folders of one commit can be judged together"
            )
    seen: dict[tuple[str, str, int], list[Job]] = defaultdict(list)
    jobs = []
    listed = [job for run in runs for job in run.jobs]
    concluded = {(job.config, job.name, job.attempt) for job in listed if job.conclusion}
    for job in listed:
        key = (job.config, job.name, job.attempt)
        # A later folder may list an attempt again. Any other namesake is a job of its own, and no rerun.
        namesakes, content = seen[key], replace(job, log=None)
        if content not in namesakes and (job.conclusion or key not in concluded):
            namesakes.append(content)
            jobs.append(job if len(namesakes) == 1 else replace(job, name=f"{job.name} #{len(namesakes)}"))
    based = next((run for run in runs if run.base), first)
    return replace(
        first,
        jobs=tuple(jobs),
        base=based.base,
        base_branch=based.base_branch,
        ancestors=based.ancestors,
        time=min((run.time for run in runs if run.time), default=None),
        renamed_files={old: new for run in runs for old, new in run.renamed_files.items()},
        changed_files=tuple(dict.fromkeys(path for run in runs for path in run.changed_files)),
        pull_request=next((run.pull_request for run in runs if run.pull_request is not None), None),
        notes=tuple(note for run in runs for note in run.notes),
    )


def _shards(parts: Iterable[Run]) -> set[tuple[str, int, str, int]]:
    jobs = (job for part in parts for job in part.jobs)
    return {(job.config, s.count, s.digest, s.index) for job in jobs if (s := job.results.shard)}


def _complete_each_other(one: Sequence[Run], other: Sequence[Run]) -> bool:
    ours, theirs = _shards(one), _shards(other)
    divisions = {shard[:3] for shard in ours | theirs}
    return bool(ours and theirs) and len(divisions) == 1 and ours.isdisjoint(theirs)


def separate_runs(folders: Iterable[Run]) -> list[Run]:
    """The runs that one commit's folders make up. Shards that were started by hand each have their own id."""
    by_id: dict[str, list[Run]] = defaultdict(list)
    for folder in folders:
        by_id[folder.id].append(folder)
    runs: list[list[Run]] = []
    for _, parts in sorted(by_id.items()):
        if joined := next((run for run in runs if _complete_each_other(run, parts)), None):
            joined += parts
        else:
            runs.append(parts)
    return [merge(parts) for parts in runs]
