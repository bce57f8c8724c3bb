"""Lists all that checked a commit: each attempt of each Actions job, outside check runs and statuses."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple, cast, get_args

from qtest.triage.formats.run_file import Conclusion
from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import WorkflowJob, WorkflowRun
from qtest.triage.github.settings import Settings
from qtest.triage.model.run import FAILED

# If several events ran one workflow on a commit, the first of these is the one that counts.
_EVENTS = ("pull_request", "pull_request_target", "push")
_STATES = {"success": "success", "pending": None}


class Key(NamedTuple):
    """What makes a check the same one across attempts and commits. Names alone are not unique."""

    source: str
    name: str
    twin: str = ""
    """Sets it apart from others of that name in its workflow."""


@dataclass(frozen=True)
class Check:
    key: Key
    conclusion: Conclusion | None
    url: str = ""
    run: WorkflowRun | None = None
    job: WorkflowJob | None = None
    last_id: int = 0
    """The id under which the job was last listed. A rerun takes no other."""

    @property
    def attempt(self) -> int:
        origin = self.job or self.run
        return origin.run_attempt if origin else 1

    @property
    def failed_step(self) -> str | None:
        steps = self.job.steps if self.job else ()
        return next((step.name for step in steps if step.conclusion in FAILED), None)


@dataclass(frozen=True)
class Inventory:
    checks: list[Check]
    names: dict[Key, str]
    reporting: list[WorkflowRun]
    """The runs whose artifacts count."""
    notes: list[str]


def list_checks(
    api: Api, commit: str, runs: Sequence[WorkflowRun], settings: Settings, known: Mapping[Key, str]
) -> Inventory:
    """``known`` has the names given on another commit. The same checks get the same names here."""
    checks: list[Check] = []
    reporting = []
    job_checks: set[str] = set()
    for run in _current(runs):
        jobs = api.jobs(run.id)
        job_checks.update(job.check_run_url.rpartition("/")[2] or str(job.id) for job in jobs)
        own = list(_run_checks(run, jobs))
        if {check.key for check in own}.isdisjoint(check.key for check in checks):
            reporting.append(run)
        checks += _without_echoes(own, checks, run.event)

    notes: list[str] = []
    checks += _or_pending("check runs", lambda: _check_runs(api, commit, job_checks, settings), notes)
    checks += _or_pending("commit statuses", lambda: _statuses(api, commit, settings), notes)
    return Inventory(checks, _names(checks, known), reporting, notes)


def _current(runs: Sequence[WorkflowRun]) -> list[WorkflowRun]:
    """The newest run of each workflow and event. One that was skipped whole supersedes nothing."""
    oldest_first = sorted(runs, key=lambda run: (run.conclusion != "skipped", run.created_at, run.id))
    newest = {(run.workflow_id, run.event): run for run in oldest_first}
    return sorted(newest.values(), key=lambda run: ((*_EVENTS, run.event).index(run.event), run.path))


def _run_checks(run: WorkflowRun, jobs: Sequence[WorkflowJob]) -> Iterator[Check]:
    source = PurePosixPath(run.path).stem or str(run.workflow_id)
    executions: dict[object, Check] = {}
    twins: Counter[tuple[str, int]] = Counter()
    for job in sorted(jobs, key=lambda job: (job.run_attempt, job.id)):
        twins[job.name, job.run_attempt] += 1
        twin = twins[job.name, job.run_attempt]
        key = Key(source, job.name, str(twin) if twin > 1 else "")
        # A job that was not rerun can be listed again under the new attempt. That is no second try.
        execution = (key, job.started_at, job.completed_at, job.conclusion)
        check = Check(key, _conclusion(job.conclusion), job.html_url or run.html_url, run, job)
        executions[execution] = replace(executions.get(execution, check), last_id=job.id)
    yield from executions.values()
    latest = {check.key: check.conclusion for check in executions.values()}
    if _says_more_than_jobs(run, set(latest.values())):
        conclusion = _conclusion(run.conclusion) if run.status != "in_progress" else None
        yield Check(Key(source, f"{run.name or source} (workflow)"), conclusion, run.html_url, run)


def _says_more_than_jobs(run: WorkflowRun, conclusions: set[str | None]) -> bool:
    """A run can await approval, fail to start, or have jobs still to come, with no job to show it."""
    if run.conclusion is None:
        return None not in conclusions
    if run.conclusion in ("success", "skipped", "neutral"):
        return False
    return conclusions <= {"success", "skipped", "neutral"}


def _without_echoes(checks: list[Check], earlier: list[Check], event: str) -> list[Check]:
    """Leave out the jobs that repeat those of another event, unless only here they did not succeed.

    The two events tested different code, so what is kept must not pass for a retry of the other.
    """
    theirs = {check.key: check.conclusion for check in earlier}
    ours = {check.key: check.conclusion for check in checks}
    return [
        replace(check, key=check.key._replace(twin=event + check.key.twin)) if check.key in theirs else check
        for check in checks
        if check.key not in theirs
        or (theirs[check.key] in ("success", "skipped") and ours[check.key] not in ("success", "skipped"))
    ]


def _or_pending(kind: str, read: Callable[[], list[Check]], notes: list[str]) -> list[Check]:
    """Checks that cannot be listed may have failed, so they keep the run from passing."""
    try:
        return read()
    except ApiError as error:
        notes.append(f"The {kind} could not be read ({error}).")
        return [Check(Key("", f"{kind} (not readable)"), None)]


def _check_runs(api: Api, commit: str, job_checks: set[str], settings: Settings) -> list[Check]:
    return [
        Check(
            Key(check.app.slug if check.app else "check", check.name),
            _conclusion(check.conclusion),
            check.html_url or check.details_url or "",
        )
        for check in api.check_runs(commit)
        # Actions makes a check run for each job, also of the runs that were left aside.
        if str(check.id) not in job_checks
        and "/actions/runs/" not in (check.html_url or "")
        and check.name != settings.check_name
    ]


def _statuses(api: Api, commit: str, settings: Settings) -> list[Check]:
    return [
        Check(
            Key("status", status.context),
            _conclusion(_STATES.get(status.state, "failure")),
            status.target_url or "",
        )
        for status in api.statuses(commit)
        if status.context.casefold() != settings.check_name.casefold()
    ]


def _conclusion(word: str | None) -> Conclusion | None:
    """A word that GitHub adds some day must not pass for success."""
    return cast(Conclusion | None, word) if word is None or word in get_args(Conclusion) else "failure"


def _names(checks: Sequence[Check], known: Mapping[Key, str]) -> dict[Key, str]:
    """A check keeps its plain name, which is what configuration refers to, unless another has taken it."""
    names = {check.key: known[check.key] for check in checks if check.key in known}
    taken = set(names.values())
    for key in dict.fromkeys(check.key for check in checks if check.key not in known):
        name = f"{key.name} ({key.twin})" if key.twin else key.name or "unnamed"
        while name in taken:
            name = f"{key.source} / {name}"
        names[key] = name
        taken.add(name)
    return names
