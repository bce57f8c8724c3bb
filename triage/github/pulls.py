"""Finds the pull request of a commit, and the trunk commit on which it was tested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import Commit, File, Pull, WorkflowRun


@dataclass(frozen=True)
class Change:
    pull: Pull
    runs: Sequence[WorkflowRun]
    lineage: tuple[str, ...]
    """The base and the trunk commits before it, nearest first. Empty if the base was not found."""
    files: tuple[str, ...]
    notes: tuple[str, ...]


def find_pulls(api: Api, commit: str, runs: Sequence[WorkflowRun]) -> list[Pull]:
    """The open pull requests whose head is ``commit`` now.

    A run's own list of pull requests is empty for forks, so the search goes by its branch.
    """
    heads = {
        f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
        for run in runs
        if run.head_repository and run.head_branch
    }
    candidates = [pull for head in sorted(heads) for pull in api.open_pulls(head=head)]
    return [pull for pull in (candidates if heads else api.open_pulls()) if pull.head.sha == commit]


def describe(api: Api, pull: Pull, runs: Sequence[WorkflowRun]) -> Change:
    """``runs`` are all that GitHub lists for the head commit."""
    runs = [run for run in runs if _checks(run, pull)]
    files = list(api.files(pull.number))
    try:
        base, inherited = _base(api, pull, runs)
        lineage = _lineage(api, base, runs)
    except ApiError as error:
        note = f"The base could not be found: {error}."
        return Change(pull, runs, (), _paths(files), (note,))
    notes = []
    if _is_stacked(api, pull):
        notes.append(
            f"This pull request is stacked on {pull.base.ref} and is compared with the trunk commit beneath "
            "the stack, so a new failure may come from a change lower in the stack."
        )
    return Change(pull, runs, lineage, _paths([*files, *inherited]), tuple(notes))


def _checks(run: WorkflowRun, pull: Pull) -> bool:
    """Runs for a tag or by hand count. Those of another pull request merged the head with another target."""
    if run.event.startswith("pull_request"):
        return run.is_of(pull.head.repo, pull.head.ref)
    return run.event != "workflow_run"  # It is listed under trunk's newest commit, whatever it is about.


def _is_stacked(api: Api, pull: Pull) -> bool:
    return pull.base.ref != api.repository.default_branch


def _base(api: Api, pull: Pull, runs: Sequence[WorkflowRun]) -> tuple[Commit, Sequence[File]]:
    """The newest trunk commit in the code that was tested, and the files that the stack below changed.

    A ``pull_request`` run tests the head merged with its target, which holds trunk commits that are
    newer than their merge base. Every other run tests the head alone.
    """
    trunk = api.repository.default_branch
    if not any(run.event == "pull_request" for run in runs):
        alone = api.compare(trunk, pull.head.sha)
        return alone.merge_base_commit, alone.files
    target = api.compare(trunk, pull.base.sha)
    if _is_stacked(api, pull):
        own = api.compare(trunk, pull.head.sha).merge_base_commit
        if own.is_after(target.merge_base_commit.time):
            return own, target.files
    return target.merge_base_commit, target.files


def _lineage(api: Api, base: Commit, runs: Sequence[WorkflowRun]) -> tuple[str, ...]:
    """First parents only, and none that reached trunk after the runs had begun."""
    try:
        listed = {commit.sha: commit for commit in api.commits(base.sha)}
    except ApiError:
        listed = {}  # The base serves without its ancestors.
    line = [listed.pop(base.sha, base)]
    while line[-1].parents and line[-1].parents[0].sha in listed:
        line.append(listed.pop(line[-1].parents[0].sha))
    begun = max((run.created_at for run in runs if run.event == "pull_request"), default=None)
    if tested := tuple(commit.sha for commit in dropwhile(lambda commit: commit.is_after(begun), line)):
        return tested
    raise ApiError("trunk has moved too far since the checks ran")


def _paths(files: Iterable[File]) -> tuple[str, ...]:
    """A renamed file has changed under both its names."""
    return tuple(sorted({path for file in files for path in (file.filename, file.previous_filename) if path}))
