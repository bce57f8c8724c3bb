"""Tells what a change did to the file that defines a class, whichever way the class's id spells it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from qtest.triage.model.ids import file_of

_OF_TESTS = re.compile("test|spec", re.IGNORECASE)
_ENDINGS = ("", "test", "tests")
_NOT_CODE = frozenset({".json", ".yml", ".yaml", ".xml", ".txt", ".md", ".csv", ".snap", ".sln", ".csproj"})


class ChangedFiles:
    """Indexed by the words that an id may have in common with a file's path, since there may be thousands."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_word: dict[str, dict[str, PurePosixPath]] = defaultdict(dict)
        for path in paths:
            file = _path(path)
            if file.suffix not in ("", *_NOT_CODE):
                for word in (file.name, file.parent.name if _is_go_test(file) else file.stem):
                    self._by_word[_letters(word)][path] = file

    def defining(self, owner: str, source: str = "") -> list[str]:
        """Those of the files that may define this class, module or package."""
        name = file_of(owner)
        if source or name.endswith(".py"):
            named = _path(source or name)
            depth = 0 if source else len(named.parts)  # An id starts at the repository's root, or below it.
            return [
                path
                for path, file in self._with_any([named.name])
                if len(file.parts) >= depth and _same_end(named.parts, file.parts)
            ]
        return [
            path
            for each in (name, owner.rpartition("::")[2])
            for path, file in self._with_any(_words_for(each))
            if _may_define(file, each)
        ]

    def _with_any(self, words: Iterable[str]) -> Iterator[tuple[str, PurePosixPath]]:
        for word in words:
            yield from self._by_word.get(_letters(word), {}).items()


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))


def _same_end(one: Sequence[str], other: Sequence[str]) -> bool:
    """Ids, reports and git each give paths from a folder of their own."""
    return all(a == b for a, b in zip(reversed(one), reversed(other), strict=False))


def _is_go_test(file: PurePosixPath) -> bool:
    return file.name.endswith("_test.go")


def _dotted(name: str) -> list[str]:
    """The packages and modules of a class, and then the outermost class."""
    return re.split(r"[./\\]", re.split(r"[$+]", name)[0])


def _words_for(name: str) -> list[str]:
    """Each file that ``_may_define`` it has one of these. The empty one is for Go's top package."""
    *outer, last = _dotted(name)
    return [_path(name).name, "", *outer[-1:], *(last + ending for ending in _ENDINGS)]


def _may_define(file: PurePosixPath, name: str) -> bool:
    """By convention, a file is named after its class or module, and a Go folder after its package."""
    if _is_go_test(file):
        return _same_end(file.parent.parts, _path(name).parts)
    *outer, last = _dotted(name)
    is_namesake = _letters(file.stem) in {_letters(last) + ending for ending in _ENDINGS}
    in_module = file.suffix == ".py" and file.stem in outer[-1:]
    return (
        (is_namesake and bool(_OF_TESTS.search(str(file))))
        or in_module
        or _same_end(file.parts, _path(name).parts)
    )


def _letters(name: str) -> str:
    return name.lower().replace("_", "")


class LikelyRenames:
    """Where git's word is lacking: files whose names differ only in how they say "test"."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_subject: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            if _OF_TESTS.search(name := _path(path).name):
                self._by_subject[_subject(name)].append(path)

    def new_names(self, old: str) -> list[str]:
        name = _path(old).name
        return [path for path in self._by_subject.get(_subject(name), ()) if _path(path).name != name]


def _subject(name: str) -> str:
    return re.sub(r"(?:test|spec)s?|[^a-z\d]", "", name.lower().partition(".")[0])
