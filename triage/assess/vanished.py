"""Finds the classes that ran on the base and run nothing now."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from qtest.triage.assess.census import missing
from qtest.triage.history.timeline import Roster
from qtest.triage.model.ids import is_module, split
from qtest.triage.model.report import Failure
from qtest.triage.model.results import Outcome, Results
from qtest.triage.model.run import Job
from qtest.triage.wording import short

_OF_TESTS = re.compile("test|spec", re.IGNORECASE)
_NOT_CODE = frozenset({".json", ".yml", ".yaml", ".xml", ".txt", ".md", ".csv", ".snap", ".sln", ".csproj"})


def ran(results: Results) -> set[str]:
    """The tests that were executed, whatever came of it."""
    executed = (
        test for test, tries in results.tries.items() if any(t.outcome is not Outcome.SKIPPED for t in tries)
    )
    return {*results.passed, *executed}


class ChangedFiles:
    """Tells whether a class is defined in one of the changed files, whichever way its id spells it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._files = [file for file in map(_path, paths) if file.suffix not in ("", *_NOT_CODE)]

    def define(self, owner: str, source: str = "") -> bool:
        name = owner.partition("::")[0]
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


def vanished(
    job: Job, base: Roster, commit: str, running: Collection[str], changed: ChangedFiles
) -> Iterator[Failure]:
    """The tests of each class that ran on the base and runs nothing now, though its file is unchanged."""
    gone = sorted(test for test in base.ran.difference(running) if not is_module(test))
    if not gone:
        return
    owners = {split(test)[0] for test in gone} - {split(test)[0] for test in running}
    lost = {owner for owner in owners if not changed.define(owner, base.sources.get(owner, ""))}
    for test in gone:
        # A test outside any class is its own, as a CTest target is.
        if (owner := split(test)[0]) in lost and (owner or not changed.define(test)):
            reason = f"it ran on {short(commit)}, and its file is not among the changed files"
            yield missing(job, test, f"{owner or 'The suite'} runs no test now", reason)
