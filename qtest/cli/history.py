"""``qtest history``."""

from collections.abc import Iterator
from heapq import nlargest

import click
import msgspec

from qtest.cli.options import HISTORY_HELP, open_recorded, warn
from qtest.triage.errors import InputError
from qtest.triage.history import trends
from qtest.triage.render.console import plain
from qtest.triage.wording import count, listing, short


class Overview(msgspec.Struct):
    runs: int
    broken: list[trends.Broken]
    flakiest: list[trends.Flaky]
    slowest: list[trends.Slow]


def _lines(overview: Overview) -> Iterator[str]:
    yield count(overview.runs, "trunk run")
    yield from ("", "Broken, with the commits in which it began" if overview.broken else "No test is broken.")
    for broken in overview.broken:
        began = f"{short(broken.last_good)}.." if broken.last_good else "at or before "
        yield f"  {began}{short(broken.first_bad)}  {broken.test} ({broken.config}): {broken.signature}"
    yield from ("", "Flakiest, with the 95% interval" if overview.flakiest else "No test has flaked.")
    for flaky in overview.flakiest:
        low, high = flaky.interval
        rate = f"{flaky.rate:6.1%} ({low:.1%} to {high:.1%})"
        yield f"  {rate:<26}{flaky.flakes:>5,} of {flaky.runs:<6,} {flaky.test} ({flaky.config})"
    yield from ("", "Slowest, by the median of recent runs")
    yield from (f"  {slow.seconds:8.2f} s  {slow.test} ({slow.config})" for slow in overview.slowest)


@click.command()
@click.option("--history", "location", metavar="H", required=True, help=HISTORY_HELP)
@click.option("--config", "only_config", metavar="NAME", help="Show this config alone.")
@click.option("--test", "text", metavar="TEXT", default="", help="Show only tests with this in their id.")
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="Flaky and slow tests to list."
)
@click.option(
    "--format", "output_format", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@click.option(
    "--prune", "keep", type=click.IntRange(1), metavar="N", help="Delete all but each config's last N runs."
)
def command(
    location: str, only_config: str | None, text: str, top: int, output_format: str, keep: int | None
) -> None:
    """Show the broken, the flakiest and the slowest tests of trunk, or prune its old runs."""
    history = open_recorded(location)
    if keep:
        click.echo(f"Deleted {count(history.prune(keep), 'run')}.")
        return
    if only_config and only_config not in history.configs():
        raise InputError(f"the history has no config {only_config!r}, only {listing(history.configs())}")
    timelines = [history.timeline(config) for config in ([only_config] if only_config else history.configs())]
    broken = [row for timeline in timelines for row in trends.broken(timeline) if text in row.test]
    flaky = (row for timeline in timelines for row in trends.flaky(timeline) if text in row.test)
    slow = (row for timeline in timelines for row in trends.slow(timeline) if text in row.test)
    overview = Overview(
        runs=len({(run.id, run.commit) for timeline in timelines for run in timeline.runs}),
        broken=sorted(broken, key=lambda row: (row.test, row.config)),
        flakiest=nlargest(top, flaky, key=lambda row: row.interval[0]),
        slowest=nlargest(top, slow, key=lambda row: row.seconds),
    )
    click.echo(
        msgspec.json.encode(overview) if output_format == "json" else "\n".join(map(plain, _lines(overview)))
    )
    warn(history.problems)
