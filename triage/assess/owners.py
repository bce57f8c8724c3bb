"""Who owns a test: by the project's CODEOWNERS, and by the ``# Owner(s):`` header of PyTorch's test files."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from qtest.triage.git import git
from qtest.triage.text import clean

if TYPE_CHECKING:
    from codeowners import CodeOwners

CODEOWNERS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
"""In GitHub's order, then GitLab's. The first that exists counts."""

_MOST_BYTES = 3_000_000
_HEADER = re.compile(r"^#[ \t]*Owner\(s\):(.*)", re.MULTILINE)
_QUOTED = re.compile(r"""["']([^"']+)["']""")
_COMMENT = re.compile(r"(?<!\S)#.*")
_NOBODY = "module: unknown"


class Owners:
    """``read`` gives a file by its path in the repository, or ``None``. Test ids start from ``folder``."""

    def __init__(self, read: Callable[[str], bytes | None], folder: str = "") -> None:
        self._read = read
        self._folder = folder
        self._known: dict[str, tuple[str, ...]] = {}

    def of(self, file: str) -> tuple[str, ...]:
        if file not in self._known:
            self._known[file] = tuple(dict.fromkeys(clean(owner, 100) for owner in self._find(file)))
        return self._known[file]

    def _find(self, file: str) -> list[str]:
        path = PurePosixPath(file)
        if path.is_absolute() or ".." in path.parts:
            return []
        # pytest's root is this folder or, where the configuration lies higher, one above it.
        places = [
            str(folder / path)
            for folder in (PurePosixPath(self._folder), *PurePosixPath(self._folder).parents)
        ]
        for place in places:
            if (source := self._text(place)) is not None:
                return [*self._listed(place), *_named_in_header(source)]
        # Other producers name a class where pytest names a file, and no rule is about a class.
        return self._listed(places[0]) if path.suffix == ".py" or len(path.parts) > 1 else []

    def _listed(self, path: str) -> list[str]:
        for rule in self._rules:
            owners, line, *_ = rule.matching_line(path)
            if line:
                return [name for _, name in owners]
        return []

    @cached_property
    def _rules(self) -> list["CodeOwners"]:
        """The last comes first. Each line stands alone, so that a faulty one is skipped, as on GitHub."""
        text = next((text for text in map(self._text, CODEOWNERS) if text is not None), "")
        if not text:
            return []
        from codeowners import CodeOwners

        rules = []
        for line in reversed(text.splitlines()):
            with suppress(ValueError, re.error):
                rules.append(CodeOwners(_COMMENT.sub("", line)))
        return rules

    def _text(self, path: str) -> str | None:
        if (content := self._read(path)) is None:
            return None
        import webencodings

        text: str = webencodings.decode(content, "utf-8")[0]
        return text


def _named_in_header(source: str) -> list[str]:
    header = _HEADER.search(source)
    return [name for name in _QUOTED.findall(header[1]) if name != _NOBODY] if header else []


def owners_here() -> Owners:
    """Those of the checkout that the working directory is in."""
    top, _, folder = git("rev-parse", "--show-toplevel", "--show-prefix").partition("\n")

    def read(path: str) -> bytes | None:
        file = Path(top, path)
        with suppress(OSError, ValueError):
            if file.is_file():
                with file.open("rb") as content:
                    return content.read(_MOST_BYTES)
        return None

    return Owners(read, folder)
