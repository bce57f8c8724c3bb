"""Says what a run tested: which commit, on trunk or as a change to it, and in what environment."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata

from qtest.runner import checkout
from qtest.runner.ci import UNNUMBERED, CiJob
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RunFile
from qtest.triage.git import git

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
    if stated.trunk:
        pull_request = None
    elif pull_request is None and (edits or base != head):
        pull_request = UNNUMBERED
    if pull_request is None and head and not stated.base and not stated.commit:
        base = next(iter(checkout.parents(head)), "")
    tested = (ci.head or head or ci.commit) + ("-dirty" if edits and not stated.trunk else "")
    return RunFile(
        id=stated.run_id or ci.run_id or unique_name(),
        commit=stated.commit or tested or UNKNOWN_COMMIT,
        jobs=(),
        branch=branch or None,
        pull_request=pull_request,
        base=base or None,
        ancestors=checkout.ancestors(base) if base else (),
        time=datetime.now(UTC),
        changed_files=tuple(sorted({*edits, *(checkout.changed_since(base) if base else ())})),
    )


def _base(stated: Stated, ci: CiJob, head: str, branch: str) -> str:
    """The newest trunk commit in the checkout: ``head`` itself on trunk, and nothing if unknown."""
    if stated.base:
        return checkout.resolve(stated.base) or stated.base
    if not head or ci.is_trunk or stated.trunk:
        return head
    if ci.head and (merged := checkout.parents(head))[1:] == [ci.head]:
        return merged[0]
    if tip := checkout.trunk_tip(ci.trunk_branch):
        return git("merge-base", tip, head)
    # A repository of one branch and no remote has no other candidate for its trunk.
    is_alone = (
        branch
        and git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes") == f"refs/heads/{branch}"
    )
    return head if is_alone else ""


def default_config(tier: str | None) -> str:
    """Names what changes results and durations, and no more: a patch release keeps its history."""
    parts = [sys.platform, platform.machine(), f"py{sys.version_info.major}.{sys.version_info.minor}"]
    with suppress(metadata.PackageNotFoundError):
        parts.append("torch" + ".".join(metadata.version("torch").split(".")[:2]))
    return "-".join(parts + ([tier] if tier and tier != "default" else []))
