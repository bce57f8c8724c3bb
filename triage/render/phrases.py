"""The words and excerpts that the comment and the HTML report have in common."""

import re

from qtest.triage.model.findings import Finding
from qtest.triage.model.report import Changes, Counts, Failure, Report, Status, Verdict
from qtest.triage.model.run import Job
from qtest.triage.text import clean
from qtest.triage.wording import count, short

TITLES = {
    Verdict.NEW: "New",
    Verdict.ORDER_DEPENDENT: "Order-dependent",
    Verdict.MISSING: "Missing",
    Verdict.UNKNOWN: "Unexplained",
    Verdict.FLAKY: "Flaky",
    Verdict.INFRA: "Infrastructure",
    Verdict.BROKEN_TRUNK: "Broken on trunk",
    Verdict.QUARANTINED: "Quarantined",
}


def headline(report: Report) -> str:
    """One sentence that says whether the failures are the change's. It holds no untrusted text."""
    failures = report.failures
    if report.status is Status.FAIL:
        return _blame([failure for failure in failures if failure.status is Status.FAIL], report)
    if report.status is Status.RERUN:
        if not failures:
            return f"No failures so far, with {count(len(report.waiting), 'job')} unfinished"
        return "No failure looks caused by this change, but the result is not confirmed yet"
    return "No failure is caused by this change" if failures else "All checks passed"


def _blame(blocking: list[Failure], report: Report) -> str:
    if not blocking:
        return "The results are incomplete" if report.counts.total else "No test was reported"
    new = sum(failure.verdict in (Verdict.NEW, Verdict.ORDER_DEPENDENT) for failure in blocking)
    if not new or report.compared_with is None:
        return f"{count(len(blocking), 'failure')} may be caused by this change"
    others = f", and {len(blocking) - new:,} more may be" if len(blocking) > new else ""
    return f"{count(new, 'failure')} {'looks' if new == 1 else 'look'} caused by this change{others}"


def totals(counts: Counts) -> str:
    return (
        f"{count(counts.total, 'test')}: {counts.passed:,} passed, {counts.failed:,} failed, "
        f"{counts.flaky:,} flaky, {counts.skipped:,} skipped"
    )


def commits(report: Report) -> list[tuple[str, str]]:
    """The commits that the report is about, each with its role."""
    base, compared = report.run.base, report.compared_with
    roles = {"head": report.run.commit, "base": base, "compared with": compared if compared != base else None}
    return [(role, short(sha)) for role, sha in roles.items() if sha]


def changed_tests(changes: Changes) -> dict[str, tuple[tuple[str, str], ...]]:
    kinds = {"added": changes.added, "removed": changes.removed, "newly skipped": changes.newly_skipped}
    return {kind: tests for kind, tests in kinds.items() if tests}


def standing(failure: Failure) -> str:
    """For the verdicts that a rerun can confirm, whether one has."""
    if failure.verdict not in (Verdict.FLAKY, Verdict.INFRA):
        return ""
    return "confirmed" if failure.confirmed else "unconfirmed"


def waiting_state(job: Job) -> str:
    return {None: "pending", "action_required": "awaiting approval"}.get(job.conclusion, str(job.conclusion))


def log_lines(finding: Finding) -> dict[int, str]:
    """The finding and its context, by line number. They are masked together, as a private key spans lines."""
    context = clean("\n".join(finding.context)).split("\n") if finding.context else []
    return dict(enumerate(context, finding.context_start)) | {finding.line: finding.text}


def web_address(url: str) -> str:
    """The URL if it is fit to be a link, else nothing. Other schemes can run scripts or open local files."""
    fit = re.fullmatch(r"https?://[!-~]{1,500}", url) and clean(url) == url
    return url if fit else ""


def duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.{1 if seconds < 20 * size else 0}f} {unit}"
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{round(seconds * 1000, 1):g} ms"
