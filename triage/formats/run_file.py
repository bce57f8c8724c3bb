"""``run.json``: what a run tested, and where the files of its jobs lie."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from qtest.triage.errors import InputError
from qtest.triage.formats.documents import converted, read_fields, write_document
from qtest.triage.text import clean

RUN_FILE = "run.json"
SCHEMA = 1
MAX_RUN_FILE_BYTES = 64 * 2**20

_LIST_FILES = ("jobs", "junit", "journal", "log")
_OTHER_WORDS = {
    "junit": r"j_?unit.*|(?:test_)?reports?|xmls?",
    "log": r"log_?(?:file|path)s?",
    "pull_request": r"(?:pr|pull|pull_?request|merge_request)(?:_number|_id)?",
    "attempt": r"run_attempt",
    "base": r"base_(?:sha|commit)",
}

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
    unread: bool = False

    @property
    def reports(self) -> tuple[str, ...]:
        return (self.junit,) if isinstance(self.junit, str) else self.junit or ()


class RunFile(Struct, frozen=True, omit_defaults=True):
    id: Name | int
    commit: Name
    jobs: tuple[JobEntry, ...]
    branch: str | None = None
    pull_request: int | None = None
    base: str | None = None
    base_branch: str | None = None
    ancestors: tuple[str, ...] = ()
    time: datetime | None = None
    changed_files: tuple[str, ...] | None = ()
    renamed_files: dict[str, str] = {}
    schema: int = field(default_factory=lambda: SCHEMA)  # Unlike a plain default, this is always written.


def write_run_file(folder: Path, run_file: RunFile) -> None:
    write_document(folder / RUN_FILE, run_file, indent=2)


def read_run_file(folder: Path) -> RunFile:
    path = folder / RUN_FILE
    fields = read_fields(path, SCHEMA, MAX_RUN_FILE_BYTES)
    _refuse_near_misses(path, fields, RunFile)
    for job in fields["jobs"] if isinstance(fields.get("jobs"), list) else ():
        _refuse_near_misses(path, job, JobEntry)
    return converted(path, fields, RunFile)


def _refuse_near_misses(path: Path, fields: object, kind: type[Struct]) -> None:
    """Other keys are ignored, but a misspelt one would silently drop a report or turn a change into trunk."""
    if not isinstance(fields, dict):
        return
    for key in fields:
        meant = None if key in kind.__struct_fields__ else _meant_by(key, kind.__struct_fields__)
        if meant and (meant not in fields or meant in _LIST_FILES):
            raise InputError(f"{path}: unknown key {clean(key, 80)!r}; did you mean {meant!r}?")


def _meant_by(key: str, known: Sequence[str]) -> str | None:
    from difflib import get_close_matches

    word = re.sub(r"[-\s]|(?<=[a-z])(?=[A-Z])", "_", key[:80]).lower()
    for name, pattern in _OTHER_WORDS.items():
        if name in known and re.fullmatch(pattern, word):
            return name
    # GitHub's record of a job, from which one of ours may be made, has these too.
    return None if word in ("steps", "run_url") else next(iter(get_close_matches(word, known, 1, 0.8)), None)


def inside(folder: Path, name: str) -> Path:
    try:
        path = (folder / name.replace("\\", "/")).resolve()
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{folder / RUN_FILE}: the path {name!r} cannot be used: {error}") from error
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{folder / RUN_FILE}: the path {name!r} leaves the run folder")
    return path
