"""Judges a whole change: finds its checks and their bases, and adds up the reports on its parts."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata

import msgspec
from msgspec import structs

from qtest.triage.formats.run_file import RunFile
from qtest.triage.github.api import Api
from qtest.triage.github.changes import Change, own_runs
from qtest.triage.github.checks.check import Check, Key
from qtest.triage.github.checks.inventory import list_checks
from qtest.triage.github.errors import ApiError
from qtest.triage.github.fetching.entries import Fetcher
from qtest.triage.github.judging.absent import Absences, explain_absences
from qtest.triage.github.judging.bases import Base, Bases
from qtest.triage.github.judging.comparison import Compared, Comparer
from qtest.triage.github.judging.parts import Part, add_up, divide
from qtest.triage.github.judging.trunk_runs import TrunkReader
from qtest.triage.github.models import WorkflowRun
from qtest.triage.github.project import REVIEWED_FILES, Project
from qtest.triage.history import History
from qtest.triage.model.report import Report, Status
from qtest.triage.text import clean, clean_id
from qtest.triage.wording import listing, short


@dataclass(frozen=True)
class Judgement:
    report: Report
    parts: Sequence[Compared]
    checks: Sequence[Check]
    """Every attempt of every check, also of those that were not judged."""

    @property
    def awaits_trunk(self) -> bool:
        return self.report.status is not Status.PASS and any(part.trunk.is_unfinished for part in self.parts)

    @property
    def is_owed_files(self) -> bool:
        return any(part.is_owed for part in self.parts)

    @property
    def is_final(self) -> bool:
        """Whether only a new check or commit can change it."""
        is_open = self.report.waiting or self.awaits_trunk or self.is_owed_files
        return self.report.status is not Status.RERUN and not is_open


class Inquiry:
    """Making one lists the change's checks and finds their bases. ``judge`` reads their files."""

    def __init__(
        self, api: Api, project: Project, history: History, change: Change, fetcher: Fetcher
    ) -> None:
        self._api = api
        self._project = project
        self._history = history
        self._fetcher = fetcher
        self._change = change = replace(change, runs=own_runs(api, change, fetcher.logs))
        self._files = list(api.files(change.pull.number))
        self._inventory = list_checks(api, change.commit, change.runs, project.settings)
        self.checks = fetcher.logs.with_timeouts(self._inventory.checks)
        self._bases = Bases(api, change, self.checks, fetcher)
        self._parts = divide(self.checks, self._bases.of)
        self._trunk_reader = TrunkReader(
            api, project.settings, history, self._bases.trunk, fetcher, self.checks
        )

    def fingerprint(self, banners: Sequence[str]) -> str:
        """It changes whenever the verdict can. A further outside check that succeeded does not change it."""
        facts = (
            metadata.version("qtest"),
            datetime.now(UTC).date() if self._project.quarantine else None,
            (self._project.config, self._project.quarantine, self._change.commit, self._files),
            [
                (each.key, each.last_id, each.conclusion)
                for each in self.checks
                if each.job or each.conclusion != "success"
            ],
            [(part.base.commit, self._trunk_runs(part.base)) for part in self._parts],
            (self._absences.notes, banners),
        )
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]

    def requests_for_all_reports(self) -> int:
        """An estimate. The base has about as many, unless the history holds it."""
        runs = {check.run for part in self._parts for check in part.checks if check.run and check.job}
        artifacts = sum(map(self._fetcher.uploads.left_to_fetch, runs))
        is_recorded = any(run.commit == self._parts[0].base.commit for run in self._history.runs)
        return artifacts if is_recorded else 2 * artifacts

    def judge(
        self,
        *,
        is_whole: bool,
        put_off: Collection[Key] = (),
        owed: Sequence[Check] = (),
        notes: Sequence[str] = (),
    ) -> Judgement:
        """Unless ``is_whole``, only failed jobs are read. Those that are ``put_off`` count as pending."""
        parts = [part.with_pending(put_off) for part in self._parts]
        parts[0] = replace(parts[0], checks=[*parts[0].checks, *self._absences.checks, *owed])
        comparer = Comparer(
            self._api,
            self._project,
            self._history,
            self._fetcher,
            self._trunk_reader,
            self._inventory.uploaders,
        )
        compared = []
        for part in parts:
            others = [check for other in parts if other is not part for check in other.checks]
            workflows = self._due_workflows(part, is_main=part is parts[0])
            compared.append(
                comparer.compare(part, self._run_file(part.base), others, workflows, is_whole=is_whole)
            )
        report = compared[0].report
        for part, each in zip(parts[1:], compared[1:], strict=True):
            report = add_up(report, each.report, is_repeat=bool(part.repeats))
        report = structs.replace(report, notes=(*map(clean, (*notes, *self._notes())), *report.notes))
        return Judgement(report, compared, [*self.checks, *self._inventory.ignored])

    def _due_workflows(self, part: Part, *, is_main: bool) -> set[str]:
        """The main part also answers for those that have no job here and no excuse."""
        own = {check.key.source for check in part.checks if check.run}
        if not is_main:
            return own
        on_trunk = {run.workflow for run in self._trunk_runs(part.base)}
        return own | (
            on_trunk - self._absences.workflows - {check.key.source for check in self.checks if check.run}
        )

    def _trunk_runs(self, base: Base) -> list[WorkflowRun]:
        try:
            return self._trunk_reader.nearest_runs(base.commit) if base.commit else []
        except ApiError:
            return []  # The comparison meets the same error, and reports it.

    @cached_property
    def _absences(self) -> Absences:
        base = self._parts[0].base
        trunk_runs = self._trunk_runs(base)
        on_trunk = {run.workflow for run in trunk_runs}
        # A labeler or a greeter runs for pull_request_target, on no code of the change's.
        is_tested = any(
            check.run is None
            or check.event != "pull_request_target"
            or check.run.workflow in on_trunk
            or self._fetcher.uploads.listed(check.run)
            for check in self.checks
            if check.conclusion != "skipped"
        )
        files = [name for file in self._files for name in file.names]
        return explain_absences(self._api, self._change, files, trunk_runs, base.commit, is_tested=is_tested)

    def _run_file(self, base: Base) -> RunFile:
        change, files = self._change, [*self._files, *base.files]
        try:
            ancestors = self._bases.trunk.before(base.commit) if base.commit else []
        except ApiError:
            ancestors = []
        return RunFile(
            id=f"github-pull-{change.pull.number}-{short(change.commit)}",
            commit=change.commit,
            jobs=(),
            branch=clean_id(change.pull.head.ref),
            pull_request=change.pull.number,
            base=base.commit,
            base_branch=clean_id(self._bases.trunk.name),
            ancestors=tuple(ancestors),
            time=max((run.created_at for run in change.runs), default=None),
            changed_files=tuple(sorted({clean_id(name) for file in files for name in file.names})),
            renamed_files={
                clean_id(file.previous_filename): clean_id(file.filename)
                for file in files
                if file.previous_filename
            },
        )

    def _notes(self) -> list[str]:
        main, edited = self._parts[0], {file.filename for file in self._files}
        notes = [*self._inventory.notes, *self._absences.notes]
        notes += {
            f"The base could not be found: {part.base.problem}." for part in self._parts if part.base.problem
        }
        for part in self._parts[1:]:
            if part.base.commit and part.base != main.base and any(check.failed for check in part.checks):
                names = listing(sorted({part.shown(check.name) for check in part.checks if check.failed}))
                notes.append(f"The base of {names} is {short(part.base.commit)}.")
        if self._bases.is_stacked:
            notes.append(
                f"This pull request is stacked on {self._change.pull.base.ref} and is compared with the "
                "trunk commit beneath the stack, so a new failure may come from a change lower in the stack."
            )
        return notes + [
            f"Edits to {name} count once they are merged." for name in REVIEWED_FILES if name in edited
        ]
