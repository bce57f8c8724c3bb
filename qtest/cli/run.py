"""``qtest run``."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from qtest.cli.options import HISTORY_HELP, judge, show
from qtest.cli.pytest_command import CONFIG_HELP, PytestCommand
from qtest.protocol.instructions import Selection
from qtest.runner.ci import read_ci
from qtest.runner.progress import Progress
from qtest.runner.provenance import Stated, default_config, describe_run
from qtest.runner.request import read_request
from qtest.runner.run_folder import REPORT, RunFolder, default_path
from qtest.runner.supervisor import DEFAULT_RETRIES, DEFAULT_TIMEOUT, Limits, supervise
from qtest.triage.assess.quarantine import load_quarantine
from qtest.triage.config import load_config
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import JobEntry
from qtest.triage.history import open_history
from qtest.triage.render import FORMATS, render

_SECONDS = click.FloatRange(0, 10**7)


@click.command(cls=PytestCommand)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The run folder.  [default: a new one under qtest-runs]",
)
@click.option(
    "--retries",
    type=click.IntRange(min=0),
    default=DEFAULT_RETRIES,
    show_default=True,
    metavar="N",
    help="Further tries of a failed test.",
)
@click.option(
    "--timeout",
    type=_SECONDS,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For each setup, call and teardown; 0 for none.",
)
@click.option(
    "--retry-budget",
    type=_SECONDS,
    metavar="SECONDS",
    help="For all retries.  [default: from the first pass]",
)
@click.option(
    "--replay-budget",
    type=_SECONDS,
    metavar="SECONDS",
    help="For the search for polluters.  [default: from the first pass]",
)
@click.option("--shard", "shard_spec", metavar="I/N", help="Run only shard I of N, counting from 1.")
@click.option(
    "--plan",
    "plan_path",
    metavar="FILE",
    help="The file that 'qtest plan' wrote.",
)
@click.option("--history", metavar="H", help=HISTORY_HELP)
@click.option(
    "--format", "output_format", type=click.Choice(list(FORMATS)), default="text", show_default=True
)
@click.option("--config", metavar="NAME", help=CONFIG_HELP)
@click.option("--job", metavar="NAME", help="The CI job's name.  [default: the config and shard]")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Which attempt of that job this is.")
@click.option("--run-id", metavar="ID", help="Shared by the jobs of one CI run.")
@click.option("--commit", metavar="SHA", help="The commit under test.")
@click.option("--branch", metavar="NAME", help="Its branch.")
@click.option("--base", metavar="SHA", help="The trunk commit that the change is tested on.")
@click.option("--pull-request", type=click.IntRange(min=0), metavar="N", help="The change's number.")
@click.option("--trunk", is_flag=True, help="This is a trunk run, whatever git says.")
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def command(
    out: Path | None,
    retries: int,
    timeout: float,
    retry_budget: float | None,
    replay_budget: float | None,
    shard_spec: str | None,
    plan_path: str | None,
    history: str | None,
    output_format: str,
    config: str | None,
    job: str | None,
    attempt: int | None,
    pytest_args: tuple[str, ...],
    **stated: Any,
) -> None:
    """Run tests so that none is lost, write a run folder, and print its triage.

    Other arguments go to pytest. With no path, it runs the quantization suites. The commit, branch and
    pull request come from git and the CI system unless options give them.

    Exits with 0 if every failure is excused by evidence, 1 if something is new, unknown,
    order-dependent or missing, 3 if only a rerun can tell, and 2 on wrong usage.
    """
    # What triage will need is read now, so that a mistake in it does not show only after the tests.
    load_config()
    load_quarantine()
    request = read_request(pytest_args, shard_spec, plan_path)
    config = config or default_config(request.arguments.value("--qtest-tier"))
    recently_failed = (*open_history(history).recent_failures(config), *request.first)

    ci, shard = read_ci(os.environ), request.shard
    run_file = describe_run(Stated(**stated), ci)
    name = job or (f"{config} ({shard.index}/{shard.count})" if shard else config)
    entry = JobEntry(name, None, config, attempt or ci.attempt, url=ci.url or None)
    selection = Selection(recently_failed=recently_failed, changed_files=run_file.changed_files or ())
    limits = Limits(timeout, retries, retry_budget, replay_budget)

    out, progress = out or default_path(), Progress(sys.stderr)
    with _explaining_full_disk(out):
        folder = RunFolder(out, run_file, entry, shard)
        progress.say(f"Run folder: {out}")
        if seed := request.arguments.value("--qtest-seed"):
            progress.say(f"Seed: {seed}")
        supervise(folder, request, selection, limits, progress)
        with judge([out], history, own_shard=True) as report:
            (out / REPORT).write_text(render(report, "html"), "utf-8", "replace")
            show(report, output_format)
    raise SystemExit(report.status.exit_code)


@contextmanager
def _explaining_full_disk(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        where = error.filename or out
        raise InputError(
            f"{where}: cannot be written ({error.strerror}); is the disk full? The run is incomplete."
        ) from error
