"""Keeps the judging of a change within the requests that a token has.

Reading a job's report costs a request, and another for the base's. A large change is therefore judged on its
failed jobs first, and the green ones are read only when it would otherwise pass.
"""

from qtest.triage.github.checks.check import Key, pending, series
from qtest.triage.github.client import Client
from qtest.triage.github.judging.inquiry import Inquiry, Judgement
from qtest.triage.model.report import Status
from qtest.triage.wording import count

LARGE = 25
"""A change with more jobs than this is read in steps."""
EARLY_FAILURES = 10
"""How many failed jobs of a large change are read while other checks still run."""
_SPARE_REQUESTS = 30
_UNREAD = pending("reports (not read)")


def is_large(inquiry: Inquiry) -> bool:
    return sum(check.conclusion != "skipped" for check in inquiry.checks if check.job) > LARGE


def judge_in_steps(inquiry: Inquiry, client: Client) -> Judgement:
    if is_large(inquiry):
        notes = ["The reports of jobs that succeeded are not counted yet. They are read once nothing blocks."]
        if put_off := _put_off(inquiry):
            notes.append(f"{count(len(put_off), 'more job')} failed, to be read when all checks have ended.")
        early = inquiry.judge(is_whole=False, put_off=put_off, notes=notes)
        if early.report.status is not Status.PASS:
            return early
        if client.requests_left < (cost := inquiry.requests_for_all_reports() + _SPARE_REQUESTS):
            note = f"Reading the reports takes about {cost:,} requests, more than are left of this hour's."
            return inquiry.judge(is_whole=False, owed=[_UNREAD], notes=[note])
    whole = inquiry.judge(is_whole=True)
    if whole.report.status is Status.PASS and whole.is_owed_files:
        return inquiry.judge(is_whole=True, owed=[_UNREAD])
    return whole


def _put_off(inquiry: Inquiry) -> set[Key]:
    """Each check that ends brings another visit, so all but the last leave most failed jobs pending."""
    latest = [tries[-1] for tries in series(inquiry.checks)]
    if all(check.conclusion for check in latest):
        return set()
    failed = [check.key for check in latest if check.job and check.failed]
    return set(failed[EARLY_FAILURES:])
