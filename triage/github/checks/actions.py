"""Turns the jobs that Actions lists for a commit into the attempts of each check."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby
from operator import attrgetter

from qtest.triage.github.checks.check import Check, Key, conclusion_of, series
from qtest.triage.github.models import WorkflowJob, WorkflowRun

_GREEN = ("success", "skipped", "neutral")


def attempts(jobs: Mapping[WorkflowRun, Sequence[WorkflowJob]]) -> Iterator[Check]:
    """A newer run of a workflow, as a label can start, is a further attempt of the jobs it ran."""
    by_workflow: dict[tuple[int, str], list[Check]] = defaultdict(list)
    for run in sorted(jobs, key=attrgetter("created_at", "id")):
        earlier, own = by_workflow[run.workflow_id, run.event], _run_checks(run, jobs[run])
        earlier[:] = [check for check in earlier if not _is_replaced(check, own)] + own
    for checks in by_workflow.values():
        for tries in series(checks):
            real = [check for check in tries if not _skips(check, tries)] or tries[-1:]
            for number, check in enumerate(real, 1):
                yield replace(check, attempt=number)


def _run_checks(run: WorkflowRun, jobs: Sequence[WorkflowJob]) -> list[Check]:
    checks = _executions(run, jobs)
    if _says_more_than_jobs(run, {tries[-1].conclusion for tries in series(checks)}):
        conclusion = conclusion_of(run.conclusion) if run.status == "completed" else None
        checks.append(
            Check(
                Key(run.workflow, f"{run.name or run.workflow} (workflow)"), conclusion, run.html_url, run=run
            )
        )
    return checks


def _executions(run: WorkflowRun, jobs: Sequence[WorkflowJob]) -> list[Check]:
    """A job that was not rerun is listed again under the new attempt, with its old times. That is no try."""
    executions: list[Check] = []
    for _, listed in groupby(sorted(jobs, key=attrgetter("run_attempt", "id")), attrgetter("run_attempt")):
        earlier: dict[object, list[int]] = defaultdict(list)
        for index, check in enumerate(executions):
            earlier[check.job and _identity(check.job)].append(index)
        taken, fresh = set(), []
        for job in listed:
            if copied := earlier[_identity(job)]:
                index = copied.pop(0)
                executions[index] = replace(executions[index], last_id=job.id)
                taken.add(executions[index].key)
            else:
                fresh.append(job)
        # Of jobs with one name, the one that ran again is the one that was not copied.
        for job in fresh:
            key = next(key for twin in count(1) if (key := Key(run.workflow, job.name, twin)) not in taken)
            taken.add(key)
            url = job.html_url or run.html_url
            executions.append(
                Check(key, conclusion_of(job.conclusion), url, run=run, job=job, last_id=job.id)
            )
    return executions


def _identity(job: WorkflowJob) -> object:
    return job.name, job.started_at, job.completed_at, job.conclusion


def _says_more_than_jobs(run: WorkflowRun, conclusions: set[str | None]) -> bool:
    """A run can await approval, fail to start, or have jobs still to come, with no job to show it."""
    if run.conclusion is None or run.status != "completed":
        return None not in conclusions
    return run.conclusion not in _GREEN and conclusions.issubset(_GREEN)


def _is_replaced(check: Check, newer: Sequence[Check]) -> bool:
    """Whether it gave no result, and a newer run has taken over. Its name there may differ.

    A matrix that never started has only the first words of its jobs' names.
    """
    skipped = {_stem(each.key.name) for each in newer if each.conclusion == "skipped"}
    took_over = any(each.conclusion != "skipped" for each in newer) and _stem(check.key.name) not in skipped
    return took_over and (check.job is None or check.conclusion in ("skipped", "cancelled"))


def _stem(name: str) -> str:
    return re.split(r" ?\(| ?\$\{\{| / ", name)[0]


def _skips(check: Check, tries: Sequence[Check]) -> bool:
    """Whether the job was skipped, or is green only as it skipped the step that failed in an earlier run."""
    if check.conclusion != "success" or check.job is None:
        return check.conclusion == "skipped"
    earlier = [each for each in tries[: tries.index(check)] if each.run != check.run]
    failed_steps = {name for each in earlier for name in each.failed_steps}
    return any(step.conclusion == "skipped" and step.name in failed_steps for step in check.job.steps)
