"""``qtest quarantine``."""

from datetime import UTC, datetime

import click
import msgspec

from qtest.cli.options import HISTORY_HELP, open_recorded, warn
from qtest.triage.assess.proposals import additions, releases
from qtest.triage.assess.quarantine import FILE_NAME, load_quarantine
from qtest.triage.render.console import plain


@click.command()
@click.option("--history", "location", metavar="H", required=True, help=HISTORY_HELP)
@click.option(
    "--flakes", type=click.IntRange(1), default=3, show_default=True, help="Flaky runs that earn an entry."
)
@click.option(
    "--clean", type=click.IntRange(1), default=150, show_default=True, help="Clean runs that end one."
)
@click.option(
    "--format", "output_format", type=click.Choice(["text", "json"]), default="text", show_default=True
)
def command(location: str, flakes: int, clean: int, output_format: str) -> None:
    """Propose entries to add to quarantine.toml, and entries to release. It edits nothing.

    The text is TOML, ready to be appended to the file and reviewed.
    """
    history, entries, today = open_recorded(location), load_quarantine(), datetime.now(UTC).date()
    add = list(additions(history, entries, today, flakes, clean))
    release = list(releases(history, entries, today, clean))
    if output_format == "json":
        click.echo(msgspec.json.encode({"add": add, "release": release}))
    else:
        for each in release:
            click.echo(plain(f"# Release {each.entry.test} ({each.entry.config}): {each.reason}"))
        for entry in add:
            click.echo(f"\n[[entry]]\n{msgspec.toml.encode(entry).decode()}", nl=False)
        if not add and not release:
            click.echo(f"# Nothing to add to {FILE_NAME}, and nothing to release.")
    warn(history.problems)
