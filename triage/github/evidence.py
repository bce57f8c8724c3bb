"""Builds the run folders of a pull request's head and of the trunk commits to compare it with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.formats.run_file import RunFile, write_run_file
from qtest.triage.github.api import Api
from qtest.triage.github.checks import Inventory, list_checks
from qtest.triage.github.download import Download
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import WorkflowRun
from qtest.triage.github.project import REVIEWED_FILES, Project
from qtest.triage.github.pulls import Change
from qtest.triage.model.run import WAITING, Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.wording import short

# How many commits are asked for runs, and how many of those are fetched while their jobs are unfinished.
LOOK_BACK = 10
MAX_TRUNK_COMMITS = 2


@dataclass(frozen=True)
class Evidence:
    head: Run
    trunk: list[Run]
    inventory: Inventory
    """The checks behind the jobs of ``head``."""


def gather(api: Api, change: Change, project: Project, folder: Path) -> Evidence:
    """Writes ``folder/head`` and a ``folder/trunk-COMMIT`` for each trunk commit that it fetches."""
    pull = change.pull
    inventory = list_checks(api, pull.head.sha, change.runs, project.settings, known={})
    notes = [*change.notes, *_unreviewed(change)]
    lineage = change.lineage
    try:
        trunk = list(islice(_trunk(api, change, inventory, project, folder), MAX_TRUNK_COMMITS))
    except ApiError as error:
        # An earlier commit must not stand in for a base that may have fixed its breakage.
        trunk, lineage = [], ()
        notes.append(f"The runs of the base could not be read: {error}.")
    run_file = RunFile(
        id=f"github-pull-{pull.number}-{short(pull.head.sha)}",
        commit=pull.head.sha,
        jobs=(),
        branch=pull.head.ref,
        pull_request=pull.number,
        base=next(iter(lineage), None),
        ancestors=lineage[1:],
        time=max((run.created_at for run in change.runs), default=None),
        changed_files=change.files,
    )
    configs = {job.name: job.config for run in trunk[:1] for job in run.jobs}
    head = _build(api, run_file, inventory, project, folder / "head", configs)
    notes += [f"On trunk's {short(run.commit)}: {note}" for run in trunk for note in run.notes]
    return Evidence(replace(head, notes=(*head.notes, *notes)), trunk, inventory)


def _unreviewed(change: Change) -> list[str]:
    return [f"Edits to {name} count once they are merged." for name in REVIEWED_FILES if name in change.files]


def _trunk(api: Api, change: Change, head: Inventory, project: Project, folder: Path) -> Iterator[Run]:
    """The base's run and then earlier ones, up to the first whose jobs have all finished."""
    branch = api.repository.default_branch
    for commit in change.lineage[:LOOK_BACK]:
        runs = [run for run in api.workflow_runs(commit) if _is_evidence(run, api, change)]
        if not runs:
            continue
        inventory = list_checks(api, commit, runs, project.settings, known=head.names)
        run_file = RunFile(f"github-{commit}", commit, (), branch, time=max(run.created_at for run in runs))
        yield _build(api, run_file, inventory, project, folder / f"trunk-{short(commit)}", {})
        if not any(run.conclusion in WAITING for run in runs):
            return


def _is_evidence(run: WorkflowRun, api: Api, change: Change) -> bool:
    """Only trunk's own runs are. A scheduled workflow that the change does not run says nothing about it."""
    shared = any(run.workflow_id == other.workflow_id for other in change.runs)
    wanted = run.event == "push" or (run.event == "schedule" and shared)
    return wanted and run.is_of(api.repository, api.repository.default_branch)


def _build(
    api: Api,
    run_file: RunFile,
    inventory: Inventory,
    project: Project,
    folder: Path,
    configs: Mapping[str, str],
) -> Run:
    download = Download(api, inventory, project.settings, folder)
    write_run_file(folder, replace(run_file, jobs=download.jobs(configs)))
    run = read_folder(folder, project.config)
    return replace(run, notes=(*download.notes, *run.notes))
