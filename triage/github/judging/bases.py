"""Finds the newest trunk commit in the code that a run tested."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from qtest.triage.github.api import Api
from qtest.triage.github.changes import Change, pulls_from
from qtest.triage.github.checks.check import Check
from qtest.triage.github.errors import ApiError, NoAnswer
from qtest.triage.github.fetching.checkouts import Checkout
from qtest.triage.github.fetching.entries import Fetcher
from qtest.triage.github.judging.branch import Branch
from qtest.triage.github.models import Commit, Comparison, File, WorkflowRun

_LONG_LIVED = re.compile(
    r"(?:rel(?:eases?)?|stable|maint\w*|lts|support)(?:[-_/.\d]|$)|v?\d+\.[\dx]|(?:dev(?:elop\w*)?|next|staging|main|master)$"
)


@dataclass(frozen=True)
class Base:
    commit: str | None
    files: tuple[File, ...] = field(default=(), compare=False)
    """What else the tested code changed: lower in the stack, or further ahead in the queue."""
    problem: ApiError | None = field(default=None, compare=False)
    """Why ``commit`` is ``None``."""

    @property
    def is_owed(self) -> bool:
        """Whether another visit may find it."""
        return isinstance(self.problem, NoAnswer)


class Bases:
    def __init__(self, api: Api, change: Change, checks: Sequence[Check], fetcher: Fetcher) -> None:
        self._api = api
        self._change = change
        self._checks = checks
        self._fetcher = fetcher
        self._target = Branch(api, change.pull.base.ref)
        self.is_stacked = self._is_stacked()
        self.trunk = Branch(api, api.repository.default_branch) if self.is_stacked else self._target
        self._found: dict[WorkflowRun | None, Base] = {}
        self._comparisons: dict[str, Comparison] = {}

    def of(self, run: WorkflowRun | None) -> Base:
        """``None`` asks about the change's commit alone."""
        if run not in self._found:
            try:
                self._found[run] = self._find(run)
            except ApiError as error:
                self._found[run] = Base(None, problem=error)
        return self._found[run]

    def _is_stacked(self) -> bool:
        """A target that is no trunk of its own, as a release branch is, is another change."""
        target = self._change.pull.base
        if target.ref == self._api.repository.default_branch or _LONG_LIVED.match(target.ref):
            return False
        return bool(pulls_from(self._api, self._api.repository, target.ref)) or not self._target.runs(
            target.sha
        )

    def _find(self, run: WorkflowRun | None) -> Base:
        """A run for a pull request tests the head merged with its target. Others test the commit alone."""
        head = self._change.commit
        tested = self._compare((self._merged_into(run) if run and run.is_for_pull else None) or head)
        beneath = tested.merge_base_commit
        if self.is_stacked and (own := self._compare(head).merge_base_commit).is_after(beneath.time):
            beneath = own
        if beneath.sha == head:
            raise ApiError(f"{self.trunk.name} already holds this commit")
        return Base(beneath.sha, tested.files)

    def _compare(self, commit: str) -> Comparison:
        if commit not in self._comparisons:
            self._comparisons[commit] = self._api.compare(self.trunk.tip, commit)
        return self._comparisons[commit]

    def _merged_into(self, run: WorkflowRun) -> str | None:
        """From the surest source to the least sure. A pull request's ``base.sha`` can be hours older."""
        head, checkout = self._change.commit, self._checkout(run)
        if logged := checkout.merged_into(head):
            return logged
        if checkout.has(head) and checkout.pull is None:
            return None
        if (merge := self._test_merge) and merge.time and merge.time <= run.created_at:
            return merge.parents[0].sha
        return self._target.tip_at(run.created_at, reached=self._change.pull.base.sha)

    def _checkout(self, run: WorkflowRun) -> Checkout:
        """Without artifacts, a green job is compared with nothing, so its log is not worth a request."""
        has_reports = bool(self._fetcher.uploads.listed(run))
        own = (check for check in self._checks if check.run == run and (check.failed or has_reports))
        return self._fetcher.logs.checkout([check.job for check in own if check.job])

    @cached_property
    def _test_merge(self) -> Commit | None:
        """The current one. If it is older than a run, it is what that run tested."""
        try:
            merge = self._api.commit(sha) if (sha := self._change.pull.merge_commit_sha) else None
        except ApiError:
            return None
        return merge if merge and [each.sha for each in merge.parents[1:]] == [self._change.commit] else None
