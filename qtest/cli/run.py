"""``qtest run``."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from qtest.cli.options import judge, show
from qtest.cli.pytest_command import PytestCommand, RunOptions, run_options, shard_options
from qtest.protocol.partition import stable_hash
from qtest.runner.experiments.advice import Advice
from qtest.runner.origin.ci import CiJob, read_ci
from qtest.runner.origin.environment import default_config
from qtest.runner.origin.provenance import describe_run
from qtest.runner.progress import Progress
from qtest.runner.rates import rates
from qtest.runner.request import Request, read_request
from qtest.runner.run_folder import REPORT, RunFolder, default_path
from qtest.runner.session.full_pass import NotARun
from qtest.runner.session.sessions import HASH_SEED
from qtest.runner.supervisor import Supervisor
from qtest.triage.assess.quarantine import load_quarantine
from qtest.triage.config import load_config
from qtest.triage.errors import HistoryUnavailable, InputError
from qtest.triage.formats.run_file import JobEntry, RunFile
from qtest.triage.history import History, open_history
from qtest.triage.model.report import Failure, Group, Report, worst_status
from qtest.triage.render import render, terminal
from qtest.triage.render.console import plain
from qtest.triage.text import clean, clean_id

MAX_SEED = 10**9


@click.command(cls=PytestCommand)
@shard_options
@run_options
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
def command(
    shard_spec: str | None, plan_path: str | None, pytest_args: tuple[str, ...], **values: Any
) -> None:
    """Run tests so that none is lost, write a run folder, and print its triage.

    Other arguments go to pytest. With no path it runs what pytest would, or in a folder without tests the
    quantization suites; 'suites' names those from anywhere. The commit, branch and pull request come from
    git and the CI system unless options give them.

    Exits with 0 if every failure is excused by evidence, 1 if something is new, unknown,
    order-dependent or missing, 3 if only a rerun can tell, and 2 on wrong usage.
    """
    run([read_request(pytest_args, shard_spec, plan_path)], RunOptions.read(values))


def run(requests: Sequence[Request], options: RunOptions, standing: Sequence[Failure] = ()) -> NoReturn:
    """Each request is a job. Several get a run folder each, and one report.

    ``standing`` are failures of an earlier run that these jobs do not try again. The report keeps them.
    """
    # What triage will need is read now, so that a mistake in it does not show only after the tests.
    load_config()
    load_quarantine()
    history = _open(options.history)
    ci = read_ci(os.environ)
    run_file, out = describe_run(options.stated, ci), options.out or default_path()
    with _explaining_full_disk(out):
        for number, request in enumerate(requests, 1):
            entry, path = _entry(request, options, ci), out
            if len(requests) > 1:
                entry = msgspec.structs.replace(entry, name=f"{entry.name} #{number}")
                path = out / str(number)
            advice = Advice(history, entry.config or entry.name, run_file)
            try:
                _run_job(RunFolder(path, run_file, entry, request.shard), request, options, advice)
            except NotARun:
                _hand_to_pytest(request)
        with judge([out], options.history, own_shard=True) as judged:
            report = _with_failures(judged, standing)
            (out / REPORT).write_text(render(report, "html"), "utf-8", "replace")
            if options.output_format == "text":
                click.echo(terminal.render(report, page=out / REPORT), nl=False, color=True)
            else:
                show(report, options.output_format)
    raise SystemExit(report.status.exit_code)


def _with_failures(report: Report, failures: Sequence[Failure]) -> Report:
    return msgspec.structs.replace(
        report,
        status=worst_status([report.status, *(failure.status for failure in failures)]),
        groups=(*report.groups, *(Group((failure,)) for failure in failures)),
    )


def _open(location: str | None) -> History:
    history = open_history(location)
    try:
        history.configs()
    except HistoryUnavailable:
        return open_history(None)  # The report says so, unless it is back by then.
    return history


def _entry(request: Request, options: RunOptions, ci: CiJob) -> JobEntry:
    config, shard = options.config or default_config(request.arguments.value("--qtest-tier")), request.shard
    name = f"{config} ({shard.index}/{shard.count})" if shard else config
    name = options.job or (f"{ci.job} / {name}" if ci.job else name)
    return JobEntry(
        clean_id(name), None, clean_id(config), options.attempt or ci.attempt, url=clean(ci.url) or None
    )


def _run_job(folder: RunFolder, request: Request, options: RunOptions, advice: Advice) -> None:
    run_file = advice.run_file
    if options.suspects_first:
        selection = msgspec.structs.replace(
            request.selection,
            recently_failed=(*advice.recent_failures(), *request.first),
            changed_files=run_file.changed_files or (),
        )
        request = replace(request, selection=selection)
    with Progress(sys.stderr) as progress:
        supervisor = Supervisor(
            folder=folder,
            request=request,
            limits=options.limits,
            seed=_seed(run_file),
            outputs=options.outputs,
            advice=advice,
            progress=progress,
        )
        lines = supervisor.run()
    if options.limits.repeat:
        lines += rates(folder.journal.ledger.results)
    if text := "\n".join(map(plain, lines)).strip("\n"):
        click.echo(f"{text}\n", err=options.output_format != "text")


def _seed(run_file: RunFile) -> int:
    """New for each run, and the same for all its shards and for a rerun of a CI job."""
    return stable_hash(f"{run_file.id} {run_file.commit}") % MAX_SEED + 1


def _hand_to_pytest(request: Request) -> NoReturn:
    """A debugger needs the terminal, and a listing has no results to keep."""
    words = request.for_plain_pytest or request.arguments.words
    variables = os.environ | {HASH_SEED: request.hash_seed}
    os.execve(sys.executable, [sys.executable, "-m", "pytest", "-pqtest", *words], variables)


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
