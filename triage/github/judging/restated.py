"""Finds the failed checks that only restate failures which are judged anyway."""

import re
from collections.abc import Iterator, Sequence

from qtest.triage.github.api import Api
from qtest.triage.github.checks.check import ABOUT_TESTS, Check, series
from qtest.triage.github.checks.workflows import read_workflow
from qtest.triage.github.errors import ApiError
from qtest.triage.github.models import CheckRun
from qtest.triage.model.ids import bare_name
from qtest.triage.model.results import ever_failed
from qtest.triage.model.run import Run

_NAMED_LIKE_A_REPORT = re.compile(r"(?:unit|(?<!la)test)s?\b.*(?:report|result)|\bjunit", re.IGNORECASE)
_ABOUT_MORE = re.compile(r"coverage|threshold|lint|benchmark", re.IGNORECASE)
_FAILED_COUNT = re.compile(r"(\d[\d,]*)\W{1,4}(?:tests? )?fail", re.IGNORECASE)


def restating(api: Api, checks: Sequence[Check], run: Run, base: str | None) -> set[Check]:
    """``run`` holds the reports of ``checks``."""
    failed_tests = [
        bare_name(test) for job in run.jobs for test, tries in job.results.tries.items() if ever_failed(tries)
    ]
    reporters = {
        check
        for check in checks
        if check.conclusion == "failure" and check.check_run and failed_tests
        if _reports_only(api, check.check_run, failed_tests)
    }
    return reporters | set(_summing_jobs(api, checks, run.changed_files, base) if base else ())


def _reports_only(api: Api, check: CheckRun, failed_tests: Sequence[str]) -> bool:
    """Whether a workflow made it from test reports, and it shows no failure beyond ``failed_tests``."""
    title = f"{check.name}\n{check.output.title or ''}"
    if not check.app or check.app.slug != "github-actions" or _ABOUT_MORE.search(title):
        return False
    text = f"{title}\n{check.output.summary or ''}"
    stated = [int(number.replace(",", "")) for number in _FAILED_COUNT.findall(text)]
    try:
        marks = [each for each in api.annotations(check.id) if each.annotation_level == "failure"]
    except ApiError:
        return False
    names = re.compile(r"(?<!\w)(?:" + "|".join(map(re.escape, set(failed_tests))) + r")(?!\w)")
    if max([*stated, len(marks)]) > len(failed_tests):
        return False
    if marks:
        return all(names.search(f"{mark.title}\n{mark.message}") for mark in marks)
    if stated:
        return any(stated) and bool(ABOUT_TESTS.search(text))
    return bool(_NAMED_LIKE_A_REPORT.search(title))


def _summing_jobs(api: Api, checks: Sequence[Check], changed: Sequence[str], base: str) -> Iterator[Check]:
    """Jobs that merge rules require in place of all the others, where one of those did not succeed."""
    for run in {check.run for check in checks if check.run and check.run.path not in changed}:
        red = [
            check
            for check in checks
            if check.run == run and (check.failed or check.conclusion == "cancelled")
        ]
        later = [check for check in red if check.failed and any(_follows(check, other) for other in red)]
        if later and (workflow := read_workflow(api, run.path, base)):
            # A job that is red again once all the others are green stands for something else.
            latest = [tries[-1] for tries in series(each for each in checks if each.run == run)]
            others_are_red = any(
                each in red and each.key.name not in workflow.summing_jobs for each in latest
            )
            for check in later:
                if check.key.name in workflow.summing_jobs and (others_are_red or check not in latest):
                    yield check


def _follows(check: Check, other: Check) -> bool:
    started, ended = check.job and check.job.started_at, other.job and other.job.completed_at
    return other.key != check.key and bool(started and ended and started >= ended)
