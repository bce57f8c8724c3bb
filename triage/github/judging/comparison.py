"""Judges one part of a change against its base."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from qtest.triage.assess import assess
from qtest.triage.formats.run_file import RunFile
from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import Check, Key
from qtest.triage.github.errors import ApiError
from qtest.triage.github.fetching.entries import Fetched, Fetcher
from qtest.triage.github.judging.parts import Part
from qtest.triage.github.judging.restated import restating
from qtest.triage.github.judging.trunk_runs import Needs, TrunkReader, TrunkRuns
from qtest.triage.github.project import Project
from qtest.triage.history import History
from qtest.triage.model.report import Report, Status
from qtest.triage.model.run import Run
from qtest.triage.text import clean, clean_id

_PUBLISHES_RESULTS = re.compile(r"^(?!.*coverage).*(?:report|publish|upload|summar|annotat)", re.IGNORECASE)


@dataclass(frozen=True)
class Compared:
    report: Report
    head: RunFile
    trunk: TrunkRuns
    checks: dict[str, Check]
    """The last attempt of each job that was judged, by the name that the report has for it."""
    is_owed: bool
    """Another visit may get files that this one did not."""


@dataclass(frozen=True)
class Comparer:
    api: Api
    project: Project
    history: History
    fetcher: Fetcher
    trunk_reader: TrunkReader
    uploaders: Sequence[Check]

    def compare(
        self, part: Part, head: RunFile, others: Sequence[Check], workflows: set[str], *, is_whole: bool
    ) -> Compared:
        """``head`` lacks only its jobs. Unless ``is_whole``, only the files of jobs that failed are read."""
        checks = part.checks
        fetched = self._fetch(checks, {}, is_whole)
        run = self._read(head, fetched)
        restated = restating(self.api, checks, run, head.base)
        notes = [
            f"{check.name} only restates other failures, and is not judged apart."
            for check in checks
            if check in restated
        ]
        checks = [replace(check, conclusion="neutral") if check in restated else check for check in checks]

        trunk = TrunkRuns()
        try:
            if head.base:
                trunk = self.trunk_reader.read(
                    head.base, Needs(checks, run, fetched.configs, workflows, others, is_whole)
                )
        except ApiError as error:
            # An earlier commit must not stand in for a base that may have fixed its breakage.
            head = structs.replace(head, base=None, ancestors=())
            trunk = TrunkRuns(
                notes=[clean(f"The runs of the base could not be read: {error}.")], is_owed=True
            )

        def judge(checks: Sequence[Check]) -> Compared:
            files = self._fetch(checks, trunk.configs, is_whole)
            run_file = structs.replace(head, jobs=tuple(map(part.shown_job, files.jobs)))
            run = self.fetcher.read(run_file)
            report = assess(
                structs.replace(run, notes=(*files.notes, *run.notes, *notes, *trunk.notes)),
                history=self.history,
                trunk=list(map(self.fetcher.read, trunk.files)),
                config=structs.replace(
                    self.project.config, optional_configs=self._optional(trunk, others, is_whole)
                ),
                quarantine=self.project.quarantine,
                expect_tests=False,
            )
            by_name = {part.shown(check.name): check for check in checks}
            return Compared(
                report, run_file, trunk, by_name, files.is_owed or trunk.is_owed or part.base.is_owed
            )

        compared = judge(checks)
        steps = list(_unexplained_steps(compared))
        return judge([*checks, *steps]) if steps else compared

    def _fetch(self, checks: Sequence[Check], configs: dict[str, str], is_whole: bool) -> Fetched:
        failed = {check.key for check in checks if check.failed}
        wanted = {check for check in checks if is_whole or check.key in failed}
        return self.fetcher.fetch(checks, wanted, self.uploaders, configs)

    def _read(self, head: RunFile, fetched: Fetched) -> Run:
        return self.fetcher.read(structs.replace(head, jobs=fetched.jobs))

    def _optional(self, trunk: TrunkRuns, others: Sequence[Check], is_whole: bool) -> tuple[str, ...]:
        """The history also has the configs of workflows that no change starts, such as a nightly."""
        if not is_whole:
            return ("*",)
        not_due = set(self.history.configs()) - trunk.due_configs if trunk.files or others else set()
        return (*self.project.config.optional_configs, *map(glob.escape, sorted(not_due)))


def _unexplained_steps(compared: Compared) -> Iterator[Check]:
    """An excuse accounts for one failed step. Of several, each must fail on trunk too, or stands alone."""
    blocked = {each.job.name for each in compared.report.failures if each.status is not Status.PASS}
    for shown, check in compared.checks.items():
        steps = [step for step in check.failed_steps if not _PUBLISHES_RESULTS.search(step)]
        if not check.failed or shown in blocked or len(steps) < 2:
            continue
        for step in steps:
            if (check.key, step) not in compared.trunk.failed_steps:
                name = clean_id(f"{check.name} (step {step})")
                yield Check(Key(check.key.source, name), "failure", check.url, name)
