"""One visit to one change: judge it, rerun what needs it, and bring its comment up to date."""

import shutil
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.assess.attribution import attributed
from qtest.triage.github.api import Api
from qtest.triage.github.changes import Change
from qtest.triage.github.errors import ApiError
from qtest.triage.github.fetching.entries import Fetcher
from qtest.triage.github.fetching.keeping import keep
from qtest.triage.github.judging.inquiry import Inquiry, Judgement
from qtest.triage.github.judging.steps import is_large, judge_in_steps
from qtest.triage.github.models import WorkflowRun
from qtest.triage.github.project import Project, read_owners
from qtest.triage.github.publishing.comment import WORKFLOW_LOGIN, Draft, State, Thread
from qtest.triage.github.publishing.reruns import Reruns, rerun
from qtest.triage.github.publishing.signals import published_status
from qtest.triage.history import History
from qtest.triage.model.report import Report
from qtest.triage.render.markdown_text import code, link, prose
from qtest.triage.wording import short


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    rerun: bool = False
    login: str | None = None
    out: Path | None = None
    """Where run folders are kept, under the number of their pull request."""


@dataclass(frozen=True)
class Visit:
    outcome: str
    """A sentence for the bot's own log."""
    draft: Draft | None = None
    report: Report | None = None
    """If it is to be published on the commit."""
    comment_url: str | None = None
    reruns: list[WorkflowRun] = field(default_factory=list)
    was_overtaken: bool = False
    """Another visit wrote meanwhile, so this one did not."""


class Visitor:
    def __init__(self, api: Api, project: Project, history: History, options: Options) -> None:
        self.api = api
        self.project = project
        self._history = history
        self._options = options
        self._owners = read_owners(api)

    @cached_property
    def _login(self) -> str:
        return self._options.login or self.api.login() or WORKFLOW_LOGIN

    def thread(self, pull: int) -> Thread:
        return Thread(self.api, pull, self._login)

    def visit(self, change: Change, *, is_alone: bool) -> Visit:
        """``is_alone`` says that no other pull request shares the commit, and with it the status."""
        settings, pull = self.project.settings, change.pull
        name = f"Pull request {pull.number}{' in the merge queue' if change.is_queued else ''}"
        # Merge rules may require the status, so a change that gets no comment still gets that.
        opted_out = pull.has_label(settings.opt_out_label)
        if opted_out and not settings.status:
            return Visit(f"{name} has opted out.")
        thread = None if opted_out or change.is_queued or self._options.dry_run else self.thread(pull.number)
        banners = self._incidents()
        with tempfile.TemporaryDirectory(prefix="qtest-") as scratch:
            fetcher = Fetcher(self.api, self.project, Path(scratch))
            inquiry = Inquiry(self.api, self.project, self._history, change, fetcher)
            fingerprint = inquiry.fingerprint(banners) if is_large(inquiry) and is_alone else ""
            if thread and fingerprint and self._is_current(thread.state, fingerprint):
                return Visit(f"{name}: {thread.state.final}; nothing has changed.")
            judgement = judge_in_steps(inquiry, self.api.client)
            self._keep(judgement, fetcher.folder, pull.number)

        report = attributed(judgement.report, self._history, self._owners)
        waiting = State(change.commit, report.run.base or "", awaits_trunk=judgement.awaits_trunk)
        state = (
            replace(waiting, final=report.status, fingerprint=fingerprint) if judgement.is_final else waiting
        )
        if self._options.dry_run:
            return Visit(
                f"{name}: {report.status}; nothing was written.", Draft.of(report, banners, settings, state)
            )
        if not change.is_queued and self.api.pull(pull.number).head.sha != change.commit:
            return Visit(f"{name} has a newer commit by now; nothing was written.")
        if thread and thread.was_revised():
            return Visit(f"{name}: another visit has written meanwhile.", was_overtaken=True)
        reruns = Reruns()
        if not opted_out and (self._options.rerun or pull.has_label(settings.rerun_label)):
            reruns = rerun(self.api, judgement, settings.max_reruns)
        draft = Draft.of(report, banners + reruns.banners, settings, waiting if reruns.started else state)
        if thread is None:
            return Visit(
                f"{name}: {report.status}; it gets no comment.", draft, report, reruns=reruns.started
            )
        comment, outcome = thread.publish(draft)
        return Visit(
            f"{name}: {report.status}; comment {outcome}.",
            draft,
            report,
            comment.html_url or None,
            reruns.started,
        )

    def _is_current(self, state: State, fingerprint: str) -> bool:
        settings = self.project.settings
        if state.fingerprint != fingerprint or self._options.out:
            return False
        return (
            not settings.status
            or published_status(self.api, state.commit, settings.check_name) is state.final
        )

    def _incidents(self) -> list[str]:
        try:
            issues = list(self.api.open_issues(self.project.settings.incident_label))
        except ApiError as error:
            issues_are_off = error.is_gone
            return [] if issues_are_off else [f"Open incidents could not be listed: {prose(str(error))}"]
        return [f"Open CI incident: {link(code(issue.title), issue.html_url)}" for issue in issues]

    def _keep(self, judgement: Judgement, source: Path, pull: int) -> None:
        if self._options.out is None:
            return
        target = self._options.out / str(pull)
        shutil.rmtree(target, ignore_errors=True)  # That of an earlier visit of this process.
        for number, part in enumerate(judgement.parts, 1):
            ending = f"-{number}" if number > 1 else ""
            keep(part.head, source, target / f"head{ending}")
            for index, run_file in enumerate(part.trunk.files, 1):
                keep(run_file, source, target / f"trunk{ending}-{index}-{short(run_file.commit)}")
