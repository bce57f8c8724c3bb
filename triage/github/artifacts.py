"""Fetches an artifact and finds the test reports in it.

A pull request's own code wrote it. So it says which tests ran and how they ended, and nothing else: not
which commit, base or pull request they belong to, nor how a job concluded.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE, inside, read_run_file
from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError, RateLimited
from qtest.triage.github.models import Artifact
from qtest.triage.readers.archive import unpack

_EXPANSION = 20


@dataclass(frozen=True)
class Bundle:
    """The reports of one job. Those of a run folder also say which job that was."""

    junit: tuple[Path, ...] = ()
    journal: Path | None = None
    job: str = ""
    config: str | None = None


def fetch_bundles(api: Api, artifact: Artifact, folder: Path, limit: int) -> list[Bundle]:
    """Unpack the artifact into ``folder``, which stays only if it holds reports.

    Raises ``ApiError`` with the cause if it cannot be used.
    """
    archive = folder.with_suffix(".zip")
    bundles = []
    try:
        _download(api, artifact, archive, limit)
        unpack(archive, folder, budget=limit * _EXPANSION)
        bundles = list(_find_bundles(folder))
    except (ApiError, RateLimited):
        raise
    except (InputError, OSError) as error:
        # Without the temporary path, the same fault gives the same comment.
        raise ApiError(str(error).replace(str(folder), artifact.name)) from error
    finally:
        archive.unlink(missing_ok=True)
        if not bundles:
            shutil.rmtree(folder, ignore_errors=True)
    return bundles


def _download(api: Api, artifact: Artifact, archive: Path, limit: int) -> None:
    if artifact.expired:
        raise ApiError("it has expired")
    if artifact.size_in_bytes > limit:
        raise ApiError(
            f"it has {artifact.size_in_bytes:,} bytes, and max_artifact_megabytes allows {limit:,}"
        )
    api.download_artifact(artifact.id, archive, limit)
    if artifact.digest:
        with archive.open("rb") as file:
            if artifact.digest != f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}":
                raise ApiError("its content does not match its digest")


def _find_bundles(folder: Path) -> Iterator[Bundle]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    run_folders = [path.parent for path in files if path.name == RUN_FILE and _mentions(path, rb'"jobs"')]
    for run_folder in run_folders:
        yield from _run_folder_bundles(run_folder)
    junit = tuple(
        path
        for path in files
        if path.suffix.lower() == ".xml"
        and not any(map(path.is_relative_to, run_folders))
        and _mentions(path, rb"<test(?:suite|case)")
    )
    if junit:
        yield Bundle(junit)


def _mentions(path: Path, pattern: bytes) -> bool:
    """Looks at the start of the file. Without its zero bytes, UTF-16 reads like ASCII."""
    with path.open("rb") as file:
        return bool(re.search(pattern, file.read(2**16).replace(b"\0", b"")))


def _run_folder_bundles(folder: Path) -> Iterator[Bundle]:
    for entry in read_run_file(folder).jobs:
        junit = [entry.junit] if isinstance(entry.junit, str) else entry.junit or ()
        if junit or entry.journal:
            yield Bundle(
                junit=tuple(inside(folder, name) for name in junit),
                journal=inside(folder, entry.journal) if entry.journal else None,
                job=entry.name,
                config=entry.config,
            )
