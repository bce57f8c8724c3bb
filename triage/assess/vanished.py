"""Finds the tests that ran on the base and do not run now, though the change did not mean that."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from qtest.triage.assess.census import missing
from qtest.triage.assess.changed_files import ChangedFiles, LikelyRenames
from qtest.triage.history.timeline import Roster
from qtest.triage.model.ids import file_of, is_module, split
from qtest.triage.model.report import Failure
from qtest.triage.model.run import Job, Run
from qtest.triage.wording import short


class FileChanges:
    """What a change did to the files that define the base's tests. ``running`` are the tests that run now."""

    def __init__(self, run: Run, base: Roster, running: Collection[str], added: Collection[str]) -> None:
        self._run, self._base = run, base
        self._changed = ChangedFiles(run.changed_files)
        self._renamed = ChangedFiles(run.renamed_files)
        self._running, self._added = running, added

    def touches(self, test: str) -> bool:
        return bool(self._defining(self._changed, test))

    def _defining(self, files: ChangedFiles, test: str) -> list[str]:
        owner = _owner(test)
        return files.defining(owner, self._base.sources.get(owner, ""))

    def moved(self, gone: Iterable[str]) -> set[str]:
        """Those that run under the same class and name in a file that is new to them."""
        files = {file for file in set(map(file_of, self._added)) if self._may_be_new(file)}
        arrived = {_within_file(test) for test in self._added if file_of(test) in files}
        return {test for test in gone if ".py::" in test and _within_file(test) in arrived}

    def _may_be_new(self, file: str) -> bool:
        return file.endswith(".py") and (bool(self._changed.defining(file)) or not self._run.changed_files)

    def uncollected_name(self, test: str) -> str:
        """The new name of the test's file, if it was renamed and runs no test under that name."""
        return next((name for name in self._new_names(test) if name not in self._files_of_added), "")

    def _new_names(self, test: str) -> list[str]:
        if renames := self._run.renamed_files:
            return [renames[old] for old in self._defining(self._renamed, test)]
        guesses = self._likely_renames.new_names(file_of(test)) if ".py::" in test else []
        if not guesses or file_of(test) in self._running_files:
            return []
        return [name for name in guesses if name not in self._files_of_base]

    @cached_property
    def _likely_renames(self) -> LikelyRenames:
        return LikelyRenames(self._run.changed_files)

    @cached_property
    def _running_files(self) -> set[str]:
        return set(map(file_of, self._running))

    @cached_property
    def _files_of_added(self) -> set[str]:
        """The changed files in which tests run that the base lacks."""
        files = ChangedFiles([*self._run.changed_files, *self._run.renamed_files.values()])
        return {path for owner in set(map(_owner, self._added)) for path in files.defining(owner)}

    @cached_property
    def _files_of_base(self) -> set[str]:
        """The changed files that had tests already."""
        files = set(map(file_of, self._base.ran | self._base.skipped))
        return {path for file in files for path in self._changed.defining(file)}


def _owner(test: str) -> str:
    """A test outside any class is its own, as a CTest target is."""
    return split(test)[0] or test


def _within_file(test: str) -> str:
    return test.removeprefix(file_of(test))


def vanished(
    job: Job, commit: str, gone: Collection[str], running: Iterable[str], change: FileChanges
) -> Iterator[Failure]:
    """Of the tests that are ``gone``, those whose class runs nothing now and was not removed or edited."""
    by_owner: dict[str, list[str]] = defaultdict(list)
    for test in sorted(gone):
        if not is_module(test):
            by_owner[_owner(test)].append(test)
    alive = set(map(_owner, running)) if by_owner else set()
    moved = change.moved(gone)
    for owner, tests in by_owner.items():
        if owner in alive or moved.issuperset(tests):
            continue
        if new_name := change.uncollected_name(tests[0]):
            why = f"its file was renamed to {new_name}, which runs no test"
        elif not change.touches(tests[0]):
            why = "its file is not among the changed files"
        else:
            continue
        for test in tests:
            yield missing(job, test, f"{owner} runs no test now", f"it ran on {short(commit)}, and {why}")


def after_failure(
    job: Job, commit: str, absent: Iterable[str], failed: Iterable[str], change: FileChanges
) -> Iterator[Failure]:
    """Tests that are absent from an unchanged file in which another failed, as after ``pytest -x``."""
    files = set(map(file_of, failed))
    for test in sorted(absent):
        if file_of(test) in files and not change.touches(test):
            reason = (
                f"it ran on {short(commit)}, and a failure in its unchanged file may have stopped the runner"
            )
            yield missing(job, test, "Never reported a result", reason)
