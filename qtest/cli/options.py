"""What several commands share: their common options, and the way from paths to a printed report."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from qtest.triage.assess import assess
from qtest.triage.assess.reviewed import reviewed_settings
from qtest.triage.config import load_config
from qtest.triage.errors import InputError
from qtest.triage.history import History, open_history
from qtest.triage.model.report import Report
from qtest.triage.readers.inputs import read_inputs
from qtest.triage.render import render

HISTORY_HELP = "Trunk's past runs: a folder or a database URL."


@contextmanager
def judge(paths: Sequence[Path], history_location: str | None, own_shard: bool = False) -> Iterator[Report]:
    """The report on ``paths``, under the project's configuration and quarantine."""
    config = load_config()
    history = open_history(history_location)
    with read_inputs(paths, config) as run:
        run, config, quarantine = reviewed_settings(run, config)
        yield assess(run, history=history, config=config, quarantine=quarantine, own_shard=own_shard)


def open_recorded(location: str) -> History:
    """A history for commands that have nothing to say without one."""
    history = open_history(location)
    if not history.runs:
        raise InputError(
            "\n".join([*history.problems, "the history holds no run; add some with 'qtest record'"])
        )
    return history


def warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        click.echo(sentence, err=True)


def show(report: Report, output_format: str = "text") -> None:
    rendered = render(report, output_format)
    # Pages and comments are UTF-8 whatever the locale; a terminal gets what it can show.
    click.echo(rendered if output_format == "text" else rendered.encode(errors="replace"), nl=False)
