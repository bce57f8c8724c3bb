"""One group of failures in a terminal: the evidence of the first, the names of all, and one command."""

import re
from collections.abc import Iterator, Sequence

from rich.text import Text

from qtest.triage.model.report import Commit, Failure, Group, Report, Status
from qtest.triage.render.console import styled
from qtest.triage.render.phrases import around_error, commit_range, log_lines, other_side, owners_of, standing
from qtest.triage.text import clean
from qtest.triage.wording import count, listing, short

COLOURS = {Status.PASS: "green", Status.RERUN: "yellow", Status.FAIL: "red"}
ELSEWHERE = "--format json or html lists them all"
MOST_TESTS = 10
MOST_SUSPECTS = 5

_TRACEBACK_LINES = 30
_LINES_BEFORE_ERROR = 10
_OUTPUT_LINES = 20
_LINE_LIMIT = 240
_SECTION = re.compile(r"^(?=--- Captured .* ---$)", re.MULTILINE)


def group_lines(report: Report, group: Group, several_jobs: bool) -> Iterator[Text]:
    first, size = group.failures[0], len(group.failures)
    verdict = first.verdict.replace("_", " ").upper() + (f" ({standing(first)})" if standing(first) else "")
    yield Text.assemble((verdict, f"bold {COLOURS[first.status]}"), "  ", styled(first.headline, "bold"))
    if size > 1:
        yield styled("  " + ", ".join([count(size, "test" if first.test else "job"), *group.shared]))
    if first.warning:
        yield styled(f"  {first.warning}", "bold yellow")
    if first.status is not Status.PASS:
        for line in (*_excerpt(first), *_output(first)):
            yield styled(f"  | {clean(line, _LINE_LIMIT)}", "red" if line.startswith("E ") else "dim")
    yield from map(styled, _members(report, group, several_jobs))
    if owners := owners_of(group):
        yield styled(f"  owner: {listing(owners)}")
    if first.began:
        yield styled(f"  began in {commit_range(*first.began)}")
        yield from (styled(f"    {line}") for line in suspect_lines(first.suspects))
    if group.reproduce:
        yield styled(f"  $ {group.reproduce}", "cyan")
    yield Text()


def suspect_lines(commits: Sequence[Commit]) -> Iterator[str]:
    yield from (f"{short(each.sha)} {each.subject} ({each.author})" for each in commits[:MOST_SUSPECTS])
    if rest := commits[MOST_SUSPECTS:]:
        yield f"and {count(len(rest), 'earlier commit')}"


def _members(report: Report, group: Group, several_jobs: bool) -> Iterator[str]:
    """A reason is given once, after the tests that share it."""
    by_reason: dict[str, list[Failure]] = {}
    for failure in group.failures[:MOST_TESTS]:
        by_reason.setdefault(failure.reason, []).append(failure)
    for reason, failures in by_reason.items():
        for failure in failures:
            job = f"job {failure.job.name}" + (f", step {failure.job.step}" if failure.job.step else "")
            yield f"  {failure.test or job}" + (f"  ({job})" if failure.test and several_jobs else "")
        yield f"      why: {reason}"
        for each in failures[0].numbers:
            if each.here not in reason or each.there not in reason:
                yield f"      {each.here} here, {each.there} {other_side(report, failures[0])}"
    if rest := group.failures[MOST_TESTS:]:
        yield f"  and {len(rest):,} more; {ELSEWHERE}"


def _excerpt(failure: Failure) -> Iterator[str]:
    if finding := failure.finding:
        for number, line in log_lines(finding).items():
            yield f"{'>' if number == finding.line else ' '}{number:>6}  {line}"
    elif failure.error:
        lines = [line for line in clean(failure.error.detail).splitlines() if line.strip()]
        shown = around_error(lines, failure.headline, _LINES_BEFORE_ERROR, _TRACEBACK_LINES)
        if shown.start:
            yield "..."
        yield from lines[shown]
        if rest := lines[shown.stop :]:
            yield f"... and {count(len(rest), 'more line')}"


def _output(failure: Failure) -> Iterator[str]:
    """The end of each stream that the last failed try wrote to."""
    outputs = [attempt.output for attempt in failure.tries if attempt.outcome.failing and attempt.output]
    for section in _SECTION.split(clean(outputs[-1])) if outputs else ():
        lines = section.strip("\n").splitlines()
        if lines:
            yield lines.pop(0) if _SECTION.match(section) else "--- Captured output ---"
        if earlier := lines[:-_OUTPUT_LINES]:
            yield f"... {count(len(earlier), 'earlier line')}"
        yield from lines[-_OUTPUT_LINES:]
