"""Turns checks into the jobs of a run folder, with their logs and test reports."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from qtest.triage.formats.run_file import JobEntry, RunFile, write_run_file
from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import Check
from qtest.triage.github.errors import ApiError
from qtest.triage.github.fetching.artifacts import Bundle
from qtest.triage.github.fetching.logs import Logs
from qtest.triage.github.fetching.uploads import Reports, Stray, Uploads
from qtest.triage.github.project import Project
from qtest.triage.model.run import Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.text import clean, clean_id

MAX_LOGS = 256
"""For each commit, and as many as a matrix has jobs."""


@dataclass(frozen=True)
class Fetched:
    jobs: tuple[JobEntry, ...]
    configs: dict[str, str]
    """By job name, where the settings or a run folder name one."""
    claimed_commits: set[str]
    """What the run folders among the artifacts say that they tested."""
    notes: list[str]
    is_owed: bool
    """Another visit may get what this one did not."""


class Fetcher:
    """What cannot be fetched is named in a note, and never makes a failure look better.

    All files of a visit lie in one folder, which serves as the run folder of each commit in turn.
    """

    def __init__(self, api: Api, project: Project, folder: Path) -> None:
        self.folder = folder.resolve()
        self.logs = Logs(api, self.folder / "logs")
        self.uploads = Uploads(api, project.settings, self.folder / "artifacts")
        self._project = project
        self._runs: dict[bytes, Run] = {}

    def fetch(
        self,
        checks: Sequence[Check],
        wanted: Collection[Check],
        uploaders: Sequence[Check],
        known_configs: Mapping[str, str],
    ) -> Fetched:
        """Only the ``wanted`` checks get their files. One without a run folder has the known config."""
        reports = self.uploads.collect(
            [check for check in wanted if check.conclusion != "skipped"], uploaders
        )
        logs, log_errors = self._fetch_logs(wanted)
        configs = self._configs(checks, reports, known_configs)
        entries: list[JobEntry] = []
        for check in checks:
            is_read = check in wanted and check.last_id not in reports.unread
            entry = JobEntry(
                name=check.name,
                conclusion=check.conclusion,
                config=configs.get(check.name),
                attempt=check.attempt,
                step=next(map(clean, check.failed_steps), None),
                url=clean(check.url),
                log=logs.get(check),
                unread=bool(check.job) and check.conclusion == "success" and not is_read,
            )
            entries += self._with_bundles(entry, reports.owned[check.last_id] if check.job else [])
        entries += map(self._stray_entry, reports.strays)
        errors = [(f"The artifact {name}", error) for name, error in reports.errors] + log_errors
        return Fetched(
            jobs=tuple(sorted(entries, key=lambda entry: (entry.name, entry.attempt))),
            configs=configs,
            claimed_commits={each.commit for owned in reports.owned.values() for each in owned} - {""},
            notes=[
                clean(f"{what} was not read: {'it has expired or was deleted' if error.is_gone else error}.")
                for what, error in errors
            ],
            is_owed=reports.is_owed or any(not error.is_gone for _, error in log_errors),
        )

    def read(self, run_file: RunFile) -> Run:
        content = msgspec.json.encode(run_file)
        if content not in self._runs:
            write_run_file(self.folder, run_file)
            self._runs[content] = read_folder(self.folder, self._project.config)
        return self._runs[content]

    def _fetch_logs(self, checks: Collection[Check]) -> tuple[dict[Check, str], list[tuple[str, ApiError]]]:
        """If there are too many, those of the last attempts matter most."""
        failed = [(check, check.job) for check in checks if check.job and check.failed]
        logs, errors = {}, []
        for number, (check, job) in enumerate(
            sorted(failed, key=lambda each: (-each[0].attempt, each[1].id))
        ):
            try:
                if number >= MAX_LOGS:
                    raise ApiError(f"only {MAX_LOGS} logs are read for a commit")
                logs[check] = self._relative(self.logs.of(job))
            except ApiError as error:
                errors.append((f"The log of {check.name}", error))
        return logs, errors

    def _configs(self, checks: Sequence[Check], reports: Reports, known: Mapping[str, str]) -> dict[str, str]:
        """An attempt that uploaded no run folder has the config of the job's other attempts."""
        configs = dict(known)
        for check in checks:
            stated = (bundle.config for bundle in reports.owned[check.last_id] if bundle.config)
            if config := next(stated, None) or self._project.settings.config_of(check.name):
                configs[check.name] = clean_id(config)
        return configs

    def _with_bundles(self, entry: JobEntry, owned: Sequence[Bundle]) -> Iterator[JobEntry]:
        """A job has one config and one journal, so any further run folder of its stands alone."""
        plain = tuple(path for bundle in owned if not bundle.job for path in bundle.junit)
        bundles = [bundle for bundle in owned if bundle.job] + ([Bundle(plain)] if plain else [])
        first, *further = bundles or [Bundle()]
        yield self._with_reports(entry, first)
        for number, bundle in enumerate(further, 2):
            yield self._stray_entry(
                Stray(f"{entry.name} (report {number})", entry.attempt, entry.url or "", bundle)
            )

    def _stray_entry(self, stray: Stray) -> JobEntry:
        name = clean_id(stray.name)
        entry = JobEntry(
            name, "neutral", self._project.settings.config_of(name), stray.attempt, url=stray.url
        )
        return self._with_reports(entry, stray.bundle)

    def _with_reports(self, entry: JobEntry, bundle: Bundle) -> JobEntry:
        return replace(
            entry,
            config=clean_id(bundle.config) if bundle.config else entry.config,
            junit=tuple(map(self._relative, bundle.junit)),
            journal=self._relative(bundle.journal) if bundle.journal else None,
        )

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()
