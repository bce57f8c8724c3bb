"""Every endpoint that the bot calls, for one repository, with the permission that each takes."""

import base64
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from qtest.triage.github import models
from qtest.triage.github.client import Client, Query
from qtest.triage.github.errors import ApiError
from qtest.triage.github.replies import decode

T = TypeVar("T")


class Api:
    def __init__(self, client: Client, repository: str) -> None:
        self.client = client
        self._root = f"/repos/{repository}"

    @cached_property
    def repository(self) -> models.Repository:
        return self.client.get(self._root, models.Repository, "contents")

    def login(self) -> str | None:
        """The token's user. The tokens of workflows and apps have none."""
        try:
            return self.client.get("/user", models.User, "user").login
        except ApiError as error:
            if error.status in (401, 403, 404):
                return None
            raise

    def file(self, name: str, ref: str) -> bytes | None:
        """A file of a branch or commit, if it is there."""
        try:
            file = self.client.get(
                f"{self._root}/contents/{quote(name)}", models.Content, "contents", {"ref": ref}
            )
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        if file.encoding != "base64":
            raise ApiError(f"{name}: larger than the 1 MB that GitHub's API hands out")
        return base64.b64decode(file.content)

    def compare(self, base: str, head: str) -> models.Comparison:
        path = f"{self._root}/compare/{base}...{head}"
        return self.client.get(path, models.Comparison, "contents", {"per_page": 1})

    def commit(self, sha: str) -> models.Commit:
        return self.client.get(f"{self._root}/commits/{sha}", models.Commit, "contents")

    def commits(self, newest: str) -> list[models.Commit]:
        query: Query = {"sha": newest, "per_page": 100}
        return self.client.get(f"{self._root}/commits", list[models.Commit], "contents", query)

    def pull(self, number: int) -> models.Pull:
        return self.client.get(f"{self._root}/pulls/{number}", models.Pull, "pull-requests")

    def pulls(self, state: str, **query: str) -> Iterator[models.Pull]:
        return self._list("/pulls", models.Pull, "pull-requests", {"state": state, **query})

    def files(self, pull: int) -> Iterator[models.File]:
        return self._list(f"/pulls/{pull}/files", models.File, "pull-requests")

    def workflow_runs(self, commit: str) -> list[models.WorkflowRun]:
        return self._wrapped(
            "/actions/runs", "workflow_runs", models.WorkflowRun, "actions", {"head_sha": commit}
        )

    def newest_runs(self, event: str) -> list[models.WorkflowRun]:
        page = self.client.get(f"{self._root}/actions/runs", models.WorkflowRuns, "actions", {"event": event})
        return page.workflow_runs

    def jobs(self, run: int) -> list[models.WorkflowJob]:
        """Those of every attempt."""
        return self._wrapped(
            f"/actions/runs/{run}/jobs", "jobs", models.WorkflowJob, "actions", {"filter": "all"}
        )

    def artifacts(self, run: int) -> list[models.Artifact]:
        return self._wrapped(f"/actions/runs/{run}/artifacts", "artifacts", models.Artifact, "actions")

    def download_log(self, job: int, target: Path, limit: int) -> None:
        self.client.download(f"{self._root}/actions/jobs/{job}/logs", target, "actions", limit)

    def download_artifact(self, artifact: int, target: Path, limit: int) -> None:
        self.client.download(f"{self._root}/actions/artifacts/{artifact}/zip", target, "actions", limit)

    def rerun_job(self, job: int) -> None:
        self.client.write("POST", f"{self._root}/actions/jobs/{job}/rerun", "actions")

    def rerun_whole(self, run: int) -> None:
        self.client.write("POST", f"{self._root}/actions/runs/{run}/rerun", "actions")

    def rerun_failed_jobs(self, run: int) -> None:
        self.client.write("POST", f"{self._root}/actions/runs/{run}/rerun-failed-jobs", "actions")

    def check_runs(self, commit: str) -> list[models.CheckRun]:
        return self._wrapped(f"/commits/{commit}/check-runs", "check_runs", models.CheckRun, "checks")

    def annotations(self, check_run: int) -> list[models.Annotation]:
        return list(self._list(f"/check-runs/{check_run}/annotations", models.Annotation, "checks"))

    def create_check_run(self, fields: Mapping[str, object]) -> None:
        self.client.write("POST", f"{self._root}/check-runs", "checks", fields)

    def statuses(self, commit: str) -> list[models.CommitStatus]:
        """The latest of each context."""
        return self._wrapped(f"/commits/{commit}/status", "statuses", models.CommitStatus, "statuses")

    def create_status(self, commit: str, status: models.CommitStatus) -> None:
        self.client.write("POST", f"{self._root}/statuses/{commit}", "statuses", msgspec.to_builtins(status))

    def open_issues(self, label: str) -> Iterator[models.Issue]:
        issues = self._list("/issues", models.Issue, "issues", {"state": "open", "labels": label})
        return (issue for issue in issues if issue.pull_request is None)

    def comments(self, pull: int) -> Iterator[models.Comment]:
        return self._list(f"/issues/{pull}/comments", models.Comment, "pull-requests")

    def create_comment(self, pull: int, body: str) -> models.Comment:
        path = f"{self._root}/issues/{pull}/comments"
        return decode(self.client.write("POST", path, "pull-requests", {"body": body}), models.Comment, path)

    def edit_comment(self, comment: int, body: str) -> None:
        self.client.write("PATCH", f"{self._root}/issues/comments/{comment}", "pull-requests", {"body": body})

    def delete_comment(self, comment: int) -> None:
        self.client.write("DELETE", f"{self._root}/issues/comments/{comment}", "pull-requests")

    def _list(self, path: str, kind: type[T], needs: str, query: Query | None = None) -> Iterator[T]:
        return chain.from_iterable(self.client.pages(self._root + path, _list_of(kind), needs, query))

    def _wrapped(self, path: str, key: str, kind: type[T], needs: str, query: Query | None = None) -> list[T]:
        """A list whose pages are objects that hold their items under ``key``."""
        wrapper = msgspec.defstruct("Page", [(key, _list_of(kind))])
        pages = self.client.pages(self._root + path, wrapper, needs, query)
        return [item for page in pages for item in getattr(page, key)]


def _list_of(kind: Any) -> Any:
    """``list[kind]``, which a type checker refuses for a kind that is known only at run time."""
    return list[kind]
