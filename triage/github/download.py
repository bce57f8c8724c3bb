"""Turns the checks of a commit into the jobs of a run folder, with their logs and test reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from triage.github.api import Api
from triage.github.artifacts import Bundle, fetch_bundles
from triage.github.checks import Check, Inventory
from triage.github.client import ApiError
from triage.github.models import Artifact, WorkflowRun
from triage.github.ownership import ATTEMPT, possible_owners
from triage.github.settings import Settings
from triage.readers.folder import JobEntry
from triage.records import FAILED

MAX_LOG_BYTES = 512 * 2**20
# For each commit. A workflow's token gets 1,000 requests an hour.
MAX_LOGS = 100
MAX_ARTIFACTS = 300


class Download:
    """What cannot be fetched is named in ``notes``, and never makes a failure look better."""

    def __init__(self, api: Api, inventory: Inventory, settings: Settings, folder: Path) -> None:
        self.notes = list(inventory.notes)
        self._api = api
        self._inventory = inventory
        self._settings = settings
        self._folder = folder.resolve()
        self._logs_left = MAX_LOGS
        self._artifacts_left = MAX_ARTIFACTS
        self._owned: dict[Check, list[Bundle]] = defaultdict(list)
        self._unowned: list[JobEntry] = []
        for part in ("logs", "artifacts"):
            (folder / part).mkdir(parents=True)

    def jobs(self, known_configs: Mapping[str, str]) -> tuple[JobEntry, ...]:
        """A job that uploaded no run folder has the config of its other attempts, or else the known one."""
        for run in self._inventory.reporting:
            self._fetch_artifacts(run)
        configs = dict(known_configs)
        for check, bundles in self._owned.items():
            if config := next((bundle.config for bundle in bundles if bundle.config), None):
                configs[self._inventory.names[check.key]] = config
        # If there are too many logs, those of the last attempts matter most.
        checks = sorted(self._inventory.checks, key=lambda check: -check.attempt)
        entries = [
            entry for check in checks if not self._ignores(check) for entry in self._entries(check, configs)
        ]
        return tuple(sorted(entries + self._unowned, key=lambda entry: (entry.name, entry.attempt)))

    def _ignores(self, check: Check) -> bool:
        return self._settings.ignores(self._inventory.names[check.key])

    def _fetch_artifacts(self, run: WorkflowRun) -> None:
        checks = [check for check in self._inventory.checks if check.run == run]
        if all(
            check.job is None or check.conclusion == "skipped" or self._ignores(check) for check in checks
        ):
            return
        for artifact in sorted(self._api.artifacts(run.id), key=lambda artifact: artifact.name):
            if not self._settings.wants_artifact(artifact.name):
                continue
            for bundle in self._bundles(artifact, checks):
                owners = possible_owners(artifact, checks, bundle.job)
                if len(owners) == 1:
                    self._owned[owners[0]].append(bundle)
                else:
                    attempt = max((owner.attempt for owner in owners), default=1)
                    name = f"artifact {ATTEMPT.sub('', artifact.name)} {bundle.job}".strip()
                    self._unowned.append(self._extra_entry(name, attempt, run.html_url, bundle))

    def _bundles(self, artifact: Artifact, checks: Sequence[Check]) -> list[Bundle]:
        folder = self._folder / "artifacts" / str(artifact.id)
        self._artifacts_left -= 1
        try:
            if self._artifacts_left < 0:
                raise ApiError(f"only {MAX_ARTIFACTS} artifacts are read for a commit")
            return fetch_bundles(self._api, artifact, folder, self._settings.max_artifact_megabytes * 10**6)
        except ApiError as error:
            self.notes.append(f"The artifact {artifact.name} was not read: {_cause(error)}.")
        # It may have held the very failure that nothing excuses. A report that is listed but absent says so.
        for owner in possible_owners(artifact, checks):
            if owner.conclusion in FAILED:
                self._owned[owner].append(Bundle(junit=(folder,)))
        return []

    def _entries(self, check: Check, configs: Mapping[str, str]) -> Iterator[JobEntry]:
        name = self._inventory.names[check.key]
        plain = tuple(path for bundle in self._owned[check] if not bundle.job for path in bundle.junit)
        bundles = [bundle for bundle in self._owned[check] if bundle.job] + ([Bundle(plain)] if plain else [])
        first, *further = bundles or [Bundle()]
        yield JobEntry(
            name=name,
            conclusion=check.conclusion,
            config=first.config or self._settings.config_of(name) or configs.get(name),
            attempt=check.attempt,
            step=check.failed_step,
            url=check.url,
            log=self._fetch_log(check, name),
            junit=self._relative(first.junit),
            journal=self._journal(first),
        )
        for number, bundle in enumerate(further, 2):
            yield self._extra_entry(f"{name} (report {number})", check.attempt, check.url, bundle)

    def _extra_entry(self, name: str, attempt: int, url: str, bundle: Bundle) -> JobEntry:
        """Reports that stand for no job of GitHub's, and so have no conclusion of their own."""
        config = bundle.config or self._settings.config_of(name)
        junit = self._relative(bundle.junit)
        return JobEntry(name, "neutral", config, attempt, url=url, junit=junit, journal=self._journal(bundle))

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
            self.notes.append(f"The log of {name} was not read: {_cause(error)}.")
            return None
        return log

    def _journal(self, bundle: Bundle) -> str | None:
        return self._relative([bundle.journal])[0] if bundle.journal else None

    def _relative(self, paths: Iterable[Path]) -> tuple[str, ...]:
        return tuple(path.relative_to(self._folder).as_posix() for path in paths)


def _cause(error: ApiError) -> str:
    return "it has expired or was deleted" if error.status in (404, 410) else str(error)
