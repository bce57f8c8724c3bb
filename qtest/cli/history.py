"""``qtest history``."""

from datetime import UTC, datetime

import click
import msgspec

from qtest.cli.options import HISTORY_HELP, open_recorded, warn
from qtest.triage.assess.owners import owners_here
from qtest.triage.assess.quarantine import load_quarantine
from qtest.triage.errors import InputError
from qtest.triage.render.trends.overview import overview
from qtest.triage.wording import count, listing

TOP = {"text": 10, "json": 10, "html": 25}


@click.command()
@click.option("--history", "location", metavar="H", required=True, help=HISTORY_HELP)
@click.option("--config", "only_config", metavar="NAME", help="Show this config alone.")
@click.option("--test", "text", metavar="TEXT", default="", help="Show only tests with this in their id.")
@click.option("--top", type=click.IntRange(1), help="Rows of each ranking.  [default: 10, or 25 in HTML]")
@click.option("--format", "output_format", type=click.Choice(list(TOP)), default="text", show_default=True)
@click.option(
    "--prune", "keep", type=click.IntRange(1), metavar="N", help="Delete all but each config's last N runs."
)
def command(
    location: str, only_config: str | None, text: str, top: int | None, output_format: str, keep: int | None
) -> None:
    """Show trunk's broken, flaky and slow tests and their trends, or prune its old runs."""
    history = open_recorded(location)
    if keep:
        click.echo(f"Deleted {count(history.prune(keep), 'run')}.")
        return
    configs = history.configs()
    if only_config and only_config not in configs:
        raise InputError(f"the history has no config {only_config!r}, only {listing(configs)}")
    if not configs:
        raise InputError("the history holds only runs in which no job finished")
    timelines = [history.timeline(config) for config in ([only_config] if only_config else configs)]
    today = datetime.now(UTC).date()
    shown = overview(timelines, load_quarantine(), owners_here(), today, text, top or TOP[output_format])
    if output_format == "json":
        click.echo(msgspec.json.encode(shown))
    elif output_format == "html":
        from qtest.triage.render.trends import html

        click.echo(html.render(shown, timelines, text, history.problems).encode(errors="replace"))
    else:
        from qtest.triage.render.trends import terminal

        click.echo(terminal.render(shown), nl=False, color=True)
    warn(history.problems)
