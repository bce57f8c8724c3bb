"""``qtest record``."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from qtest.cli.options import HISTORY_HELP
from qtest.triage.config import load_config
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE, read_run_file
from qtest.triage.history import History, open_history
from qtest.triage.model.run import Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.readers.merging import separate_runs
from qtest.triage.readers.search import find_inputs
from qtest.triage.render.console import plain
from qtest.triage.wording import short


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--history", "location", metavar="H", required=True, help=HISTORY_HELP)
def command(runs: tuple[Path, ...], location: str) -> None:
    """Add trunk runs to the history. A run is a run folder, or a folder or zip of those.

    The shards and attempts of a run are merged. Recording a run twice changes nothing, and
    runs of pull requests are left out.
    """
    config, history = load_config(), open_history(location)
    with find_inputs(runs) as found:
        errors = list(found.unreadable.values())
        by_commit: dict[str, list[Path]] = defaultdict(list)
        for folder in found.run_folders.values():
            with _collecting(errors):
                by_commit[read_run_file(folder).commit].append(folder)
        for folders in by_commit.values():
            parts = []
            for folder in folders:
                with _collecting(errors):
                    parts.append(read_folder(folder, config))
            for run in separate_runs(parts):
                click.echo(plain(f"Run {run.id} of {short(run.commit)}: {_record(history, run)}"))
    if errors or not by_commit:
        nothing = f"{', '.join(map(str, runs))}: holds no {RUN_FILE}, which gives a run its id and commit"
        raise InputError("\n".join(errors) or nothing)


def _record(history: History, run: Run) -> str:
    if run.pull_request is not None:
        return "left out, as runs of pull requests are never evidence"
    return "recorded" if history.record(run) else "already recorded"


@contextmanager
def _collecting(errors: list[str]) -> Iterator[None]:
    """One bad folder keeps no other out of the history."""
    try:
        yield
    except InputError as error:
        errors.append(str(error))
