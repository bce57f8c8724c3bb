"""Fetches an artifact and finds the test reports in it.

A pull request's own code wrote it. So it says which tests ran and how they ended, and nothing else: not
which commit, base or pull request they belong to, nor how a job concluded.
"""

import hashlib
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.files import start_of
from qtest.triage.formats.run_file import RUN_FILE, inside, read_run_file
from qtest.triage.github.api import Api
from qtest.triage.github.errors import ApiError, Damaged, TooLarge
from qtest.triage.github.models import Artifact
from qtest.triage.readers.archive import MAX_MEMBERS, unpack
from qtest.triage.readers.search import REPORT_ENDINGS

_EXPANSION = 20


@dataclass(frozen=True)
class Bundle:
    """The reports of one job. Those of a run folder also say which job that was, and what it tested."""

    junit: tuple[Path, ...] = ()
    journal: Path | None = None
    job: str = ""
    config: str | None = None
    commit: str = ""


def fetch_bundles(api: Api, artifact: Artifact, folder: Path, limit: int) -> list[Bundle]:
    """Unpack the artifact into ``folder``, which stays only if it holds reports.

    Raises ``ApiError`` with the cause if it cannot be used.
    """
    if artifact.expired:
        raise ApiError("it has expired", 410)
    if artifact.size_in_bytes > limit:
        raise TooLarge(
            f"it has {artifact.size_in_bytes:,} bytes, and max_artifact_megabytes allows {limit:,}"
        )
    download = folder.with_suffix(".download")
    api.download_artifact(artifact.id, download, limit)
    bundles = []
    try:
        _check_digest(artifact, download)
        _open(download, folder, budget=limit * _EXPANSION)
        bundles = list(_find_bundles(folder))
    except TooLarge:
        raise
    except (InputError, OSError) as error:
        # Without the temporary path, the same fault gives the same comment.
        raise Damaged(
            str(error).replace(str(download), artifact.name).replace(str(folder), artifact.name)
        ) from error
    finally:
        download.unlink(missing_ok=True)
        if not bundles:
            shutil.rmtree(folder, ignore_errors=True)
    return bundles


def _check_digest(artifact: Artifact, download: Path) -> None:
    with download.open("rb") as file:
        if artifact.digest and artifact.digest != f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}":
            raise InputError("its content does not match its digest")


def _open(download: Path, folder: Path, budget: int) -> None:
    """What is no zip is a single file, which may be a report whatever its name."""
    folder.mkdir()
    with download.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if not is_zip:
        download.rename(folder / "report.xml")
        return
    members = _members(download)
    if members and not any(each.filename.lower().endswith((*REPORT_ENDINGS, RUN_FILE)) for each in members):
        return
    if len(members) > MAX_MEMBERS or sum(each.file_size for each in members) > budget:
        raise TooLarge(f"it expands to more than {budget:,} bytes or {MAX_MEMBERS:,} files")
    unpack(download, folder, budget)


def _members(archive: Path) -> list[zipfile.ZipInfo]:
    """None of a damaged one, for which ``unpack`` names the damage."""
    with suppress(zipfile.BadZipFile, ValueError, RuntimeError), zipfile.ZipFile(archive) as zipped:
        return zipped.infolist()
    return []


def _find_bundles(folder: Path) -> Iterator[Bundle]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    run_folders = [path.parent for path in files if path.name == RUN_FILE and _starts_like(path, rb'"jobs"')]
    for run_folder in run_folders:
        yield from _run_folder_bundles(run_folder)
    junit = tuple(
        path
        for path in files
        if path.name.lower().endswith(REPORT_ENDINGS)
        and not any(map(path.is_relative_to, run_folders))
        and _starts_like(path, rb"\A[^\w<]*(?=<).*?<test(?:suite|case)")
    )
    if junit:
        yield Bundle(junit)


def _starts_like(path: Path, pattern: bytes) -> bool:
    return bool(re.search(pattern, start_of(path, 2**16), re.DOTALL))


def _run_folder_bundles(folder: Path) -> Iterator[Bundle]:
    run_file = read_run_file(folder)
    for entry in run_file.jobs:
        if entry.reports or entry.journal:
            yield Bundle(
                junit=tuple(inside(folder, name) for name in entry.reports),
                journal=inside(folder, entry.journal) if entry.journal else None,
                job=entry.name,
                config=entry.config,
                commit=run_file.commit,
            )
