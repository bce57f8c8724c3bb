"""``qtest triage``."""

from pathlib import Path

import click

from qtest.cli.options import HISTORY_HELP, judge, show
from qtest.triage.render import FORMATS


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--history", metavar="H", help=HISTORY_HELP)
@click.option(
    "--against",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="Judge the input as a change to this run, whatever its commit.",
)
@click.option(
    "--format", "output_format", type=click.Choice(list(FORMATS)), default="text", show_default=True
)
def command(paths: tuple[Path, ...], history: str | None, against: Path | None, output_format: str) -> None:
    """Give each failure a verdict. A path is a run folder, a JUnit file, a log, or a folder or zip of those.

    Exits with 0 if every failure is excused by evidence, 1 if something is new, unknown,
    order-dependent or missing, 3 if only a rerun can tell, and 2 if nothing could be read.
    """
    with judge(paths, history, against=against) as report:
        show(report, output_format)
    raise SystemExit(report.status.exit_code)
