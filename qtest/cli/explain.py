"""``qtest explain``: the line that explains each failed log."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from qtest.triage.config import load_config
from qtest.triage.errors import InputError
from qtest.triage.logs import explain
from qtest.triage.logs.output import as_json, as_text, unreadable_as_json
from qtest.triage.logs.rules import user_rules
from qtest.triage.readers.search import Found
from qtest.triage.text import clean


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="LOG...")
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--passing",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A passing log of the same job. The errors that it also has are discounted.",
)
@click.option("--step", default="", help="The name of the step that failed.")
def command(logs: tuple[Path, ...], output_format: str, passing: Path | None, step: str) -> None:
    """Find the line that explains each failed log.

    A LOG is a text file, plain or gzip, or a folder or zip of them.
    """
    config = load_config()
    user_rules(config.rules)  # A bad rule is one error, and not one for each log.
    render = as_json if output_format == "json" else as_text
    with TemporaryDirectory(prefix="qtest-") as scratch:
        found = _find(logs, Path(scratch))
        for name, path in found.logs.items():
            try:
                explanation = explain(path, config, passing, step)
            except (InputError, OSError) as error:
                found.unreadable[name] = str(error).replace(str(path), name)
            else:
                click.echo(render(name, explanation).encode(sys.stdout.encoding, "replace"))
    if not found.logs.keys() - found.unreadable.keys():
        raise InputError("\n".join(found.unreadable.values()) or f"{', '.join(map(str, logs))}: holds no log")
    for name, problem in found.unreadable.items():
        click.echo(f"Error: {clean(problem)}", err=True)
        if output_format == "json":
            click.echo(unreadable_as_json(name, problem))


def _find(paths: Sequence[Path], scratch: Path) -> Found:
    """The logs under the paths, those in run folders included."""
    found = Found(scratch)
    for path in paths:
        found.add(path, str(path))
        if found.reports.get(str(path)) == path:
            found.unreadable[str(path)] = f"{path}: is a JUnit report, which 'qtest triage' reads"
    while found.run_folders:
        name, folder = found.run_folders.popitem()
        for child in sorted(folder.iterdir()):
            found.add(child, f"{name}/{child.name}", depth=1)
    return found
