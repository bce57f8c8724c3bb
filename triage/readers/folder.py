"""The run folder: ``run.json`` and the journals, reports and logs that it lists."""

from collections.abc import Callable
from datetime import UTC
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE, JobEntry, RunFile, inside, read_run_file
from qtest.triage.model.results import Results, still_fails
from qtest.triage.model.run import FAILED, Job, Run
from qtest.triage.readers.junit import read_junit
from qtest.triage.text import clean, clean_id


def _read_report(folder: Path, name: str, reader: Callable[[Path], Results]) -> Results:
    """A report that cannot be read becomes a gap, so that it hides no other."""
    path = inside(folder, name)
    if not path.is_file():
        return Results(gaps=[clean(f"{name}: listed in {RUN_FILE}, but there is no such file")])
    try:
        return reader(path)
    except (InputError, OSError) as error:
        return Results(gaps=[clean(str(error).replace(str(path), name))])


def _read_results(folder: Path, entry: JobEntry) -> Results:
    if entry.journal:
        from qtest.triage.readers.journal import read_journal

        return _read_report(folder, entry.journal, read_journal)
    reports = (_read_report(folder, name, read_junit) for name in dict.fromkeys(entry.reports))
    results = next(reports, Results())
    for report in reports:
        # In a job that failed, a report with other tests than the failed ones is another environment's.
        only_failed = all(still_fails(results.tries_of(test)) for test in chain(report.passed, report.tries))
        results.absorb(report, as_retries=only_failed or entry.conclusion == "success")
    return results


def _passing_log(folder: Path, name: str, run_file: RunFile) -> Path | None:
    """The log of an attempt in which that job succeeded: what also stands there explains no failure."""
    for entry in run_file.jobs:
        if entry.name == name and entry.conclusion == "success" and entry.log:
            return log if (log := inside(folder, entry.log)).is_file() else None
    return None


def _read_job(folder: Path, entry: JobEntry, run_file: RunFile, config: Config) -> Job:
    log = inside(folder, entry.log) if entry.log else None
    results, explanation = _read_results(folder, entry), None
    if log and entry.conclusion in FAILED:
        from qtest.triage.logs import explain

        passing = _passing_log(folder, entry.name, run_file)
        try:
            if not log.is_file():
                raise InputError(f"there is no file {entry.log}")
            explanation = explain(log, config, passing, entry.step or "")
        except (InputError, OSError) as error:
            results.gaps.append(clean(f"The log of {entry.name} could not be read: {error}"))
    return Job(
        name=clean_id(entry.name),
        config=clean_id(entry.config or entry.name),
        conclusion=entry.conclusion,
        results=results,
        attempt=entry.attempt,
        step=clean(entry.step or ""),
        url=clean(entry.url or ""),
        has_report=bool(entry.junit or entry.journal),
        log=log,
        explanation=explanation,
        unread=entry.unread and entry.conclusion == "success",
    )


def run_without_jobs(run_file: RunFile) -> Run:
    time = run_file.time
    return Run(
        id=clean_id(str(run_file.id)),
        commit=clean_id(run_file.commit),
        jobs=(),
        branch=clean_id(run_file.branch or ""),
        pull_request=run_file.pull_request,
        base=clean_id(run_file.base or "") or None,
        base_branch=clean_id(run_file.base_branch or ""),
        ancestors=tuple(map(clean_id, run_file.ancestors)),
        time=time.replace(tzinfo=time.tzinfo or UTC) if time else None,
        changed_files=tuple(map(clean_id, run_file.changed_files or ())),
        renamed_files={clean_id(old): clean_id(new) for old, new in run_file.renamed_files.items()},
    )


def read_folder(folder: Path, config: Config) -> Run:
    run_file = read_run_file(folder)
    jobs = tuple(_read_job(folder, entry, run_file, config) for entry in run_file.jobs)
    return replace(run_without_jobs(run_file), jobs=jobs)
