"""What the CI system's environment says about this job."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.github.event import Event, Pull, read_event

UNNUMBERED = 0
"""The ``pull_request`` of a change that has no number. Anything but ``None`` keeps it out of the history."""

_SIGNS_OF_CI = ("CI", "BUILD_ID", "TF_BUILD", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID")
# Azure, Travis, CircleCI, and the systems below in a container that was handed only some of their variables.
_PULL_REQUEST_VARIABLES = (
    "SYSTEM_PULLREQUEST_PULLREQUESTNUMBER",
    "TRAVIS_PULL_REQUEST",
    "CIRCLE_PULL_REQUEST",
    "CI_MERGE_REQUEST_IID",
    "BUILDKITE_PULL_REQUEST",
    "CHANGE_ID",
)


@dataclass(frozen=True)
class CiJob:
    in_ci: bool = False
    run_id: str = ""
    """The same for all jobs of one pipeline."""
    job: str = ""
    """The same for all attempts of one job."""
    attempt: int = 1
    url: str = ""
    branch: str = ""
    pull_request: int | None = None
    """``None`` on trunk, and where the CI system cannot tell."""
    is_trunk: bool = False
    """The CI system vouches that ``commit`` is the default branch's."""
    trunk_branch: str = ""
    """The branch that a change targets, or else the default branch."""
    commit: str = ""
    """What the CI system set out to build. A step may have checked out something else."""
    head: str = ""
    """The pull request's own commit, where ``commit`` is a merge of it."""
    base: str = ""
    """The commit of ``trunk_branch`` beneath the change, where a variable names it."""


class _Variables:
    """Those with one prefix. One that is not set is empty."""

    def __init__(self, environment: Mapping[str, str], prefix: str = "") -> None:
        self._environment = environment
        self._prefix = prefix

    def text(self, *names: str) -> str:
        """The first that is set."""
        return next(filter(None, (self._environment.get(self._prefix + name) for name in names)), "")

    def number(self, *names: str) -> int | None:
        """The first that is a number, or a URL that ends in one."""
        endings = (self.text(name).rpartition("/")[2] for name in names)
        return next((int(ending) for ending in endings if ending.isdecimal()), None)

    def commit(self, *names: str) -> str:
        """The first that is a hash, and not ``HEAD`` or all zeros."""
        values = map(self.text, names)
        return next((value for value in values if re.fullmatch(r"(?!0+$)[0-9a-f]{7,64}", value)), "")


def _github(environment: Mapping[str, str]) -> CiJob:
    github = _Variables(environment, "GITHUB_")
    event, trigger, ref = _event(github.text("EVENT_PATH")), github.text("EVENT_NAME"), github.text("REF")
    request = event.pull_request or Pull()
    # A schedule runs on the default branch only, and its event may not name that branch.
    is_trunk = trigger == "schedule" or (trigger == "push" and ref == f"refs/heads/{event.default_branch}")
    in_ref = re.fullmatch(r"refs/pull/(\d+)/\w+", ref)
    number = request.number or (int(in_ref[1]) if in_ref else UNNUMBERED)
    queued_for = event.merge_group.base_ref.removeprefix("refs/heads/") if event.merge_group else ""
    return CiJob(
        run_id=github.text("RUN_ID"),
        attempt=github.number("RUN_ATTEMPT") or 1,
        url=f"{github.text('SERVER_URL')}/{github.text('REPOSITORY')}/actions/runs/{github.text('RUN_ID')}",
        branch=github.text("HEAD_REF", "REF_NAME"),
        pull_request=None if is_trunk else number,
        is_trunk=is_trunk,
        trunk_branch=github.text("BASE_REF") or queued_for or event.default_branch,
        commit=github.text("SHA"),
        head=request.head.sha,
    )


def _event(path: str) -> Event:
    """A container may have the variable without the file. A push then counts as a change."""
    try:
        return read_event(Path(path))
    except (OSError, InputError):
        return Event()


def _gitlab(environment: Mapping[str, str]) -> CiJob:
    gitlab = _Variables(environment, "CI_")
    number = gitlab.number("MERGE_REQUEST_IID", "EXTERNAL_PULL_REQUEST_IID")
    branch = gitlab.text("COMMIT_BRANCH")
    # Whoever starts a pipeline in another way can set its variables.
    is_routine = gitlab.text("PIPELINE_SOURCE") in ("", "push", "schedule", "parent_pipeline")
    is_trunk = bool(branch) and branch == gitlab.text("DEFAULT_BRANCH") and is_routine and not number
    return CiJob(
        run_id=gitlab.text("PIPELINE_ID"),
        job=gitlab.text("JOB_NAME"),
        url=gitlab.text("JOB_URL", "PIPELINE_URL"),
        branch=gitlab.text("MERGE_REQUEST_SOURCE_BRANCH_NAME", "COMMIT_BRANCH", "COMMIT_REF_NAME"),
        pull_request=None if is_trunk else number or UNNUMBERED,
        is_trunk=is_trunk,
        trunk_branch=gitlab.text(
            "MERGE_REQUEST_TARGET_BRANCH_NAME", "EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME", "DEFAULT_BRANCH"
        ),
        commit=gitlab.commit("COMMIT_SHA"),
        head=gitlab.commit("MERGE_REQUEST_SOURCE_BRANCH_SHA"),
        # Only a pipeline that tests the merged result has the first.
        base=gitlab.commit("MERGE_REQUEST_TARGET_BRANCH_SHA", "MERGE_REQUEST_DIFF_BASE_SHA"),
    )


def _jenkins(environment: Mapping[str, str]) -> CiJob:
    jenkins = _Variables(environment)
    number = jenkins.number("CHANGE_ID", "ghprbPullId", "GERRIT_CHANGE_NUMBER")
    branch = jenkins.text("CHANGE_BRANCH", "ghprbSourceBranch", "BRANCH_NAME", "GIT_BRANCH")
    branch = branch.removeprefix("origin/")
    # Only some sources of branches say which one is the default.
    is_default = jenkins.text("BRANCH_IS_PRIMARY") == "true" or branch in ("main", "master")
    is_trunk = is_default and not number and not jenkins.text("TAG_NAME")
    target = jenkins.text("CHANGE_TARGET", "ghprbTargetBranch", "GERRIT_BRANCH")
    return CiJob(
        run_id=jenkins.text("BUILD_TAG", "BUILD_NUMBER", "BUILD_ID"),
        job=jenkins.text("STAGE_NAME"),
        url=jenkins.text("BUILD_URL"),
        branch=branch,
        pull_request=None if is_trunk else number or UNNUMBERED,
        is_trunk=is_trunk,
        trunk_branch=branch if is_trunk else target,
        commit=jenkins.commit("GIT_COMMIT"),
        head=jenkins.commit("ghprbActualCommit"),
    )


def _buildkite(environment: Mapping[str, str]) -> CiJob:
    buildkite = _Variables(environment, "BUILDKITE_")
    number, branch = buildkite.number("PULL_REQUEST"), buildkite.text("BRANCH")
    # Whoever starts a build in another way can pair the branch with any commit.
    is_routine = buildkite.text("SOURCE") in ("", "webhook", "schedule") and not buildkite.text("TAG")
    is_default = bool(branch) and branch == buildkite.text("PIPELINE_DEFAULT_BRANCH")
    is_trunk = is_default and is_routine and not number
    job, url = buildkite.text("LABEL", "STEP_KEY"), buildkite.text("BUILD_URL")
    if job and (index := buildkite.number("PARALLEL_JOB")) is not None:
        job = f"{job} {index + 1}/{buildkite.text('PARALLEL_JOB_COUNT')}"
    return CiJob(
        run_id=buildkite.text("BUILD_ID", "BUILD_NUMBER"),
        job=job,
        attempt=(buildkite.number("RETRY_COUNT") or 0) + 1,
        url=f"{url}#{buildkite.text('JOB_ID')}" if url and buildkite.text("JOB_ID") else url,
        branch=branch,
        pull_request=None if is_trunk else number or UNNUMBERED,
        is_trunk=is_trunk,
        trunk_branch=buildkite.text("PULL_REQUEST_BASE_BRANCH", "PIPELINE_DEFAULT_BRANCH"),
        commit=buildkite.commit("COMMIT"),
    )


# Each system, by the variable that it always sets.
_SYSTEMS: dict[str, Callable[[Mapping[str, str]], CiJob]] = {
    "GITHUB_ACTIONS": _github,
    "GITLAB_CI": _gitlab,
    "BUILDKITE": _buildkite,
    "JENKINS_URL": _jenkins,
}


def read_ci(environment: Mapping[str, str]) -> CiJob:
    def is_set(name: str) -> bool:
        return environment.get(name, "").lower() not in ("", "0", "false")

    for name, read in _SYSTEMS.items():
        if is_set(name):
            return replace(read(environment), in_ci=True)
    return CiJob(
        in_ci=any(map(is_set, _SIGNS_OF_CI)),
        pull_request=_Variables(environment).number(*_PULL_REQUEST_VARIABLES),
    )
