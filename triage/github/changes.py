"""Finds the changes that a commit belongs to, and which of its runs are whose."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from qtest.triage.github.api import Api
from qtest.triage.github.fetching.logs import Logs
from qtest.triage.github.models import Pull, Repository, WorkflowRun
from qtest.triage.model.run import FAILED, WAITING

_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-(\d+)-\w+")
# Their runs are listed under trunk's newest commit, whatever they are about.
_UNRELATED_EVENTS = (
    "workflow_run",
    "check_run",
    "check_suite",
    "status",
    "schedule",
    "issues",
    "issue_comment",
)


@dataclass(frozen=True)
class Change:
    """A pull request's head, or the commit that a merge queue made of it."""

    pull: Pull
    commit: str
    runs: Sequence[WorkflowRun]
    """All that may be the change's."""
    is_queued: bool = False


def find_changes(api: Api, commit: str, runs: Sequence[WorkflowRun]) -> list[Change]:
    """``runs`` are all that GitHub lists for the commit.

    A run's own list of pull requests is empty for forks, so the search goes by its branch.
    """
    for run in runs:
        if run.event == "merge_group" and (queued := _QUEUE_BRANCH.fullmatch(run.head_branch or "")):
            # Once the commit is merged, runs for the push are listed too.
            own = [each for each in runs if each.head_branch == run.head_branch]
            if (pull := api.pull(int(queued[2]))).state == "open":
                return [Change(pull, commit, own, is_queued=True)]
    heads = dict.fromkeys(
        (run.head_repository.full_name, run.head_branch)
        for run in runs
        if run.head_repository and run.head_branch
    )
    from_heads = (pull for name, branch in heads for pull in pulls_from(api, Repository(name), branch))
    candidates = from_heads if heads else api.pulls("open")
    return [change_of(api.pull(pull.number), runs) for pull in candidates if pull.head.sha == commit]


def change_of(pull: Pull, runs: Sequence[WorkflowRun]) -> Change:
    """Runs for a tag or by hand count. Those of another fork's pull request merged with another target."""
    own = [
        run
        for run in runs
        if (
            run.is_of(pull.head.repo, pull.head.ref)
            if run.is_for_pull
            else run.event not in _UNRELATED_EVENTS
        )
    ]
    return Change(pull, pull.head.sha, own)


def own_runs(api: Api, change: Change, logs: Logs) -> list[WorkflowRun]:
    """Without those of other pull requests from the same branch, open or closed, which have the same head."""
    pull = change.pull
    shared = [run for run in change.runs if run.is_for_pull]
    twins = _twins(api, pull) if shared else []
    if not twins:
        return list(change.runs)
    own = [run for run in change.runs if not run.is_for_pull]
    unclear: dict[tuple[int, str], list[WorkflowRun]] = defaultdict(list)
    for run in shared:
        titled = [each.number for each in (pull, *twins) if each.title == run.display_title]
        number = logs.checkout(api.jobs(run.id)).pull or (titled[0] if len(titled) == 1 else None)
        if number == pull.number:
            own.append(run)
        elif number is None:
            unclear[run.workflow_id, run.event].append(run)
    known = {(run.workflow_id, run.event) for run in own}
    for workflow, runs in unclear.items():
        # Any of them may be this one's, so the worst counts. A green one proves nothing against other signs.
        worst = max(runs, key=_badness)
        if worst.conclusion != "success" or not (workflow in known or pull.conflicts):
            own.append(worst)
    return own


def _badness(run: WorkflowRun) -> tuple[bool, bool, bool]:
    return run.conclusion in FAILED, run.conclusion in WAITING, run.conclusion != "skipped"


def _twins(api: Api, pull: Pull) -> list[Pull]:
    if pull.head.repo is None:
        return []
    found = (
        each for state in ("open", "closed") for each in pulls_from(api, pull.head.repo, pull.head.ref, state)
    )
    return [each for each in found if each.number != pull.number and each.head.sha == pull.head.sha]


def pulls_from(api: Api, repository: Repository, branch: str, state: str = "open") -> list[Pull]:
    head = f"{repository.full_name.partition('/')[0]}:{branch}"
    return [pull for pull in api.pulls(state, head=head) if pull.head.ref == branch]
