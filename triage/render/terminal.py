"""The report for a terminal. The verdict of the whole run comes last, where the eye is."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from click import style

from qtest.triage.model.report import Failure, Group, Report, Status
from qtest.triage.render.console import plain as plain
from qtest.triage.render.phrases import log_lines, totals
from qtest.triage.text import clean
from qtest.triage.wording import count, listing

MOST_GROUPS = 50
MOST_TESTS = 10
MOST_SKIPS = 10
DETAIL_LINES = 12

_COLOURS = {Status.PASS: "green", Status.RERUN: "yellow", Status.FAIL: "red"}


def _excerpt(failure: Failure) -> list[str]:
    if finding := failure.finding:
        numbered = log_lines(finding).items()
        return [f"{'>' if number == finding.line else ' '}{number:>6}  {line}" for number, line in numbered]
    lines = (
        [line for line in clean(failure.error.detail).splitlines() if line.strip()] if failure.error else []
    )
    return lines if len(lines) <= DETAIL_LINES else ["...", *lines[-DETAIL_LINES:]]


def _group(group: Group, several_jobs: bool) -> Iterator[str]:
    first, size = group.failures[0], len(group.failures)
    verdict = first.verdict.replace("_", " ").upper()
    if first.verdict in ("flaky", "infra"):
        verdict += " (confirmed)" if first.confirmed else " (unconfirmed)"
    yield f"{style(verdict, fg=_COLOURS[first.status], bold=True)}  {style(plain(first.headline), bold=True)}"
    if size > 1:
        yield plain("  " + ", ".join([count(size, "test" if first.test else "job"), *group.shared]))
    if first.warning:
        yield style(f"  {first.warning}", fg="yellow", bold=True)
    if first.status is not Status.PASS:
        yield from (style(f"  | {plain(line[:200])}", dim=True) for line in _excerpt(first))
    reason = None
    for failure in group.failures[:MOST_TESTS]:
        job = f"job {failure.job.name}" + (f", step {failure.job.step}" if failure.job.step else "")
        yield plain(f"  {failure.test or job}" + (f"  ({job})" if failure.test and several_jobs else ""))
        if failure.reason != reason:
            reason = failure.reason
            yield plain(f"      why: {reason}")
        if failure.reproduce:
            yield style(plain(f"      $ {failure.reproduce}"), fg="cyan")
    if size > MOST_TESTS:
        yield f"  and {size - MOST_TESTS:,} more; --format json or html lists them all"
    yield ""


def _remarks(report: Report) -> Iterator[str]:
    for job in report.waiting:
        yield f"Waiting for {job.name}: {job.conclusion or 'pending'}"
    changes = report.changes
    if changes.absent_configs:
        yield f"Ran on the base but not here: {listing(changes.absent_configs)}"
    if changes.added or changes.removed or changes.newly_skipped:
        skipped = f"{len(changes.newly_skipped):,} newly skipped"
        yield f"Against the base: {len(changes.added):,} added, {len(changes.removed):,} removed, {skipped}"
    backends: dict[str, Counter[str]] = {}
    for skips in report.skips:
        backends.setdefault(skips.reason, Counter())[skips.backend] = skips.count
    for reason, counts in list(backends.items())[:MOST_SKIPS]:
        where = ", ".join(f"{backend} {number:,}" for backend, number in counts.items() if backend)
        yield f"Skipped {counts.total():,}{f' ({where})' if where else ''}: {reason[:200]}"
    if rest := list(backends.values())[MOST_SKIPS:]:
        yield f"Skipped {sum(each.total() for each in rest):,} for {count(len(rest), 'other reason')}"
    yield from (f"Note: {note}" for note in report.notes)


def _summary(report: Report) -> str:
    verdicts = Counter(failure.verdict.replace("_", " ") for failure in report.failures)
    judged = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    status = style(report.status.upper(), fg=_COLOURS[report.status], bold=True)
    return f"{status}  {totals(report.counts)}" + (f" ({judged})" if judged else "")


def render(report: Report, page: Path | None = None) -> str:
    """With colour codes, which ``click.echo`` drops unless it writes to a terminal."""
    several_jobs = len({job.name for job in report.run.jobs}) > 1
    lines = [line for group in report.groups[:MOST_GROUPS] for line in _group(group, several_jobs)]
    if hidden := report.groups[MOST_GROUPS:]:
        lines.append(f"And {count(len(hidden), 'further group')}; --format json or html lists them all.")
    where = [f"Report: {page}"] if page else []
    return "\n".join([*lines, *map(plain, [*_remarks(report), *where]), _summary(report), ""])
