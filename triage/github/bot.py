"""Decides which changes an occasion concerns, and visits them until their verdicts stand."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import islice

from qtest.triage.github.changes import Change, change_of, find_changes
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import Pull, WorkflowRun
from qtest.triage.github.publishing.signals import publish_annotations, publish_status, published_status
from qtest.triage.github.visit import Visit, Visitor
from qtest.triage.model.report import Status, worst_status
from qtest.triage.text import clean
from qtest.triage.wording import short

RECENT_PULLS = 50
RECENT_QUEUED = 5
RECENT_DAYS = 3
"""Counted back from the last update to any pull request."""
RESERVED_REQUESTS = 400
"""A round of the recent pull requests leaves these to the visits that events ask for."""
_MAX_OVERTAKEN = 3


class Bot:
    def __init__(self, visitor: Visitor, wait_seconds: float = 0) -> None:
        """``wait_seconds`` is how long to stay, in all, for reruns that the bot has started."""
        self._visitor = visitor
        self._api = visitor.api
        self._settings = visitor.project.settings
        self._wait_seconds = wait_seconds

    def visit_commit(self, commit: str) -> Iterator[Visit]:
        """A commit of trunk's concerns the pull requests that wait for trunk, or have not passed on it."""
        runs = self._api.workflow_runs(commit)
        if changes := find_changes(self._api, commit, runs):
            yield from self._follow(changes)
            return
        yield Visit(f"No open pull request has {short(commit)} as its head.")
        repository = self._api.repository
        if branches := {
            run.head_branch
            for run in runs
            if run.event == "push" and run.is_of(repository, run.head_branch or "")
        }:
            is_default = repository.default_branch in branches  # A stack rests on it, whatever its target.
            pulls = [pull for pull in self._recent_pulls() if is_default or pull.base.ref in branches]
            yield from self._visit_unfinished(pulls, finished=commit)
            yield from self._visit_queue()

    def visit_pull(self, number: int) -> Iterator[Visit]:
        yield from self._follow(self._changes_of(self._api.pull(number)))

    def visit_recent(self) -> Iterator[Visit]:
        """Makes up for the events that never come, or whose visit failed."""
        yield from self._visit_unfinished(self._recent_pulls(), finished=None)
        yield from self._visit_queue()

    def _visit_queue(self) -> Iterator[Visit]:
        """A merge queue's commits have no comment to say that they wait, only a pending status."""
        runs = self._api.newest_runs("merge_group") if self._settings.status else []
        commits = dict.fromkeys(run.head_sha for run in runs if run.event == "merge_group")
        for commit in islice(commits, RECENT_QUEUED):
            if published_status(self._api, commit, self._settings.check_name) is Status.RERUN:
                yield from self._visit_all(find_changes(self._api, commit, self._api.workflow_runs(commit)))

    def _recent_pulls(self) -> list[Pull]:
        pulls = list(islice(self._api.pulls("open", sort="updated", direction="desc"), RECENT_PULLS))
        times = [pull.updated_at for pull in pulls if pull.updated_at]
        return [
            pull
            for pull in pulls
            if not pull.updated_at or max(times) - pull.updated_at <= timedelta(days=RECENT_DAYS)
        ]

    def _visit_unfinished(self, pulls: Sequence[Pull], finished: str | None) -> Iterator[Visit]:
        """``finished`` is the trunk commit whose run has ended, if that is the occasion.

        One pull request that cannot be visited keeps no other from its verdict.
        """
        errors = []
        for pull in pulls:
            if self._api.client.requests_left < RESERVED_REQUESTS:
                yield Visit("Too few requests are left this hour to visit further pull requests.")
                break
            try:
                if self._is_unfinished(pull, finished):
                    yield from self._visit_all(self._changes_of(self._api.pull(pull.number)))
            except ApiError as error:
                errors.append(clean(f"pull request {pull.number}: {error}"))
        if errors:
            raise ApiError("\n".join(errors))

    def _is_unfinished(self, pull: Pull, finished: str | None) -> bool:
        if pull.has_label(self._settings.opt_out_label):
            return self._settings.status and (
                published_status(self._api, pull.head.sha, self._settings.check_name) is not Status.PASS
            )
        state = self._visitor.thread(pull.number).state
        is_current = state.commit == pull.head.sha
        if finished is None:
            return not is_current or state.final is None
        return is_current and (
            state.awaits_trunk or (state.base == finished and state.final is not Status.PASS)
        )

    def _changes_of(self, pull: Pull) -> list[Change]:
        """With the other pull requests of its head, if they share a status."""
        runs = self._api.workflow_runs(pull.head.sha)
        others = find_changes(self._api, pull.head.sha, runs) if self._settings.status else []
        return [change_of(pull, runs), *(other for other in others if other.pull.number != pull.number)]

    def _follow(self, changes: Sequence[Change]) -> Iterator[Visit]:
        """The end of a rerun that a workflow's token started brings no event, so the bot stays for it."""
        seconds: float | None = self._wait_seconds
        commit, overtaken = changes[0].commit, 0
        while changes and seconds is not None:
            visits = self._visit_all(changes)
            yield from visits
            if any(visit.was_overtaken for visit in visits) and overtaken < _MAX_OVERTAKEN:
                overtaken += 1
            elif started := [run for visit in visits for run in visit.reruns]:
                seconds = self._api.client.poll(partial(self._have_ended, commit, started), seconds)
            else:
                return
            if seconds is not None:
                changes = find_changes(self._api, commit, self._api.workflow_runs(commit))

    def _have_ended(self, commit: str, started: Sequence[WorkflowRun]) -> bool:
        attempts = {run.id: run.run_attempt for run in started}
        runs = (run for run in self._api.workflow_runs(commit) if run.id in attempts)
        return all(run.status == "completed" and run.run_attempt > attempts[run.id] for run in runs)

    def _visit_all(self, changes: Sequence[Change]) -> list[Visit]:
        """A commit has one status, however many pull requests have it as their head. The worst sets it."""
        visits = [self._visitor.visit(change, is_alone=len(changes) == 1) for change in changes]
        judged = [(visit.report, visit.comment_url) for visit in visits if visit.report]
        if judged and not any(visit.was_overtaken for visit in visits):
            worst = worst_status(report.status for report, _ in judged)
            report, url = next((report, url) for report, url in judged if report.status is worst)
            if self._settings.status:
                publish_status(self._api, report, self._settings.check_name, url)
            if self._settings.annotations:
                publish_annotations(self._api, report, self._settings.check_name)
        return visits
