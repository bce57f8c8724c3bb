"""A history's overview for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from rich.console import RenderableType

from qtest.triage.history.trends import Flaky, Slow, Slower
from qtest.triage.render.console import drawn, styled, table
from qtest.triage.render.phrases import commit_range, duration
from qtest.triage.render.terminal.failures import suspect_lines
from qtest.triage.render.trends.overview import Broken, Due, Overview
from qtest.triage.render.trends.phrases import by_range, expiry, last_failure, rate
from qtest.triage.wording import count, listing

Row = Broken | Due | Flaky | Slow | Slower


def render(overview: Overview) -> str:
    return drawn(_parts(overview))


def _parts(overview: Overview) -> Iterator[RenderableType]:
    name = partial(_name, several_configs=len(overview.configs) > 1)
    yield count(overview.runs, "trunk run")
    if not overview.broken:
        yield from ("", "No test is broken.")
    for rows in by_range(overview.broken):
        yield from _broken(rows, name)
    if not overview.flakiest:
        yield from ("", "No test has flaked.")
    yield from _section(
        "Flakiest",
        [">Rate (95% interval)", ">Flaked", ">Retry time", "Test"],
        [
            (rate(row), f"{row.flakes:,} of {row.runs:,}", duration(row.retry_seconds), name(row))
            for row in overview.flakiest
        ],
    )
    yield from _section(
        "Slowest, by the median of recent runs",
        [">Time", "Test"],
        [(duration(row.seconds), name(row)) for row in overview.slowest],
    )
    yield from _section(
        "Got slower",
        [">Before", ">Now", "Began in", "Test"],
        [
            (
                duration(row.before),
                duration(row.seconds),
                commit_range(row.last_fast, row.first_slow),
                name(row),
            )
            for row in overview.slower
        ],
    )
    yield from _section(
        "Quarantine entries that are due",
        ["Expiry", "Last failed", "Test"],
        [(expiry(row), last_failure(row), name(row)) for row in overview.due],
    )


def _broken(rows: Sequence[Broken], name: Callable[[Row], str]) -> Iterator[RenderableType]:
    first = rows[0]
    yield from (
        "",
        styled(f"Broken, beginning in {commit_range(first.last_good, first.first_bad)}", "bold red"),
    )
    yield from (f"  {name(row)}: {row.error}" for row in rows)
    if first.suspects:
        yield "  Suspects:"
        yield from (f"    {line}" for line in suspect_lines(first.suspects))


def _name(row: Row, several_configs: bool) -> str:
    facts = [row.config] if several_configs else []
    if isinstance(row, Broken | Flaky) and row.owners:
        facts.append(listing(row.owners))
    return f"{row.test} ({'; '.join(facts)})" if facts else row.test


def _section(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    if rows:
        yield from ("", styled(title, "bold"), table(headings, rows))
