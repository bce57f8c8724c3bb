"""``qtest plan``."""

from collections.abc import Sequence
from pathlib import Path

import click

from qtest.cli.options import HISTORY_HELP, warn
from qtest.cli.pytest_command import CONFIG_HELP, PytestCommand
from qtest.protocol.words import masked
from qtest.runner.arguments import Arguments
from qtest.runner.collection import collect, project_or_suites
from qtest.runner.origin.environment import default_config
from qtest.runner.planning.balance import Load, balance
from qtest.runner.planning.estimates import estimate
from qtest.runner.session.full_pass import NotARun
from qtest.triage.errors import InputError
from qtest.triage.formats.plan import MAX_SHARDS, SCHEMA, Plan, write_plan
from qtest.triage.history import History, open_history
from qtest.triage.model.results import Results


@click.command(cls=PytestCommand)
@click.option("--shards", type=click.IntRange(1, MAX_SHARDS), required=True, metavar="N", help="How many.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The plan's file."
)
@click.option("--history", "history_location", metavar="H", help=HISTORY_HELP)
@click.option("--config", metavar="NAME", help=CONFIG_HELP)
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def command(
    shards: int, out: Path, history_location: str | None, config: str | None, pytest_args: tuple[str, ...]
) -> None:
    """Divide the tests into shards of equal duration, for 'qtest run --plan FILE --shard I/N'.

    Other arguments go to pytest. With no path, it plans what 'qtest run' would run.
    """
    history = open_history(history_location)
    arguments = Arguments(pytest_args)
    try:
        job = collect(project_or_suites(arguments))
    except NotARun as option:
        raise InputError(f"{option} does not go with a plan; use it with plain pytest") from option
    tests, problems = job.tests, _problems(job.results)
    if not tests:
        raise InputError("\n".join([*problems, "there is no test to plan"]))
    warn(f"Not in the plan, and each shard will report it: {problem}" for problem in problems)

    config = config or _nearest_config(history, default_config(arguments.value("--qtest-tier")), tests)
    durations = history.durations(config)
    loads = balance(estimate(tests, durations, history.setup_costs(config)), shards)
    first = tuple(sorted(history.recent_failures(config).intersection(tests)))
    write_plan(out, Plan(SCHEMA, tuple(load.ids() for load in loads), masked(pytest_args), first))

    known = sum(test in durations for test in tests)
    if history_location and known < len(tests) / 2:
        warn([_unmatched(history, config, known, tests)])
    warn(history.problems)
    click.echo(
        f"{out}: {len(tests):,} tests in {shards} shards{_span(loads) if known else ', without durations'}"
    )


def _problems(results: Results) -> list[str]:
    failed = (
        f"{node}: {error.message}" for node, tries in results.tries.items() for error in tries[0].errors
    )
    return [*failed, *(error.message for error in results.errors)]


def _nearest_config(history: History, config: str, tests: Sequence[str]) -> str:
    """``config``, or if it has never run, as after an upgrade, the one that knows most of the tests."""
    if config in history.configs() or not history.configs():
        return config
    nearest = max(history.configs(), key=lambda other: len(history.durations(other).keys() & tests))
    warn([f"The history has no run of {config}, so the durations are those of {nearest}; see --config."])
    return nearest


def _unmatched(history: History, config: str, known: int, tests: Sequence[str]) -> str:
    if not history.configs():
        return "The history holds no run, so no duration is known."
    sentence = f"The history has durations in {config} for only {known:,} of {len(tests):,} tests."
    if strangers := history.durations(config).keys() - tests:
        return f"{sentence} It has ids like {min(strangers)}, and here they are like {min(tests)}."
    return f"{sentence} Its configs: {', '.join(history.configs())}."


def _span(loads: Sequence[Load]) -> str:
    seconds = [load.seconds for load in loads]
    return f", each of about {min(seconds):,.1f} to {max(seconds):,.1f} s"
