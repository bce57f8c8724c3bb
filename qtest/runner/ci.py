"""What the CI system's environment says about this job."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

UNNUMBERED = 0
"""The ``pull_request`` of a change that has no number. Anything but ``None`` keeps it out of the history."""

# GitLab, Buildkite, Jenkins, Azure, Travis, CircleCI.
_PULL_REQUEST_VARIABLES = (
    "CI_MERGE_REQUEST_IID",
    "BUILDKITE_PULL_REQUEST",
    "CHANGE_ID",
    "SYSTEM_PULLREQUEST_PULLREQUESTNUMBER",
    "TRAVIS_PULL_REQUEST",
    "CIRCLE_PULL_REQUEST",
)
_TRUNK_EVENTS = ("push", "schedule")


@dataclass(frozen=True)
class CiJob:
    run_id: str = ""
    attempt: int = 1
    url: str = ""
    branch: str = ""
    pull_request: int | None = None
    is_trunk: bool = False
    """The CI system vouches for it. Otherwise, and without ``pull_request``, git has to tell."""
    trunk_branch: str = ""
    head: str = ""
    """The pull request's own commit, where a merge of it is checked out."""
    commit: str = ""
    """What is checked out, for where git cannot say, as in a container without it."""


def read_ci(environment: Mapping[str, str]) -> CiJob:
    if environment.get("GITHUB_ACTIONS") == "true":
        return _github(environment)
    numbers = (environment.get(name, "").rpartition("/")[2] for name in _PULL_REQUEST_VARIABLES)
    return CiJob(pull_request=next((int(number) for number in numbers if number.isdecimal()), None))


def _github(environment: Mapping[str, str]) -> CiJob:
    def variable(name: str) -> str:
        return environment.get(f"GITHUB_{name}", "")

    event = _event(variable("EVENT_PATH"))
    request = event.get("pull_request") or {}
    default_branch = (event.get("repository") or {}).get("default_branch", "")
    # A schedule runs on the default branch only, and its event may not name that branch.
    on_default = variable("EVENT_NAME") == "schedule" or variable("REF") == f"refs/heads/{default_branch}"
    is_trunk = on_default and variable("EVENT_NAME") in _TRUNK_EVENTS
    in_ref = variable("REF").removeprefix("refs/pull/").partition("/")[0]
    number = request.get("number") or (int(in_ref) if in_ref.isdecimal() else UNNUMBERED)
    return CiJob(
        run_id=variable("RUN_ID"),
        attempt=int(variable("RUN_ATTEMPT") or 1),
        url=f"{variable('SERVER_URL')}/{variable('REPOSITORY')}/actions/runs/{variable('RUN_ID')}",
        branch=variable("HEAD_REF") or variable("REF_NAME"),
        pull_request=None if is_trunk else number,
        is_trunk=is_trunk,
        trunk_branch=variable("BASE_REF") or default_branch,
        head=(request.get("head") or {}).get("sha", ""),
        commit=variable("SHA"),
    )


def _event(path: str) -> dict[str, Any]:
    """A container may have the variable without the file. The run then counts as a change."""
    try:
        event: dict[str, Any] = json.loads(Path(path).read_bytes())
    except (OSError, ValueError):
        return {}
    return event
