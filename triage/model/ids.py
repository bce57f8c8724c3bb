"""The parts of a test id, and the command that runs one test."""

import re
import shlex
from collections.abc import Sequence

from qtest.triage.masking import MASK

_CASE_SUFFIX = re.compile(r"\[.*| [(\[].*", re.DOTALL)
_PLACEHOLDER = re.compile(r"\{(test|class|name)\}")


def split(test: str) -> tuple[str, str]:
    """The class (or, for a plain function, the file) and the name. Parameters may hold ``::`` too."""
    owner = test.partition("[")[0].rpartition("::")[0]
    return (owner, test[len(owner) + 2 :]) if owner else ("", test)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def bare_name(test: str) -> str:
    """The name without parameters or subtest label: the part on which logs and reports agree."""
    return _CASE_SUFFIX.sub("", split(test)[1])


def is_module(test: str) -> bool:
    """pytest reports a module that it skipped or could not collect as if it were a test."""
    return test.endswith(".py") and "::" not in test


def reproduce(test: str, command: Sequence[str] = (), after: Sequence[str] = ()) -> str:
    """A quoted command that runs the test ``after`` some others, or nothing if its runner is unknown."""
    if not command and file_of(test).endswith(".py"):
        command = ("pytest", "{test}")
    words = []
    for word in command:
        if "{test}" in word:
            words += [_fill(word, each) for each in (*after, test)]
        else:
            words.append(_fill(word, test) if "{" in word else word)
    line = shlex.join(words)
    return f"{line}  # {MASK} stands for a secret" if MASK in line else line


def _selectable(test: str) -> str:
    """The id, or the nearest that holds it if the runner would not know it."""
    owner, name = split(test)
    if MASK in test and ".py::" in test:
        return _selectable(owner) if MASK in test.partition("[")[0] else test.partition("[")[0]
    # unittest's reports name a subtest, which cannot be selected.
    return f"{owner}::{bare_name(test)}" if ".py::" in test and "[" not in name else test


def _fill(word: str, test: str) -> str:
    owner, name = split(test)
    test = _selectable(test)
    # An id is data: it must not turn into an option.
    parts = {"test": f"./{test}" if test.startswith(("-", "@")) else test, "class": owner, "name": name}
    return _PLACEHOLDER.sub(lambda found: parts[found[1]], word)
