"""The event that started a workflow, as far as the runner and the bot read it."""

from pathlib import Path

from msgspec import Struct

from qtest.triage.formats.documents import converted, read_fields

MAX_BYTES = 64 * 2**20


class _Checked(Struct, frozen=True):
    head_sha: str = ""
    base_ref: str = ""
    """Of a merge group."""


class _Head(Struct, frozen=True):
    sha: str = ""


class Pull(Struct, frozen=True):
    number: int | None = None
    head: _Head = _Head()


class _Repository(Struct, frozen=True):
    default_branch: str | None = None


class Event(Struct, frozen=True):
    repository: _Repository | None = None
    workflow_run: _Checked | None = None
    check_run: _Checked | None = None
    check_suite: _Checked | None = None
    merge_group: _Checked | None = None
    pull_request: Pull | None = None
    sha: str | None = None
    """That of a ``status`` event."""

    @property
    def default_branch(self) -> str:
        return (self.repository.default_branch if self.repository else None) or ""

    @property
    def commit(self) -> str | None:
        """``None`` for an event about no commit, such as a schedule.

        ``GITHUB_SHA`` will not do: it is trunk's commit or a test merge, never the head.
        """
        if checked := self.workflow_run or self.check_run or self.check_suite or self.merge_group:
            return checked.head_sha
        return self.pull_request.head.sha if self.pull_request else self.sha


def read_event(path: Path) -> Event:
    return converted(path, read_fields(path, 1, MAX_BYTES), Event)
