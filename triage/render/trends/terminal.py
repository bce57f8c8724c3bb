"""A history's overview for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from qtest.triage.history.trends import Flaky
from qtest.triage.render.console import drawn, styled, table
from qtest.triage.render.phrases import commit_range, duration
from qtest.triage.render.terminal.failures import suspect_lines
from qtest.triage.render.trends.overview import Broken, Overview
from qtest.triage.render.trends.phrases import by_range, expiry, last_failure, rate
from qtest.triage.wording import count, listing


def render(overview: Overview) -> str:
    return drawn(_parts(overview))


def _parts(overview: Overview) -> Iterator[RenderableType]:
    yield count(overview.runs, "trunk run")
    if not overview.broken:
        yield from ("", "No test is broken.")
    for rows in by_range(overview.broken):
        yield from _broken(rows)
    if not overview.flakiest:
        yield from ("", "No test has flaked.")
    yield from _section(
        "Flakiest",
        [">Rate (95% interval)", ">Flaked", ">Retry time", "Test"],
        [
            (rate(row), f"{row.flakes:,} of {row.runs:,}", duration(row.retry_seconds), _owned(row))
            for row in overview.flakiest
        ],
    )
    yield from _section(
        "Slowest, by the median of recent runs",
        [">Time", "Test"],
        [(duration(row.seconds), f"{row.test} ({row.config})") for row in overview.slowest],
    )
    yield from _section(
        "Got slower",
        [">Before", ">Now", "Began in", "Test"],
        [
            (
                duration(row.before),
                duration(row.seconds),
                commit_range(row.last_fast, row.first_slow),
                f"{row.test} ({row.config})",
            )
            for row in overview.slower
        ],
    )
    yield from _section(
        "Quarantine entries that are due",
        ["Expiry", "Last failed", "Test"],
        [(expiry(row), last_failure(row), f"{row.test} ({row.config})") for row in overview.due],
    )


def _broken(rows: Sequence[Broken]) -> Iterator[RenderableType]:
    first = rows[0]
    yield from (
        "",
        styled(f"Broken, beginning in {commit_range(first.last_good, first.first_bad)}", "bold red"),
    )
    yield from (f"  {_owned(row)}: {row.signature}" for row in rows)
    if first.suspects:
        yield "  Suspects:"
        yield from (f"    {line}" for line in suspect_lines(first.suspects))


def _owned(row: Broken | Flaky) -> str:
    return f"{row.test} ({row.config}; {listing(row.owners)})" if row.owners else f"{row.test} ({row.config})"


def _section(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    if rows:
        yield from ("", styled(title, "bold"), table(headings, rows))
