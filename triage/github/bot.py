"""One visit of the bot: from a commit to a current comment on each of its pull requests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from qtest.triage.assess import assess
from qtest.triage.github.api import Api
from qtest.triage.github.comment import Draft, Thread
from qtest.triage.github.errors import ApiError
from qtest.triage.github.evidence import Evidence, gather
from qtest.triage.github.models import Pull, WorkflowRun
from qtest.triage.github.project import Project
from qtest.triage.github.pulls import describe, find_pulls
from qtest.triage.github.reruns import rerun
from qtest.triage.github.signals import publish_annotations, publish_status
from qtest.triage.history import History
from qtest.triage.model.report import Report
from qtest.triage.render.markdown_text import code, link, prose
from qtest.triage.wording import short


@dataclass(frozen=True)
class Visit:
    outcome: str
    """A sentence for the bot's own log."""
    draft: Draft | None = None


@dataclass(frozen=True)
class Bot:
    api: Api
    project: Project
    history: History
    folder: Path
    """Where the run folders go, under the number of their pull request."""
    dry_run: bool = False
    rerun: bool = False
    login: str | None = None

    def visit_commit(self, commit: str) -> Iterator[Visit]:
        runs = self.api.workflow_runs(commit)
        pulls = find_pulls(self.api, commit, runs)
        if not pulls:
            yield Visit(f"No open pull request has {short(commit)} as its head.")
        for pull in pulls:
            yield self._visit(pull, runs)

    def visit_pull(self, number: int) -> Iterator[Visit]:
        pull = self.api.pull(number)
        yield self._visit(pull, self.api.workflow_runs(pull.head.sha))

    def _visit(self, pull: Pull, runs: Sequence[WorkflowRun]) -> Visit:
        settings = self.project.settings
        name = f"Pull request {pull.number}"
        # Merge rules may require the status, so opting out of the comment does not withhold it.
        opted_out = pull.has_label(settings.opt_out_label)
        if opted_out and not settings.status:
            return Visit(f"{name} has opted out.")
        evidence = gather(
            self.api, describe(self.api, pull, runs), self.project, self.folder / str(pull.number)
        )
        report = self._assess(evidence)
        banners = self._incidents()
        if self.dry_run:
            return Visit(
                f"{name}: {report.status}; nothing was written.", Draft.of(report, banners, settings)
            )

        if self.api.pull(pull.number).head.sha != pull.head.sha:
            return Visit(f"{name} has a newer commit by now; nothing was written.")
        if opted_out:
            publish_status(self.api, report, settings.check_name, None)
            return Visit(f"{name} has opted out; its status is {report.status}.")
        if self.rerun or pull.has_label(settings.rerun_label):
            banners += rerun(self.api, report, evidence.inventory, settings.max_reruns)
        draft = Draft.of(report, banners, settings)
        return Visit(f"{name}: {report.status}; comment {self._publish(pull, report, draft)}.", draft)

    def _assess(self, evidence: Evidence) -> Report:
        return assess(
            evidence.head,
            history=self.history,
            trunk=evidence.trunk,
            config=self.project.config,
            quarantine=self.project.quarantine,
            expect_tests=False,
        )

    def _incidents(self) -> list[str]:
        try:
            issues = list(self.api.open_issues(self.project.settings.incident_label))
        except ApiError as error:
            issues_are_off = error.is_gone
            return [] if issues_are_off else [f"Open incidents could not be listed: {prose(str(error))}"]
        return [f"Open CI incident: {link(code(issue.title), issue.html_url)}" for issue in issues]

    def _publish(self, pull: Pull, report: Report, draft: Draft) -> str:
        settings = self.project.settings
        comment, outcome = Thread(self.api, pull.number, self.login).publish(draft)
        if settings.status:
            publish_status(self.api, report, settings.check_name, comment.html_url or None)
        if settings.annotations:
            publish_annotations(self.api, report, settings.check_name)
        return outcome
