"""Finds the inputs under the paths that a user names: run folders, reports and logs, also in zips."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from qtest.triage.errors import InputError
from qtest.triage.files import start_of
from qtest.triage.formats.run_file import RUN_FILE, read_run_file
from qtest.triage.text import clean_id

REPORT_ENDINGS = (".xml", ".xml.gz")
MAX_ARCHIVE_NESTING = 3
MAX_FOLDER_NESTING = 100

_LOG_NAME = re.compile(r"[^.]*|.*\.(?:log|txt|out|err)(?:\.\d+)?")
# Coverage and lint reports often lie beside the test reports. Any other XML may be a broken one of those.
_OTHER_XML = re.compile(rb"\W*?(?:<[?!][^>]*>\s*)*<(?:coverage|report|checkstyle|project|pmd)[\s/>]")
_REPORT_START = re.compile(rb"\W*<(?:\?xml|testsuite)")
_JUNIT = re.compile(rb"\W*?(?:<[?!][^>]*>\s*)*<testsuite")
_NEVER_INPUT = (".git", "__MACOSX")
_PACKAGES = {"site-packages", "node_modules"}


@dataclass
class Found:
    """The inputs under some paths, by the names to show for them."""

    scratch: Path
    run_folders: dict[str, Path] = field(default_factory=dict)
    reports: dict[str, Path] = field(default_factory=dict)
    logs: dict[str, Path] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    installed: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    _seen: set[Path] = field(default_factory=set)
    _expanded: int = 0

    def add(self, path: Path, name: str, depth: int = 0, archives: int = 0) -> None:
        """``depth`` is 0 for a path that the user named: that is read whatever its ending."""
        name = clean_id(name)
        try:
            if (real := path.resolve(strict=True)) not in self._seen:
                self._seen.add(real)
                if path.is_dir():
                    self._add_folder(path, name, depth, archives)
                else:
                    self._add_file(path, name, depth, archives)
        except (InputError, OSError, RuntimeError) as error:
            self.unreadable[name] = str(error).replace(str(path), name)

    def _add_folder(self, folder: Path, name: str, depth: int, archives: int) -> None:
        if (folder / RUN_FILE).is_file():
            self.run_folders[name] = folder
            for inner in _further_parts(folder):
                self.add(inner, f"{name}/{inner.name}", depth + 1, archives)
            return
        if depth > MAX_FOLDER_NESTING:
            raise InputError(f"{name}: nested deeper than the limit of {MAX_FOLDER_NESTING} folders")
        for child in sorted(folder.iterdir()):
            if _is_clutter(child):
                self._add_reports_in_clutter(child, f"{name}/{child.name}", depth + 1, archives)
            else:
                self.add(child, f"{name}/{child.name}", depth + 1, archives)

    def _add_reports_in_clutter(self, clutter: Path, name: str, depth: int, archives: int) -> None:
        """Tools write their reports into their own folders, as nextest and tox do."""
        for path in junit_files(clutter):
            inner = path.relative_to(clutter).parts
            if _PACKAGES.isdisjoint((clutter.name, *inner)):
                self.add(path, "/".join((name, *inner)), depth, archives)
            else:
                self.installed.append("/".join((name, *inner)))

    def _add_file(self, path: Path, name: str, depth: int, archives: int) -> None:
        plain_name = path.name.lower().removesuffix(".gz")
        if not path.is_file():
            raise InputError(f"{name}: not a regular file; save it to a file first")
        if path.name == RUN_FILE:
            self.add(path.parent, str(Path(name).parent), depth, archives)
        elif plain_name.endswith(".zip"):
            self._add_archive(path, name, depth, archives)
        elif depth and _OTHER_XML.match(_start_of(path)):
            self.ignored.append(name)
        elif plain_name.endswith(".xml") or _REPORT_START.match(_start_of(path)):
            self.reports[name] = path
        elif depth == 0 or _LOG_NAME.fullmatch(plain_name):
            self.logs[name] = path
        else:
            self.ignored.append(name)

    def _add_archive(self, path: Path, name: str, depth: int, archives: int) -> None:
        from qtest.triage.readers.archive import MAX_EXPANDED_BYTES, unpack

        if archives >= MAX_ARCHIVE_NESTING:
            raise InputError(f"{name}: nested deeper than the limit of {MAX_ARCHIVE_NESTING} archives")
        target = Path(tempfile.mkdtemp(dir=self.scratch))
        self._expanded += unpack(path, target, MAX_EXPANDED_BYTES - self._expanded)
        self.add(target, name, depth + 1, archives + 1)


def _start_of(path: Path) -> bytes:
    """Nothing of a damaged gzip file, which its name then has to speak for."""
    with suppress(InputError):
        return start_of(path, 1024)
    return b""


def _further_parts(run_folder: Path) -> list[Path]:
    """The folders in it that hold more of the same run, as after ``--out runs`` and ``--out runs/2``."""
    inner = [path.parent for path in sorted(run_folder.glob(f"*/{RUN_FILE}"))]
    return [folder for folder in inner if _run_in(folder) == _run_in(run_folder)]


def _run_in(folder: Path) -> tuple[str, str] | None:
    """Its id and commit, or ``None`` if that cannot be told."""
    with suppress(InputError, OSError):
        run_file = read_run_file(folder)
        return str(run_file.id), run_file.commit
    return None


def _is_clutter(path: Path) -> bool:
    """What git, macOS, package managers and caches leave in a folder. Only test reports count there."""
    if not path.is_dir():
        return path.name.startswith(".")
    return path.name in (*_NEVER_INPUT, *_PACKAGES) or any(
        (path / mark).exists() for mark in ("pyvenv.cfg", "CACHEDIR.TAG")
    )


def junit_files(place: Path) -> Iterator[Path]:
    """The file, or the files under the folder, that begin as a JUnit report does."""
    if place.name in _NEVER_INPUT:
        return
    walk = os.walk(place) if place.is_dir() else [(str(place.parent), [], [place.name])]
    for folder, subfolders, names in walk:
        subfolders[:] = sorted(name for name in subfolders if name not in _NEVER_INPUT)
        for path in (Path(folder, name) for name in sorted(names) if name.lower().endswith(REPORT_ENDINGS)):
            if path.is_file() and _JUNIT.match(_start_of(path)):
                yield path


@contextmanager
def find_inputs(paths: Iterable[Path]) -> Iterator[Found]:
    """What is unpacked from archives lives as long as the context."""
    with tempfile.TemporaryDirectory(prefix="qtest-") as scratch:
        found = Found(Path(scratch))
        for path in paths:
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
            found.add(path, str(path))
        yield found
