"""The run folder: ``run.json`` and the journals, reports and logs that it lists."""

import codecs
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from triage.config import Config
from triage.errors import InputError, refuse_newer
from triage.readers.junit import read_junit
from triage.records import FAILED, Job, Results, Run, still_fails

RUN_FILE = "run.json"
SCHEMA = 1
MAX_RUN_FILE_BYTES = 64 * 2**20

Name = Annotated[str, Meta(min_length=1)]
Conclusion = Literal[
    "success",
    "failure",
    "neutral",
    "cancelled",
    "skipped",
    "timed_out",
    "action_required",
    "stale",
    "startup_failure",
]


class JobEntry(Struct, frozen=True, omit_defaults=True):
    """One attempt of a job. A ``journal`` replaces ``junit`` as the source of its results."""

    name: Name
    conclusion: Conclusion | None
    config: str | None = None
    attempt: Annotated[int, Meta(ge=1)] = 1
    step: str | None = None
    url: str | None = None
    log: str | None = None
    junit: tuple[str, ...] | str | None = ()
    journal: str | None = None


class RunFile(Struct, frozen=True, omit_defaults=True):
    id: Name | int
    commit: Name
    jobs: tuple[JobEntry, ...]
    branch: str | None = None
    pull_request: int | None = None
    base: str | None = None
    ancestors: tuple[str, ...] = ()
    time: datetime | None = None
    changed_files: tuple[str, ...] | None = ()
    schema: int = field(default_factory=lambda: SCHEMA)  # Unlike a plain default, this is always written.


class _Versioned(Struct):
    schema: int = SCHEMA


def write_run_file(folder: Path, run_file: RunFile) -> None:
    """Replace ``run.json`` in one step, so that a reader never finds half of it."""
    draft = folder / f"{RUN_FILE}.tmp"
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(run_file)) + b"\n")
    draft.replace(folder / RUN_FILE)


def read_run_file(folder: Path) -> RunFile:
    path = folder / RUN_FILE
    if path.stat().st_size > MAX_RUN_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RUN_FILE_BYTES >> 20} MiB")
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        refuse_newer(path, "schema", msgspec.json.decode(content, type=_Versioned).schema, SCHEMA)
        return msgspec.json.decode(content, type=RunFile, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8: {error}") from error


def inside(folder: Path, name: str) -> Path:
    try:
        path = (folder / name.replace("\\", "/")).resolve()
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{folder / RUN_FILE}: the path {name!r} cannot be used: {error}") from error
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{folder / RUN_FILE}: the path {name!r} leaves the run folder")
    return path


def _read_report(folder: Path, name: str, reader: Callable[[Path], Results]) -> Results:
    """A report that cannot be read becomes a gap, so that it hides no other."""
    path = inside(folder, name)
    if not path.is_file():
        return Results(gaps=[f"{name}: listed in {RUN_FILE}, but there is no such file"])
    try:
        return reader(path)
    except (InputError, OSError) as error:
        return Results(gaps=[str(error).replace(str(path), name)])


def _read_results(folder: Path, entry: JobEntry) -> Results:
    if entry.journal:
        from triage.readers.journal import read_journal

        return _read_report(folder, entry.journal, read_journal)
    names = [entry.junit] if isinstance(entry.junit, str) else entry.junit or ()
    reports = (_read_report(folder, name, read_junit) for name in dict.fromkeys(names))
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


def _read_job(folder: Path, entry: JobEntry, run_file: RunFile, config: Config, notes: list[str]) -> Job:
    log = inside(folder, entry.log) if entry.log else None
    explanation = None
    if log and entry.conclusion in FAILED:
        from triage.logs import explain

        passing = _passing_log(folder, entry.name, run_file)
        try:
            if not log.is_file():
                raise InputError(f"there is no file {entry.log}")
            explanation = explain(log, config, passing, entry.step or "")
        except (InputError, OSError) as error:
            notes.append(f"The log of {entry.name} could not be read: {error}")
    return Job(
        name=entry.name,
        config=entry.config or entry.name,
        conclusion=entry.conclusion,
        results=_read_results(folder, entry),
        attempt=entry.attempt,
        step=entry.step or "",
        url=entry.url or "",
        has_report=bool(entry.junit or entry.journal),
        log=log,
        explanation=explanation,
    )


def read_folder(folder: Path, config: Config) -> Run:
    run_file = read_run_file(folder)
    time = run_file.time
    notes: list[str] = []
    jobs = tuple(_read_job(folder, entry, run_file, config, notes) for entry in run_file.jobs)
    return Run(
        id=str(run_file.id),
        commit=run_file.commit,
        jobs=jobs,
        branch=run_file.branch or "",
        pull_request=run_file.pull_request,
        base=run_file.base or None,
        ancestors=run_file.ancestors,
        time=time.replace(tzinfo=time.tzinfo or UTC) if time else None,
        changed_files=run_file.changed_files or (),
        notes=tuple(notes),
    )
