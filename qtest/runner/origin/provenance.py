"""Says what a run tested: which commit, on trunk or as a change to it, and in what environment."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime

from qtest.runner.origin import checkout
from qtest.runner.origin.ci import UNNUMBERED, CiJob
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RunFile
from qtest.triage.git import git
from qtest.triage.model.run import same_commit
from qtest.triage.text import clean_id

UNKNOWN_COMMIT = "unknown"


@dataclass(frozen=True)
class Stated:
    """What the user's options say. They override git and the CI system."""

    run_id: str | None = None
    commit: str | None = None
    branch: str | None = None
    base: str | None = None
    pull_request: int | None = None
    trunk: bool = False


def unique_name() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def describe_run(stated: Stated, ci: CiJob) -> RunFile:
    """``run.json`` without its job. Only a clean checkout of trunk is a trunk run: those excuse others."""
    if stated.trunk and stated.pull_request is not None:
        raise InputError(
            "a run is either of trunk or of a pull request: give --trunk or --pull-request, not both"
        )
    head = checkout.resolve("HEAD")
    edits = checkout.uncommitted() if head else []
    branch = stated.branch or ci.branch or checkout.current_branch()
    base = _base(stated, ci, head, branch)
    pull_request = stated.pull_request if stated.pull_request is not None else ci.pull_request
    is_unvouched = ci.in_ci and not (head or stated.commit or (ci.is_trunk and ci.commit))
    if stated.trunk:
        pull_request = None
    elif pull_request is None and (edits or base != head or is_unvouched):
        pull_request = UNNUMBERED
    if pull_request is None and head and not stated.base and not stated.commit:
        base = _parent(head)
    tested = (ci.head or head or ci.commit) + ("-dirty" if edits and not stated.trunk else "")
    changed = {*edits, *(checkout.changed_since(base) if base else ())}
    renamed = checkout.renamed_since(base) if base and len(changed) > 1 else {}
    return RunFile(
        id=clean_id(stated.run_id or ci.run_id or unique_name()),
        commit=stated.commit or tested or UNKNOWN_COMMIT,
        jobs=(),
        branch=clean_id(branch) or None,
        pull_request=pull_request,
        base=base or None,
        base_branch=clean_id(ci.trunk_branch) if pull_request and ci.trunk_branch else None,
        ancestors=checkout.ancestors(base) if base else (),
        time=datetime.now(UTC),
        changed_files=tuple(sorted(map(clean_id, changed))),
        renamed_files={clean_id(old): clean_id(new) for old, new in renamed.items()},
    )


def _parent(commit: str) -> str:
    return next(iter(checkout.parents(commit)), "")


def _base(stated: Stated, ci: CiJob, head: str, branch: str) -> str:
    """The newest trunk commit in the checkout: ``head`` itself on trunk, and nothing if unknown."""
    if stated.base:
        return checkout.resolve(stated.base) or stated.base
    is_vouched = ci.is_trunk and same_commit(ci.commit, head)  # A step may have checked out another ref.
    if stated.trunk or is_vouched:
        return head
    if ci.head and head and (merged := checkout.parents(head))[1:] == [ci.head]:
        return merged[0]
    if ci.base or not head:
        return ci.base
    # A CI system may give any commit a local branch of any name.
    tip = checkout.trunk_tip(ci.trunk_branch, trust_local=not (ci.in_ci and git("remote")))
    if not tip:
        # A repository of one branch and no remote has no other candidate for its trunk.
        is_alone = not (ci.in_ci or ci.trunk_branch) and checkout.branches() == [f"refs/heads/{branch}"]
        return head if is_alone else ""
    base = git("merge-base", tip, head)
    if base == head or (ci.pull_request and ci.trunk_branch):
        return base
    return _on_release_branch(head, tip) or base


def _on_release_branch(head: str, tip: str) -> str:
    """The base where no target is known. What main did before a release branch left it is no evidence."""
    releases = checkout.release_branches()
    base = git("merge-base", head, tip, *releases) if releases else ""
    return _parent(head) if base == head else base
