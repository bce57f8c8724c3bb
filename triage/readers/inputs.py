"""From the paths that a user names to runs: run folders, reports, logs, and folders or zips of those."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from qtest.triage.config import Config
from qtest.triage.errors import InputError
from qtest.triage.formats.run_file import RUN_FILE
from qtest.triage.model.run import Run
from qtest.triage.readers.folder import read_folder
from qtest.triage.readers.loose import read_loose, unreadable_job
from qtest.triage.readers.merging import merge
from qtest.triage.wording import listing

MAX_ARCHIVE_NESTING = 3
MAX_FOLDER_NESTING = 100

_LOG_NAME = re.compile(r"[^.]*|.*\.(?:log|txt|out|err)(?:\.\d+)?")
# Coverage and lint reports often lie beside the test reports. Any other XML may be a broken one of those.
_OTHER_XML = re.compile(rb"\W*?(?:<[?!][^>]*>\s*)*<(?:coverage|report|checkstyle|project|pmd)[\s/>]")
_REPORT_START = re.compile(rb"\W*<(?:\?xml|testsuite)")


@dataclass
class Found:
    """The inputs under some paths, by the names to show for them."""

    scratch: Path
    run_folders: dict[str, Path] = field(default_factory=dict)
    reports: dict[str, Path] = field(default_factory=dict)
    logs: dict[str, Path] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    _seen: set[Path] = field(default_factory=set)
    _expanded: int = 0

    def add(self, path: Path, name: str, depth: int = 0, archives: int = 0) -> None:
        """``depth`` is 0 for a path that the user named: that is read whatever its ending."""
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
            return
        if depth > MAX_FOLDER_NESTING:
            raise InputError(f"{name}: nested deeper than the limit of {MAX_FOLDER_NESTING} folders")
        for child in sorted(folder.iterdir()):
            if not _is_clutter(child):
                self.add(child, f"{name}/{child.name}", depth + 1, archives)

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
    with path.open("rb") as file:
        return file.read(1024)


def _is_clutter(path: Path) -> bool:
    """What git, macOS, virtual environments and caches leave in a folder."""
    if not path.is_dir():
        return path.name.startswith(".")
    return path.name in (".git", "__MACOSX") or any(
        (path / mark).exists() for mark in ("pyvenv.cfg", "CACHEDIR.TAG")
    )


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


@contextmanager
def read_inputs(paths: Sequence[Path], config: Config) -> Iterator[Run]:
    """All inputs as one run. An unreadable one becomes a job with a gap, unless nothing else is readable."""
    with find_inputs(paths) as found:
        runs = []
        for name, folder in found.run_folders.items():
            try:
                runs.append(read_folder(folder, config))
            except InputError as error:
                found.unreadable[name] = str(error).replace(str(folder), name)
        loose, errors = read_loose(found.reports, found.logs, config)
        if not runs and len(loose.jobs) == len(errors):
            nothing = f"{', '.join(map(str, paths))}: holds no run folder, JUnit report or log"
            raise InputError("\n".join([*found.unreadable.values(), *errors]) or nothing)
        broken = [unreadable_job(name, why) for name, why in found.unreadable.items()]
        notes = [f"Not read, as neither report nor log: {listing(found.ignored)}."] if found.ignored else []
        yield merge([*runs, replace(loose, jobs=(*loose.jobs, *broken), notes=(*loose.notes, *notes))])
