"""``qtest rerun``."""

import shlex
from pathlib import Path
from typing import Any

import click

from qtest.cli.options import judge, warn
from qtest.cli.pytest_command import PytestCommand, RunOptions, run_options, shard_options
from qtest.cli.run import run
from qtest.protocol.partition import Partition, parse_shard
from qtest.protocol.words import masked
from qtest.runner.reruns import not_repeated, requests
from qtest.triage.formats.plan import read_plan
from qtest.triage.model.report import Status, worst_status
from qtest.triage.render.console import plain
from qtest.triage.wording import count


@click.command(cls=PytestCommand)
@shard_options
@run_options
@click.argument("source", metavar="RUN", type=click.Path(path_type=Path))
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def command(
    source: Path, shard_spec: str | None, plan_path: str | None, pytest_args: tuple[str, ...], **values: Any
) -> None:
    """Run only the blocking failures of a run folder again, with its seeds and pytest options.

    RUN may also be a folder or zip of a run's shards, or a JUnit file. Give it the history that judged
    the run, or what that excused counts as blocking too. Arguments after RUN go to pytest.

    Exits as 'qtest run' does. A blocking failure of a whole job, which no test repeats, still counts.
    """
    options = RunOptions.read(values)
    shard = parse_shard(shard_spec, read_plan(Path(plan_path)) if plan_path else None)
    with judge([source], options.history, own_shard=True) as report:
        blocking = [failure for failure in report.failures if failure.status is not Status.PASS]
    tests = [failure for failure in blocking if failure.test]
    standing = not_repeated(blocking)
    warn(
        plain(f"No single test repeats this failure of {each.job.name}: {each.headline}") for each in standing
    )
    if not tests:
        warn([f"{source} has no blocking test to run again."])
        raise SystemExit(report.status.exit_code)
    if shard:
        partition = Partition(shard)
        tests = [each for each in tests if each.test and partition.takes_item(each.test, each.test)]
        if not tests:
            warn([f"No blocking test of {source} is in shard {shard.index}/{shard.count}."])
            raise SystemExit(worst_status(each.status for each in standing).exit_code)
    asked = list(requests(tests, pytest_args, source))
    for request in asked:
        words = shlex.join(masked(request.arguments.options))
        warn([plain(f"Running {count(len(request.selection.tests or ()), 'test')} again with {words}")])
    run(asked, options, standing)
