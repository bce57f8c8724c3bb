"""Reruns the jobs that a rerun can clear or convict, and no others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from qtest.triage.github.api import Api
from qtest.triage.github.checks import Check, Inventory, Key
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import WorkflowRun
from qtest.triage.model.report import Report, Status
from qtest.triage.model.run import FAILED
from qtest.triage.render.markdown_text import code, prose
from qtest.triage.wording import count, listing

_RERUNNABLE = FAILED | {"cancelled"}


def rerun(api: Api, report: Report, inventory: Inventory, limit: int) -> Iterator[str]:
    """Rerun each job at most ``limit`` times in all. Yields lines of Markdown that say what was done."""
    wanted = _wanted(report)
    runs: dict[WorkflowRun, dict[Key, list[Check]]] = defaultdict(lambda: defaultdict(list))
    for check in inventory.checks:
        # GitHub reruns no job of a run that is in progress. Its end brings the bot back.
        if check.run and check.job and check.run.status == "completed":
            runs[check.run][check.key].append(check)

    for run, jobs in runs.items():
        failed = [attempts for attempts in jobs.values() if attempts[-1].conclusion in _RERUNNABLE]
        chosen = [attempts[-1] for attempts in failed if inventory.names[attempts[-1].key] in wanted]
        # The run's own count holds the bound even if the attempts of a job cannot be told apart.
        ever_failed = sum(any(each.conclusion in _RERUNNABLE for each in jobs[key]) for key in jobs)
        in_bounds = run.run_attempt <= limit * ever_failed
        due = [check for check in chosen if in_bounds and len(jobs[check.key]) <= limit]
        if spent := [check for check in chosen if check not in due]:
            yield f"Not rerun, at the limit of {count(limit, 'rerun')}: {_names(spent, inventory)}."
        if due:
            yield _start(api, run, due, inventory, all_failed=len(due) == len(failed))


def _wanted(report: Report) -> set[str]:
    """A job that also has a failure of the change's would only fail again."""
    unconfirmed = {failure.job.name for failure in report.failures if failure.status is Status.RERUN}
    cancelled = {job.name for job in report.waiting if job.conclusion == "cancelled"}
    blamed = {failure.job.name for failure in report.failures if failure.status is Status.FAIL}
    return (unconfirmed | cancelled) - blamed


def _start(
    api: Api, run: WorkflowRun, due: Sequence[Check], inventory: Inventory, *, all_failed: bool
) -> str:
    """One request can rerun all failed jobs or a single one, and the run is then in progress."""
    started = due if all_failed else due[:1]
    try:
        if len(started) > 1:
            api.rerun_failed_jobs(run.id)
        else:
            api.rerun_job(started[0].last_id)
    except ApiError as error:
        return f"Could not rerun {_names(started, inventory)}: {prose(str(error))}"
    later = f" Next: {_names(due[1:], inventory)}." if len(started) < len(due) else ""
    return f"Rerunning {_names(started, inventory)}, to confirm or withdraw the excuse.{later}"


def _names(checks: Sequence[Check], inventory: Inventory) -> str:
    return listing([code(inventory.names[check.key], 120) for check in checks])
