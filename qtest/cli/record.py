"""``qtest record``."""

from collections import defaultdict
from pathlib import Path

import click

from qtest.cli.options import HISTORY_HELP
from triage.config import load_config
from triage.errors import InputError
from triage.history import open_history
from triage.readers.folder import RUN_FILE, read_folder, read_run_file
from triage.readers.inputs import find_inputs, merge
from triage.render.terminal import plain
from triage.wording import short


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--history", "location", metavar="H", required=True, help=HISTORY_HELP)
def command(runs: tuple[Path, ...], location: str) -> None:
    """Add trunk runs to the history. A run is a run folder, or a folder or zip of those.

    Folders with the same id and commit are one run. Recording a run twice changes nothing, and
    runs of pull requests are left out.
    """
    config, history = load_config(), open_history(location)
    with find_inputs(runs) as found:
        errors = list(found.unreadable.values())
        folders: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for folder in found.run_folders.values():
            try:
                run_file = read_run_file(folder)
                folders[str(run_file.id), run_file.commit].append(folder)
            except InputError as error:
                errors.append(str(error))
        for (run_id, commit), parts in folders.items():
            try:
                run = merge([read_folder(folder, config) for folder in parts])
            except InputError as error:
                errors.append(str(error))
                continue
            if run.pull_request is not None:
                outcome = "left out, as runs of pull requests are never evidence"
            else:
                outcome = "recorded" if history.record(run) else "already recorded"
            click.echo(plain(f"Run {run_id} of {short(commit)}: {outcome}"))
    if errors or not folders:
        nothing = f"{', '.join(map(str, runs))}: holds no {RUN_FILE}, which gives a run its id and commit"
        raise InputError("\n".join(errors) or nothing)
