"""Finds the classes that ran on the base and run nothing now."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from triage.assess.census import missing
from triage.history.timeline import Roster
from triage.ids import split
from triage.records import Job, Outcome, Results
from triage.report import Failure
from triage.wording import short


def ran(results: Results) -> set[str]:
    """The tests that were executed, whatever came of it."""
    executed = (
        test for test, tries in results.tries.items() if any(t.outcome is not Outcome.SKIPPED for t in tries)
    )
    return {*results.passed, *executed}


class ChangedFiles:
    """Tells whether a class is defined in one of the changed files, whichever way its id spells it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._modules = [_module(path) for path in paths]
        self._endings = {module[start:] for module in self._modules for start in range(len(module))}

    def define(self, owner: str, source: str = "") -> bool:
        if source and any(_module(source)[-len(module) :] == module for module in self._modules):
            return True
        file = source or owner.partition("::")[0]
        # An id is relative to some folder of the repository, and may go on with classes inside its file.
        dotted = tuple(re.split(r"[./\\$]", owner.partition("::")[0]))
        candidates = {_module(file)} if "/" in file or file.endswith(".py") else set()
        while dotted:
            candidates.add(dotted)
            dotted = dotted[:-1] if dotted[-1][:1].isupper() else ()
        return not candidates.isdisjoint(self._endings)


def _module(path: str) -> tuple[str, ...]:
    file = PurePosixPath(path.replace("\\", "/"))
    return (*file.parent.parts, *file.stem.split("."))


def vanished(
    job: Job, base: Roster, commit: str, running: Collection[str], changed: ChangedFiles
) -> Iterator[Failure]:
    """The tests of each class that ran on the base and runs nothing now, though its file is unchanged."""
    gone = sorted(base.ran.difference(running))
    if not gone:
        return
    owners = {split(test)[0] for test in gone} - {split(test)[0] for test in running}
    lost = {owner for owner in owners if not changed.define(owner, base.sources.get(owner, ""))}
    for test in gone:
        # A test outside any class is its own: a CTest target, or a module that could not be collected.
        if (owner := split(test)[0]) in lost and (owner or not changed.define(test)):
            reason = f"it ran on {short(commit)}, and its file is not among the changed files"
            yield missing(job, test, f"{owner or 'The suite'} runs no test now", reason)
