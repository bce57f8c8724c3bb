"""Collects the test reports that jobs uploaded, and sorts them by job."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import ABOUT_TESTS, Check
from qtest.triage.github.errors import ApiError, Damaged, TooLarge
from qtest.triage.github.fetching.artifacts import Bundle, fetch_bundles
from qtest.triage.github.fetching.ownership import ATTEMPT, possible_owners
from qtest.triage.github.models import Artifact, WorkflowRun
from qtest.triage.github.settings import Settings

MAX_ARTIFACTS = 400
"""For each run. A workflow's token gets 1,000 requests an hour."""

_NAMED_LIKE_REPORTS = re.compile(rf"{ABOUT_TESTS.pattern}|report|result|^run\b|\.xml$", re.IGNORECASE)
_BUILD_RECORD = ".dockerbuild"


class Stray(NamedTuple):
    """Reports that stand for no job of GitHub's, and are judged as a job of their own."""

    name: str
    attempt: int
    url: str
    bundle: Bundle


@dataclass
class Reports:
    """What some jobs uploaded. A job is known by its id."""

    owned: dict[int, list[Bundle]] = field(default_factory=lambda: defaultdict(list))
    strays: list[Stray] = field(default_factory=list)
    unread: set[int] = field(default_factory=set)
    """The jobs that did not fail, and whose reports cannot be had."""
    errors: list[tuple[str, ApiError]] = field(default_factory=list)
    """Each with the name of its artifact."""
    is_owed: bool = False
    """Another visit may get what this one did not."""

    def add(self, bundle: Bundle, owners: Sequence[Check], artifact: str, url: str) -> None:
        if len(owners) == 1:
            self.owned[owners[0].last_id].append(bundle)
        else:
            name = f"artifact {ATTEMPT.sub('', artifact)} {bundle.job}".strip()
            self.strays.append(Stray(name, max((owner.attempt for owner in owners), default=1), url, bundle))


class Uploads:
    """Asks for each listing and each artifact once."""

    def __init__(self, api: Api, settings: Settings, folder: Path) -> None:
        self._api = api
        self._settings = settings
        self._folder = folder
        self._listed: dict[int, list[Artifact]] = {}
        self._owners: dict[Artifact, list[Check]] = {}
        self._fetched: dict[str | int, list[Bundle] | ApiError] = {}
        self._downloads: Counter[int] = Counter()
        folder.mkdir(parents=True)

    def listed(self, run: WorkflowRun) -> list[Artifact]:
        """Those that are named like reports come first."""
        if run.id not in self._listed:
            wanted = [
                artifact
                for artifact in self._api.artifacts(run.id)
                if self._settings.wants_artifact(artifact.name) and not artifact.name.endswith(_BUILD_RECORD)
            ]
            self._listed[run.id] = sorted(
                wanted, key=lambda each: (not _is_named_like_reports(each), each.name)
            )
        return self._listed[run.id]

    def left_to_fetch(self, run: WorkflowRun) -> int:
        left = [each for each in self.listed(run) if _content(each) not in self._fetched and not each.expired]
        return min(len(left), MAX_ARTIFACTS)

    def collect(self, wanted: Collection[Check], uploaders: Sequence[Check]) -> Reports:
        """The reports of the ``wanted`` checks. Artifacts that other ``uploaders`` made are not fetched."""
        reports = Reports()
        wanted_ids = {check.last_id for check in wanted}
        for run in dict.fromkeys(check.run for check in wanted if check.run and check.job):
            candidates = [check for check in uploaders if check.run == run]
            missed = []
            for artifact in self.listed(run):
                if artifact not in self._owners:
                    self._owners[artifact] = possible_owners(artifact, candidates)
                owners = self._owners[artifact]
                if owners and wanted_ids.isdisjoint(owner.last_id for owner in owners):
                    continue
                if isinstance(found := self._fetch(artifact, run), ApiError):
                    missed.append((artifact, found))
                    continue
                for bundle in found:
                    claimed = possible_owners(artifact, candidates, bundle.job) if bundle.job else owners
                    reports.add(bundle, claimed, artifact.name, run.html_url)
            for artifact, error in missed:
                self._note_loss(reports, artifact, error)
        return reports

    def _fetch(self, artifact: Artifact, run: WorkflowRun) -> list[Bundle] | ApiError:
        content = _content(artifact)
        if content not in self._fetched:
            self._downloads[run.id] += 1
            limit = self._settings.max_artifact_megabytes * 10**6
            try:
                if self._downloads[run.id] > MAX_ARTIFACTS:
                    raise ApiError(f"only {MAX_ARTIFACTS} of a run are read; narrow the setting `artifacts`")
                self._fetched[content] = fetch_bundles(
                    self._api, artifact, self._folder / str(artifact.id), limit
                )
            except ApiError as error:
                self._fetched[content] = error
        return self._fetched[content]

    def _note_loss(self, reports: Reports, artifact: Artifact, error: ApiError) -> None:
        """It may hold the very failure that nothing excuses. A report that is listed but absent says so."""
        reports.errors.append((artifact.name, error))
        is_lasting = error.is_gone or isinstance(error, TooLarge | Damaged)
        absent = Bundle(junit=(self._folder / f"{len(reports.errors)}.not-read",))
        for owner in self._owners[artifact]:
            lacks_report = ABOUT_TESTS.search(owner.name) and not reports.owned[owner.last_id]
            if not (lacks_report or _is_named_like_reports(artifact)):
                continue
            reports.is_owed |= not is_lasting
            if owner.failed or isinstance(error, Damaged):
                reports.owned[owner.last_id].append(absent)
            else:
                reports.unread.add(owner.last_id)


def _content(artifact: Artifact) -> str | int:
    """The same for two artifacts only if one can be read in place of the other."""
    return artifact.digest if artifact.digest and not artifact.expired else artifact.id


def _is_named_like_reports(artifact: Artifact) -> bool:
    return bool(_NAMED_LIKE_REPORTS.search(artifact.name))
