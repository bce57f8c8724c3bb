"""Lists all that checked a commit, each attempt under the name that the comment shows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from qtest.triage.github.api import Api
from qtest.triage.github.checks.actions import attempts
from qtest.triage.github.checks.check import Check, Key, conclusion_of, pending
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import CheckRun, CommitStatus, WorkflowRun
from qtest.triage.github.settings import Settings
from qtest.triage.text import clean_id

_STATES = {"success": "success", "pending": None}


@dataclass(frozen=True)
class Inventory:
    checks: list[Check]
    """Without those that the settings ignore."""
    uploaders: list[Check]
    """All jobs that may have uploaded an artifact."""
    notes: list[str]
    ignored: list[Check]


def list_jobs(api: Api, runs: Sequence[WorkflowRun], settings: Settings, known: Sequence[Check]) -> Inventory:
    """``known`` are the checks of another commit. The same checks get the same names here."""
    checks = _named(list(attempts({run: api.jobs(run.id) for run in runs})), known)
    return _inventory(checks, settings, [])


def list_checks(api: Api, commit: str, runs: Sequence[WorkflowRun], settings: Settings) -> Inventory:
    """The jobs of ``runs``, and the commit's other check runs and statuses."""
    jobs = {run: api.jobs(run.id) for run in runs}
    checks = list(attempts(jobs))
    unreadable: dict[str, ApiError] = {}
    try:
        check_runs = {each.id: each for each in api.check_runs(commit)}
        checks = [_with_check_run(check, check_runs) for check in checks]
        of_jobs = {job.check_run for listed in jobs.values() for job in listed}
        checks += _outside(each for each in check_runs.values() if each.id not in of_jobs)
    except ApiError as error:
        unreadable["check runs"] = error
    try:
        checks += map(_status, api.statuses(commit))
    except ApiError as error:
        unreadable["commit statuses"] = error
    # Checks that cannot be listed may have failed.
    checks += [pending(f"{kind} (not readable)") for kind in unreadable]
    notes = [f"The {kind} could not be read ({error})." for kind, error in unreadable.items()]
    others = [check for check in checks if not _is_the_bots(check, settings)]
    return _inventory(_named(others, ()), settings, notes)


def _inventory(checks: list[Check], settings: Settings, notes: list[str]) -> Inventory:
    wanted = [check for check in checks if not settings.ignores(check.name)]
    uploaders = [check for check in checks if check.job and check.conclusion != "skipped"]
    return Inventory(wanted, uploaders, notes, [check for check in checks if settings.ignores(check.name)])


def _is_the_bots(check: Check, settings: Settings) -> bool:
    has_steps = bool(check.job and check.job.steps)
    return not has_steps and check.key.name.casefold() == settings.check_name.casefold()


def _with_check_run(check: Check, check_runs: Mapping[int, CheckRun]) -> Check:
    """A check run that a workflow made through the API can be listed as a job without steps."""
    if (
        check.job
        and not check.job.steps
        and (made := check_runs.get(check.job.check_run))
        and made.output.title
    ):
        return replace(check, job=None, check_run=made)
    return check


def _outside(check_runs: Iterable[CheckRun]) -> Iterator[Check]:
    twins: Counter[tuple[str, str]] = Counter()
    for each in sorted(check_runs, key=lambda each: each.id):
        # Actions makes a check run for each job, also in the runs of another pull request.
        if "/actions/runs/" not in (each.html_url or ""):
            source = each.app.slug if each.app else "check"
            twins[source, each.name] += 1
            key = Key(source, each.name, twins[source, each.name])
            url = each.html_url or each.details_url or ""
            yield Check(key, conclusion_of(each.conclusion), url, check_run=each)


def _status(status: CommitStatus) -> Check:
    conclusion = conclusion_of(_STATES.get(status.state, "failure"))
    return Check(Key("status", status.context), conclusion, status.target_url or "")


def _named(checks: Sequence[Check], known: Sequence[Check]) -> list[Check]:
    """A check keeps its plain name, which is what configuration refers to, unless another has taken it."""
    names = {check.key: check.name for check in known}
    taken = set(names.values())
    for key in dict.fromkeys(
        check.key for check in sorted(checks, key=_precedence) if check.key not in names
    ):
        name = clean_id(f"{key.name} ({key.twin})" if key.twin > 1 else key.name or "unnamed")
        while name in taken:
            name = f"{clean_id(key.source)} / {name}"
        names[key] = name
        taken.add(name)
    return [replace(check, name=names[check.key]) for check in checks]


def _precedence(check: Check) -> tuple[bool, str]:
    return check.run is None, check.key.source
