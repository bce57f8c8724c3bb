"""A branch that changes are merged into: its line of commits, and its own runs on them."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import Commit, WorkflowRun

LOOK_AROUND = 10
"""How many commits before and after the base are asked for runs."""
_MAX_LISTINGS = 5


class Branch:
    """Asks for each listing once."""

    def __init__(self, api: Api, name: str) -> None:
        self.name = name
        self._api = api
        self._listings: dict[str, list[Commit]] = {}
        self._runs: dict[str, list[WorkflowRun]] = {}

    @property
    def tip(self) -> str:
        return next(self._line(self.name)).sha

    def runs(self, commit: str) -> list[WorkflowRun]:
        """Only pushes and schedules of this repository's branch are its own."""
        if commit not in self._runs:
            self._runs[commit] = [
                run
                for run in self._api.workflow_runs(commit)
                if run.event in ("push", "schedule") and run.is_of(self._api.repository, self.name)
            ]
        return self._runs[commit]

    def tip_at(self, moment: datetime, reached: str) -> str:
        """``reached`` is a commit that is known to have been pushed by then, unless it is dated later.

        A commit can be pushed long after its date. Its run tells when.
        """
        dated_before = (commit.sha for commit in self._line(self.name) if not commit.is_after(moment))
        for commit in islice(dated_before, LOOK_AROUND):
            pushes = [run.created_at for run in self.runs(commit) if run.event == "push"]
            if commit == reached or min(pushes, default=moment) <= moment:
                return commit
        raise ApiError(f"{self.name} has moved too far since the checks ran")

    def before(self, commit: str) -> list[str]:
        """First parents, nearest first, as far as one listing goes."""
        line = [each.sha for each in self._listing(self.name)]
        if commit in line[:-LOOK_AROUND] or (commit in line and not self._listing(self.name)[-1].parents):
            return line[line.index(commit) + 1 :]
        return [each.sha for each in self._listing(commit)[1:]]

    def after(self, commit: str) -> list[str]:
        """Nearest first."""
        newer: list[str] = []
        for each in self._line(self.name):
            if each.sha == commit:
                return newer[::-1]
            newer.append(each.sha)
        return []

    def _line(self, start: str) -> Iterator[Commit]:
        for _ in range(_MAX_LISTINGS):
            listing = self._listing(start)
            yield from listing
            if not listing[-1].parents:
                return
            start = listing[-1].parents[0].sha

    def _listing(self, start: str) -> list[Commit]:
        """GitHub lists merged commits too. These are the first parents among them."""
        if start not in self._listings:
            commits = self._api.commits(start)
            if not commits:
                raise ApiError(f"{start} has no commits")
            line, others = commits[:1], {commit.sha: commit for commit in commits[1:]}
            while line[-1].parents and line[-1].parents[0].sha in others:
                line.append(others.pop(line[-1].parents[0].sha))
            self._listings[start] = line
        return self._listings[start]
