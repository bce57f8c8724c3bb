"""The words and excerpts that all formats for people have in common."""

import re
from collections.abc import Iterator, Sequence

from qtest.triage.model.findings import Finding
from qtest.triage.model.report import Changes, Counts, Failure, Group, Report, Status, Verdict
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
    besides = ", ".join(caveats(report))
    return _conclusion(report) + (f" ({besides})" if besides else "")


def _conclusion(report: Report) -> str:
    failures = report.failures
    is_change = report.run.pull_request is not None or not report.run.commit or report.against is not None
    if report.status is Status.PASS:
        excused = "No failure is caused by this change" if is_change else "Every failure is excused"
        return excused if failures else "All checks passed"
    if report.status is Status.RERUN:
        if not failures:
            return f"No failures so far, with {count(len(report.waiting), 'job')} unfinished"
        blame = "looks caused by this change" if is_change else "blocks this commit"
        return f"No failure {blame}, but the result is not confirmed yet"
    blocking = [failure for failure in failures if failure.status is Status.FAIL]
    if not blocking:
        return "The results are incomplete" if report.counts.total else "No test was reported"
    if not is_change:
        return f"{count(len(blocking), 'failure blocks', 'failures block')} this commit"
    new = sum(failure.verdict in (Verdict.NEW, Verdict.ORDER_DEPENDENT) for failure in blocking)
    if not new or report.compared_with is None:
        return f"{count(len(blocking), 'failure')} may be caused by this change"
    others = f", and {len(blocking) - new:,} more may be" if len(blocking) > new else ""
    return f"{count(new, 'failure looks', 'failures look')} caused by this change{others}"


def caveats(report: Report) -> Iterator[str]:
    """What a reader who stops at the status must know as well."""
    if report.nothing_compared:
        yield "nothing was compared"
    tests = {
        "removed": len(report.changes.removed),
        "newly skipped": len(report.changes.newly_skipped),
        "not selected": report.not_selected - report.nightly,
        "left to the nightly tier": report.nightly,
        "fixed": len(report.changes.fixed),
    }
    yield from (f"{count(number, 'test')} {kind}" for kind, number in tests.items() if number)


def outcomes(counts: Counts) -> dict[str, int]:
    """They add up to the total. For people, an expected failure is no skip."""
    return {
        "passed": counts.passed,
        "failed": counts.failed,
        "flaky": counts.flaky,
        "skipped": counts.skipped - counts.expected_failures,
        "xfailed": counts.expected_failures,
    }


def totals(counts: Counts) -> str:
    parts = [f"{number:,} {name}" for name, number in outcomes(counts).items() if name != "xfailed"]
    if counts.expected_failures:
        parts.append(count(counts.expected_failures, "expected failure"))
    return f"{count(counts.total, 'test')}: {', '.join(parts)}"


def commits(report: Report) -> list[tuple[str, str]]:
    """The commits that the report is about, each with its role."""
    base, compared = report.run.base, report.compared_with
    roles = {"head": report.run.commit, "base": base, "compared with": compared if compared != base else None}
    return [(role, short(sha)) for role, sha in roles.items() if sha]


def changed_tests(changes: Changes) -> dict[str, tuple[tuple[str, str], ...]]:
    kinds = {
        "fixed": changes.fixed,
        "removed": changes.removed,
        "newly skipped": changes.newly_skipped,
        "added": changes.added,
    }
    return {kind: tests for kind, tests in kinds.items() if tests}


def standing(failure: Failure) -> str:
    """For the verdicts that a rerun can confirm, whether one has."""
    if failure.verdict not in (Verdict.FLAKY, Verdict.INFRA):
        return ""
    return "confirmed" if failure.confirmed else "unconfirmed"


def other_side(report: Report, failure: Failure) -> str:
    """Where the numbers that a failure's own are compared with come from."""
    if failure.verdict is Verdict.QUARANTINED:
        return "in the quarantine entry"
    return "before" if report.against else "on trunk"


def commit_range(last_good: str | None, first_bad: str) -> str:
    return f"{short(last_good)}..{short(first_bad)}" if last_good else f"{short(first_bad)} or earlier"


def owners_of(group: Group) -> list[str]:
    return list(dict.fromkeys(owner for failure in group.failures for owner in failure.owners))


def waiting_state(job: Job) -> str:
    return {None: "pending", "action_required": "awaiting approval"}.get(job.conclusion, str(job.conclusion))


def log_lines(finding: Finding) -> dict[int, str]:
    """The finding and its context, by line number. They are masked together, as a private key spans lines."""
    context = clean("\n".join(finding.context)).split("\n") if finding.context else []
    return dict(enumerate(context, finding.context_start)) | {finding.line: finding.text}


def around_error(lines: Sequence[str], headline: str, before: int, size: int) -> slice:
    """Which ``size`` lines of a traceback to show: it leads up to its error, and an explanation follows."""
    said = [at for at, line in enumerate(lines) if headline[:60] in line]
    # The stacks of a crash or a hang do not repeat the headline, and begin with their innermost frame.
    stacks = [at for at, line in enumerate(lines) if "most recent call first" in line]
    if said:
        start = said[-1] - before
    elif stacks:
        start = next((at for at in stacks if lines[at].startswith("Current thread")), stacks[0])
    else:
        start = len(lines)
    start = max(min(start, len(lines) - size), 0)
    return slice(start, start + size)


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
