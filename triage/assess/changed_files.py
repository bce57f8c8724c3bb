"""Tells what a change did to the file that defines a class, whichever way the class's id spells it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from qtest.triage.model.ids import file_of

_OF_TESTS = re.compile("test|spec", re.IGNORECASE)
_NOT_CODE = frozenset({".json", ".yml", ".yaml", ".xml", ".txt", ".md", ".csv", ".snap", ".sln", ".csproj"})


class ChangedFiles:
    def __init__(self, paths: Iterable[str]) -> None:
        self._files = [file for file in map(_path, paths) if file.suffix not in ("", *_NOT_CODE)]

    def define(self, owner: str, source: str = "") -> bool:
        name = file_of(owner)
        if source or name.endswith(".py"):
            named = _path(source or name)
            depth = 0 if source else len(named.parts)  # An id starts at the repository's root, or below it.
            return any(
                len(file.parts) >= depth and _same_end(named.parts, file.parts) for file in self._files
            )
        return any(
            _may_define(file, name) or _may_define(file, owner.rpartition("::")[2]) for file in self._files
        )


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))


def _same_end(one: Sequence[str], other: Sequence[str]) -> bool:
    """Ids, reports and git each give paths from a folder of their own."""
    return all(a == b for a, b in zip(reversed(one), reversed(other), strict=False))


def _may_define(file: PurePosixPath, name: str) -> bool:
    """By convention, a file is named after its class or module, and a Go folder after its package."""
    if file.name.endswith("_test.go"):
        return _same_end(file.parent.parts, _path(name).parts)
    *outer, last = re.split(r"[./\\]", re.split(r"[$+]", name)[0])
    is_namesake = _letters(file.stem) in {_letters(last) + ending for ending in ("", "test", "tests")}
    in_module = file.suffix == ".py" and file.stem in outer[-1:]
    return (
        (is_namesake and bool(_OF_TESTS.search(str(file))))
        or in_module
        or _same_end(file.parts, _path(name).parts)
    )


def _letters(name: str) -> str:
    return name.lower().replace("_", "")


def likely_new_names(old: str, paths: Iterable[str]) -> list[str]:
    """Where git's word is lacking: the files whose names differ from it only in how they say "test"."""
    name = _path(old).name
    files = ((path, _path(path)) for path in paths)
    return [
        path
        for path, file in files
        if file.name != name and _OF_TESTS.search(file.name) and _subject(file.name) == _subject(name)
    ]


def _subject(name: str) -> str:
    return re.sub(r"(?:test|spec)s?|[^a-z\d]", "", name.lower().partition(".")[0])
