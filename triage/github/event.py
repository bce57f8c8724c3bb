"""Reads from the event that started a workflow which commit it is about."""

from pathlib import Path

import msgspec
from msgspec import Struct

from qtest.triage.errors import InputError
from qtest.triage.github.models import Sha


class _Checked(Struct):
    head_sha: str


class _Pull(Struct):
    head: Sha


class _Event(Struct):
    workflow_run: _Checked | None = None
    check_run: _Checked | None = None
    check_suite: _Checked | None = None
    merge_group: _Checked | None = None
    pull_request: _Pull | None = None
    sha: str | None = None
    """That of a ``status`` event."""


def commit_of(event_file: Path) -> str | None:
    """``None`` for an event about no commit, such as a schedule.

    ``GITHUB_SHA`` will not do: it is trunk's commit or a test merge, never the head.
    """
    try:
        event = msgspec.json.decode(event_file.read_bytes(), type=_Event)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{event_file}: not an event of GitHub's: {error}") from error
    if checked := event.workflow_run or event.check_run or event.check_suite or event.merge_group:
        return checked.head_sha
    return event.pull_request.head.sha if event.pull_request else event.sha
