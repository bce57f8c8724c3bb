"""Turns the checks of a commit into the jobs of a run folder, with their logs and test reports."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.formats.run_file import JobEntry
from qtest.triage.github.api import Api
from qtest.triage.github.artifacts import Bundle
from qtest.triage.github.checks import Check, Inventory
from qtest.triage.github.errors import ApiError
from qtest.triage.github.settings import Settings
from qtest.triage.github.uploads import Stray, Uploads
from qtest.triage.model.run import FAILED

MAX_LOG_BYTES = 512 * 2**20
MAX_LOGS = 100


class Download:
    """What cannot be fetched is named in ``notes``, and never makes a failure look better."""

    def __init__(self, api: Api, inventory: Inventory, settings: Settings, folder: Path) -> None:
        self._api = api
        self._inventory = inventory
        self._settings = settings
        self._folder = folder.resolve()
        self._uploads = Uploads(api, settings, self._folder / "artifacts")
        self._unread_logs: list[tuple[str, ApiError]] = []
        self._logs_left = MAX_LOGS
        (folder / "logs").mkdir()

    @property
    def notes(self) -> list[str]:
        return self._inventory.notes + [
            f"{what} was not read: {'it has expired or was deleted' if error.is_gone else error}."
            for what, error in self._uploads.unread + self._unread_logs
        ]

    def jobs(self, known_configs: Mapping[str, str]) -> tuple[JobEntry, ...]:
        """A job that uploaded no run folder has the config of its other attempts, or else the known one."""
        names = self._inventory.names
        wanted = [check for check in self._inventory.checks if not self._settings.ignores(names[check.key])]
        for run in self._inventory.reporting:
            if any(check.run == run and check.job and check.conclusion != "skipped" for check in wanted):
                self._uploads.fetch(run, [check for check in self._inventory.checks if check.run == run])
        configs = dict(known_configs)
        for check, bundles in self._uploads.owned.items():
            if config := next((bundle.config for bundle in bundles if bundle.config), None):
                configs[names[check.key]] = config
        # If there are too many logs, those of the last attempts matter most.
        wanted.sort(key=lambda check: -check.attempt)
        entries = [entry for check in wanted for entry in self._entries(check, names[check.key], configs)]
        entries += map(self._stray_entry, self._uploads.strays)
        return tuple(sorted(entries, key=lambda entry: (entry.name, entry.attempt)))

    def _entries(self, check: Check, name: str, configs: Mapping[str, str]) -> Iterator[JobEntry]:
        """A job has one config and one journal, so any further run folder of its stands alone."""
        owned = self._uploads.owned[check]
        plain = tuple(path for bundle in owned if not bundle.job for path in bundle.junit)
        bundles = [bundle for bundle in owned if bundle.job] + ([Bundle(plain)] if plain else [])
        first, *further = bundles or [Bundle()]
        config = self._settings.config_of(name) or configs.get(name)
        log = self._fetch_log(check, name)
        entry = JobEntry(name, check.conclusion, config, check.attempt, check.failed_step, check.url, log)
        yield self._with_reports(entry, first)
        for number, bundle in enumerate(further, 2):
            yield self._stray_entry(Stray(f"{name} (report {number})", check.attempt, check.url, bundle))

    def _stray_entry(self, stray: Stray) -> JobEntry:
        entry = JobEntry(
            stray.name, "neutral", self._settings.config_of(stray.name), stray.attempt, url=stray.url
        )
        return self._with_reports(entry, stray.bundle)

    def _with_reports(self, entry: JobEntry, bundle: Bundle) -> JobEntry:
        return replace(
            entry,
            config=bundle.config or entry.config,
            junit=tuple(map(self._relative, bundle.junit)),
            journal=self._relative(bundle.journal) if bundle.journal else None,
        )

    def _fetch_log(self, check: Check, name: str) -> str | None:
        if check.job is None or check.conclusion not in FAILED:
            return None
        log = f"logs/{check.job.id}.log"
        self._logs_left -= 1
        try:
            if self._logs_left < 0:
                raise ApiError(f"only {MAX_LOGS} logs are read for a commit")
            self._api.download_log(check.job.id, self._folder / log, MAX_LOG_BYTES)
        except ApiError as error:
            self._unread_logs.append((f"The log of {name}", error))
            return None
        return log

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()
