"""Finds what the run itself has changed among the project's files. It only looks."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch, translate
from pathlib import Path
from time import time

from qtest.runner.folders import is_environment
from qtest.runner.run_folder import JOURNAL
from qtest.triage.text import clean

MAX_LISTED = 20_000
"""So many names are noted before the run. Of the rest, a file that is removed goes unseen."""
CLOCK_MARGIN = 0.02
"""A file's time can lag behind the clock."""
_TOOLS = (
    *(".git", ".hg", ".idea", ".vscode", ".DS_Store", ".*.sw?", "node_modules", "qtest-runs"),
    *(
        "__pycache__",
        ".pytest_cache",
        ".hypothesis",
        ".testmondata*",
        ".benchmarks",
        ".mypy_cache",
        ".ruff_cache",
    ),
    *(".coverage", ".coverage.*", "coverage.xml", "coverage.json", "coverage.lcov", "htmlcov"),
)
_IS_OF_TOOL = re.compile("|".join(map(translate, _TOOLS))).match
_SEARCHED_BYTES = 2**20


class Leftovers:
    """Made before the first test runs. ``outputs`` are patterns of files that tests write and never read."""

    def __init__(self, root: Path, outputs: Sequence[str], our_line: str) -> None:
        self._roots = [root]
        self._patterns = [pattern.rstrip("/") for pattern in outputs]
        self._reports: set[str] = set()
        self._our_line = our_line.encode(errors="replace")
        self._began = time()
        self._listed: dict[str, set[str]] = {}
        self._changed: dict[str, float] = {}
        """Per path: the last time at which it is known to have changed."""
        total = 0
        for folder, entries in self._walk():
            self._listed[folder] = {entry.name for entry in entries}
            if (total := total + len(entries)) > MAX_LISTED:
                break

    def include(self, root: Path, reports: Iterable[str]) -> None:
        """pytest's root may lie elsewhere, and what pytest itself writes is no test's doing."""
        self._reports.update(reports)
        if not root.is_relative_to(self._roots[0]):
            self._roots.append(root)

    def look(self) -> None:
        """Called between sessions, since one may undo what another has left."""
        for folder, entries in self._walk():
            before = self._listed.get(folder)
            for entry in entries:
                is_new = before is not None and entry.name not in before
                if not entry.is_dir(follow_symlinks=False) or (is_new and self._is_plain(entry.path)):
                    self._note(entry.path, entry.path)
            for name in (before or set()).difference(entry.name for entry in entries):
                if not os.path.lexists(gone := os.path.join(folder, name)):
                    self._note(gone, folder)

    def since(self, moment: float) -> Iterator[str]:
        """Paths from here. What was left before ``moment`` was there for a try that began then, too."""
        for path, changed in sorted(self._changed.items()):
            if changed >= moment - CLOCK_MARGIN and not self._is_our_output(path):
                yield clean(os.path.relpath(path))

    def _note(self, path: str, dated_by: str) -> None:
        with suppress(OSError):
            if (changed := os.lstat(dated_by).st_ctime) >= self._began:
                self._changed[path] = changed

    def _is_plain(self, folder: str) -> bool:
        """Not one that was made for a report."""
        return not any(report.startswith(folder + os.sep) for report in self._reports)

    def _walk(self) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        queue = deque(map(str, self._roots))
        while queue:
            folder = queue.popleft()
            with suppress(OSError), os.scandir(folder) as found:
                entries = [entry for entry in found if not self._is_ignored(entry)]
                yield folder, entries
                queue += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))

    def _is_ignored(self, entry: os.DirEntry[str]) -> bool:
        if _IS_OF_TOOL(entry.name) or entry.path in self._reports:
            return True
        if any(fnmatch(entry.name, each) or fnmatch(os.path.relpath(entry), each) for each in self._patterns):
            return True
        return entry.is_dir(follow_symlinks=False) and (
            is_environment(Path(entry)) or os.path.exists(os.path.join(entry, JOURNAL))
        )

    def _is_our_output(self, path: str) -> bool:
        """Where a shell or ``tee`` has sent what qtest prints."""
        if not os.path.isfile(path):
            return False
        with suppress(OSError), open(path, "rb") as file:
            return self._our_line in file.read(_SEARCHED_BYTES)
        return False
