"""Finds what the run itself has changed among the project's files. It only looks."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch, translate
from itertools import islice
from pathlib import Path
from time import time

from qtest.runner.origin.folders import is_environment
from qtest.runner.run_folder import JOURNAL
from qtest.triage.text import clean

MAX_LISTED = 20_000
"""So many names are noted before the run. Of the rest, a file that is removed goes unseen."""
MAX_NAMED = 3
_TOOLS = """
    .git .hg .idea .vscode .DS_Store .*.sw? node_modules .mypy_cache .ruff_cache qtest-runs
    *.pyc pytest-of-* .hypothesis .testmondata* .benchmarks
    .coverage .coverage.* coverage.xml coverage.json coverage.lcov htmlcov
"""
_IS_OF_TOOL = re.compile("|".join(map(translate, _TOOLS.split()))).match
_IS_PYTESTS_OWN = re.compile(r"/\.pytest_cache/(v/cache|v/random\w*_seed|[^/]*\.\w+)$").search
"""The rest of its cache is the tests', through the ``cache`` fixture."""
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
        self._changed: set[str] = set()
        total = 0
        for folder, entries in self._walk():
            self._listed[folder] = {entry.name for entry in entries}
            if (total := total + len(entries)) > MAX_LISTED:
                break

    def include(self, root: Path, reports: Iterable[str]) -> None:
        """The tests' project may lie elsewhere, and what pytest itself writes is no test's doing."""
        self._reports.update(reports)
        if not root.is_relative_to(self._roots[0]):
            self._roots.append(root)

    def look(self) -> None:
        """Called between sessions, since one may undo what another has left."""
        for folder, entries in self._walk():
            before = self._listed.get(folder, set())
            gone = (os.path.join(folder, name) for name in before.difference(entry.name for entry in entries))
            self._changed.update(path for path in gone if not os.path.lexists(path))
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    with suppress(OSError):
                        if entry.stat(follow_symlinks=False).st_ctime >= self._began:
                            self._changed.add(entry.path)
                elif folder in self._listed and entry.name not in before and not self._is_for_tools(entry):
                    self._changed.add(entry.path)

    def some(self) -> list[str]:
        """A few of them, as paths from here."""
        paths = (path for path in sorted(self._changed) if not self._is_our_output(path))
        return [clean(os.path.relpath(path)) for path in islice(paths, MAX_NAMED)]

    def _is_for_tools(self, folder: os.DirEntry[str]) -> bool:
        holds_report = any(report.startswith(folder.path + os.sep) for report in self._reports)
        return holds_report or folder.name == "__pycache__" or ".pytest_cache" in folder.path

    def _walk(self) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        queue = deque(map(str, self._roots))
        while queue:
            folder = queue.popleft()
            with suppress(OSError), os.scandir(folder) as found:
                entries = [entry for entry in found if not self._is_ignored(entry)]
                yield folder, entries
                queue += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))

    def _is_ignored(self, entry: os.DirEntry[str]) -> bool:
        if _IS_OF_TOOL(entry.name) or _IS_PYTESTS_OWN(entry.path) or entry.path in self._reports:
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
