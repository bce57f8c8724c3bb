"""Collects the test reports that a commit's jobs uploaded, and sorts them by job."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from qtest.triage.github.api import Api
from qtest.triage.github.artifacts import Bundle, fetch_bundles
from qtest.triage.github.checks import Check
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import Artifact, WorkflowRun
from qtest.triage.github.ownership import ATTEMPT, possible_owners
from qtest.triage.github.settings import Settings
from qtest.triage.model.run import FAILED

# For each commit. A workflow's token gets 1,000 requests an hour.
MAX_ARTIFACTS = 300


class Stray(NamedTuple):
    """Reports that stand for no job of GitHub's, and are judged as a job of their own."""

    name: str
    attempt: int
    url: str
    bundle: Bundle


class Uploads:
    def __init__(self, api: Api, settings: Settings, folder: Path) -> None:
        self.owned: dict[Check, list[Bundle]] = defaultdict(list)
        self.strays: list[Stray] = []
        self.unread: list[tuple[str, ApiError]] = []
        self._api = api
        self._settings = settings
        self._folder = folder
        self._left = MAX_ARTIFACTS
        folder.mkdir(parents=True)

    def fetch(self, run: WorkflowRun, checks: Sequence[Check]) -> None:
        """``checks`` are those of the run."""
        wanted = (each for each in self._api.artifacts(run.id) if self._settings.wants_artifact(each.name))
        for artifact in sorted(wanted, key=lambda artifact: artifact.name):
            try:
                for bundle in self._bundles(artifact):
                    self._assign(bundle, artifact, run, checks)
            except ApiError as error:
                self.unread.append((f"The artifact {artifact.name}", error))
                self._leave_gap(artifact, checks)

    def _bundles(self, artifact: Artifact) -> list[Bundle]:
        self._left -= 1
        if self._left < 0:
            raise ApiError(f"only {MAX_ARTIFACTS} artifacts are read for a commit")
        limit = self._settings.max_artifact_megabytes * 10**6
        return fetch_bundles(self._api, artifact, self._folder / str(artifact.id), limit)

    def _assign(self, bundle: Bundle, artifact: Artifact, run: WorkflowRun, checks: Sequence[Check]) -> None:
        owners = possible_owners(artifact, checks, bundle.job)
        if len(owners) == 1:
            self.owned[owners[0]].append(bundle)
        else:
            name = f"artifact {ATTEMPT.sub('', artifact.name)} {bundle.job}".strip()
            attempt = max((owner.attempt for owner in owners), default=1)
            self.strays.append(Stray(name, attempt, run.html_url, bundle))

    def _leave_gap(self, artifact: Artifact, checks: Sequence[Check]) -> None:
        """It may hold the very failure that nothing excuses. A report that is listed but absent says so."""
        absent = self._folder / f"{quote(artifact.name, safe='')[:100]}.not-read"
        for owner in possible_owners(artifact, checks):
            if owner.conclusion in FAILED:
                self.owned[owner].append(Bundle(junit=(absent,)))
