"""Reruns the jobs that a rerun can clear or convict, and no others."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import Check, series
from qtest.triage.github.errors import ApiError
from qtest.triage.github.judging.inquiry import Judgement
from qtest.triage.github.models import WorkflowRun
from qtest.triage.model.report import Status, Verdict
from qtest.triage.model.run import FAILED
from qtest.triage.render.markdown_text import code, prose
from qtest.triage.wording import count, listing

_RERUNNABLE = FAILED | {"cancelled"}


@dataclass
class Reruns:
    started: list[WorkflowRun] = field(default_factory=list)
    """As they were before."""
    banners: list[str] = field(default_factory=list)
    """Lines of Markdown that say what was done."""


def rerun(api: Api, judgement: Judgement, limit: int) -> Reruns:
    """Rerun each job at most ``limit`` times in all."""
    done, wanted, checks = Reruns(), _wanted(judgement), judgement.checks
    judged = [check for part in judgement.parts for check in part.checks.values()]
    # A job that only sums up others runs again with those that it needs.
    restating = {check.last_id for check in judged if check.job and check.conclusion == "neutral"}
    latest = [tries[-1] for tries in series(checks) if tries[-1].last_id not in restating]
    runs = list(dict.fromkeys(check.run for check in checks if check.run))
    # GitHub reruns no job of a run in progress, and the rerun of an older run can cancel a newer one.
    busy = {(run.workflow, run.event) for run in runs if run.status != "completed"}
    for run in runs:
        if (run.workflow, run.event) in busy:
            continue
        failed = [check for check in latest if check.run == run and check.conclusion in _RERUNNABLE]
        chosen = [check for check in failed if check in wanted]
        # The run's own count holds the bound even if the attempts of a job cannot be told apart.
        ever_failed = {check.key for check in checks if check.run == run and check.conclusion in _RERUNNABLE}
        in_bounds = run.run_attempt <= limit * len(ever_failed)
        due = [check for check in chosen if in_bounds and check.attempt <= limit]
        if spent := [check for check in chosen if check not in due]:
            done.banners.append(f"Not rerun, at the limit of {count(limit, 'rerun')}: {_names(spent)}.")
        if due:
            _start(api, run, due, done, all_failed=len(due) == len(failed))
    return done


def _wanted(judgement: Judgement) -> set[Check]:
    """A job with a failure of the change's would only fail again, and none can hurry a run of trunk's."""
    report = judgement.report
    unconfirmed = {
        failure.job.name
        for failure in report.failures
        if failure.status is Status.RERUN
        and not (judgement.awaits_trunk and failure.verdict is Verdict.BROKEN_TRUNK)
    }
    cancelled = {job.name for job in report.waiting if job.conclusion == "cancelled"}
    blamed = {failure.job.name for failure in report.failures if failure.status is Status.FAIL}
    names = (unconfirmed | cancelled) - blamed
    return {
        check
        for part in judgement.parts
        for name, check in part.checks.items()
        if name in names and not check.check_run
    }


def _start(api: Api, run: WorkflowRun, due: Sequence[Check], done: Reruns, *, all_failed: bool) -> None:
    """One request can rerun all failed jobs or a single one, and the run is then in progress."""
    started = due if all_failed else due[:1]
    try:
        if len(started) > 1:
            api.rerun_failed_jobs(run.id)
        elif started[0].job:
            api.rerun_job(started[0].last_id)
        else:
            api.rerun_whole(run.id)  # It was cancelled before it had a job.
    except ApiError as error:
        done.banners.append(f"Could not rerun {_names(started)}: {prose(str(error))}")
        return
    later = f" Next: {_names(due[1:])}." if len(started) < len(due) else ""
    done.banners.append(f"Rerunning {_names(started)}, to confirm or withdraw the excuse.{later}")
    done.started.append(run)


def _names(checks: Sequence[Check]) -> str:
    return listing([code(check.name, 120) for check in checks])
