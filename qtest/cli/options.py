"""What several commands share: their common options, and the way from paths to a printed report."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from qtest.triage.assess import assess
from qtest.triage.assess.against import as_change_and_base
from qtest.triage.assess.attribution import attributed
from qtest.triage.assess.reviewed import reviewed_settings
from qtest.triage.config import load_config
from qtest.triage.errors import HistoryUnavailable, InputError
from qtest.triage.history import History, open_history
from qtest.triage.model.report import Report
from qtest.triage.model.run import Run
from qtest.triage.readers.inputs import read_inputs
from qtest.triage.render import render
from qtest.triage.text import clean_id

HISTORY_HELP = "Trunk's past runs: a folder or a database URL."


@contextmanager
def judge(
    paths: Sequence[Path], history_location: str | None, own_shard: bool = False, against: Path | None = None
) -> Iterator[Report]:
    """The report on ``paths``, under the project's configuration and quarantine.

    With ``own_shard`` the tests have just run, and get their report even if the history does not answer.
    """
    edited = load_config()
    history = open_history(history_location) if history_location else None
    with ExitStack() as inputs:
        run, config, quarantine = reviewed_settings(inputs.enter_context(read_inputs(paths, edited)), edited)
        if config.rules != edited.rules:  # Only the run could tell that it is a change, and of which base.
            run = replace(inputs.enter_context(read_inputs(paths, config)), notes=run.notes)
        base = None
        if against:
            old = inputs.enter_context(read_inputs([against], config))
            recorded = [each.commit for each in history.runs] if history else []
            run, base = as_change_and_base(run, old, clean_id(str(against)), recorded)

        def report(run: Run, history: History | None) -> Report:
            trunk = [base] if base else []
            judged = assess(
                run, history=history, trunk=trunk, config=config, quarantine=quarantine, own_shard=own_shard
            )
            return attributed(replace(judged, against=base), history or open_history(None))

        try:
            result = report(run, history)
        except HistoryUnavailable as error:
            if not own_shard:
                raise
            note = f"The history could not be read, so nothing was compared: {error}"
            result = replace(report(replace(run, notes=(*run.notes, note)), None), nothing_compared=True)
        yield result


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
    click.echo(
        rendered if output_format == "text" else rendered.encode(errors="replace"), nl=False, color=True
    )
