"""The report for a terminal. The verdict of the whole run comes last, where the eye is."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from qtest.triage.model.report import Report, Status
from qtest.triage.render.against import Differences, differences
from qtest.triage.render.console import drawn, styled, table
from qtest.triage.render.engines import engines, labelled
from qtest.triage.render.phrases import caveats, changed_tests, totals, waiting_state
from qtest.triage.render.terminal.by_engine import engine_summary
from qtest.triage.render.terminal.failures import COLOURS, ELSEWHERE, MOST_TESTS, group_lines
from qtest.triage.text import clean
from qtest.triage.wording import count, listing

MOST_GROUPS = 50
MOST_SKIPS = 3


def render(report: Report, page: Path | None = None) -> str:
    """``page`` is the HTML report in the folder of the run that has just ended."""
    return drawn(_parts(report, page))


def _parts(report: Report, page: Path | None) -> Iterator[RenderableType]:
    several_jobs = len({job.name for job in report.run.jobs}) > 1
    for group in report.groups[:MOST_GROUPS]:
        yield from group_lines(report, group, several_jobs)
    if hidden := report.groups[MOST_GROUPS:]:
        yield f"And {count(len(hidden), 'further group')}; {ELSEWHERE}."
    against = differences(report)
    if compared := [*_changes(report), *(_differences(against) if against else ())]:
        yield from (*compared, "")
    yield from engine_summary(engines(labelled(report.run)))
    yield from _skips(report)
    yield from (f"Waiting for {job.name}: {waiting_state(job)}" for job in report.waiting)
    yield from (f"Note: {note}" for note in report.notes)
    if page:
        if sum(failure.status is Status.FAIL for failure in report.failures if failure.test) > 1:
            yield styled(f"Run the failures again: qtest rerun {shlex.quote(str(page.parent))}")
        yield styled(f"Report: {page}", "bold")
    yield _summary(report)


def _changes(report: Report) -> Iterator[str]:
    if absent := report.changes.absent_configs:
        yield f"Ran on the base but not here: {listing(absent)}"
    several_configs = len({job.config for job in report.run.jobs}) > 1
    for kind, tests in changed_tests(report.changes).items():
        yield f"Against the base: {count(len(tests), 'test')} {kind}"
        if kind != "added":
            yield from (
                f"  {test} ({config})" if several_configs else f"  {test}"
                for config, test in tests[:MOST_TESTS]
            )
            if tests[MOST_TESTS:]:
                yield f"  and {len(tests) - MOST_TESTS:,} more; {ELSEWHERE}"


def _differences(against: Differences) -> Iterator[RenderableType]:
    for kind, defects in against.defects.items():
        yield f"Known defects that {kind}: {len(defects):,}"
        for defect in defects:
            yield f"  {defect.record.id} ({defect.severity}, on {defect.where})  {defect.record.summary}"
    if against.environment:
        rows = (
            (fact, before, styled(now, "" if now == before else "bold"))
            for fact, (before, now) in against.environment.items()
        )
        yield from ("", table(["Environment", "Before", "Now"], rows))


def _skips(report: Report) -> Iterator[str]:
    """Each reason if there are few, and else one line."""
    reasons: Counter[str] = Counter()
    for skips in report.skips:
        if not skips.expected:
            reasons[skips.reason] += skips.count
    if len(reasons) <= MOST_SKIPS:
        yield from (f"Skipped {number:,}: {clean(reason, 200)}" for reason, number in reasons.most_common())
    else:
        yield f"Skipped {reasons.total():,} for {len(reasons):,} reasons, which the HTML report lists."


def _summary(report: Report) -> Text:
    verdicts = Counter(failure.verdict.replace("_", " ") for failure in report.failures)
    judged = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    line = Text.assemble(
        (report.status.upper(), f"bold {COLOURS[report.status]}"), f"  {totals(report.counts)}"
    )
    if judged:
        line.append(f" ({judged})")
    if besides := ", ".join(caveats(report)):
        line.append(f"; {besides}", "bold")
    return line
