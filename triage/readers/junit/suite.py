"""Gathers the cases of one suite element into results."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress, count
from operator import add, eq
from sys import intern

from msgspec.structs import replace

from qtest.triage.model.ids import split
from qtest.triage.model.results import Outcome, Results, Try
from qtest.triage.readers.junit.cases import (
    FAILURE_TAGS,
    TEXT_LIMIT,
    CaseElement,
    Child,
    error_of,
    skipped_try,
    tries_of,
)
from qtest.triage.readers.junit.plain_cases import Stretch
from qtest.triage.readers.junit.producers import (
    PYTEST,
    UNITTEST_FIXTURE,
    Producer,
    Repeats,
    is_python,
    node_id,
    recognise,
    resolve_repeats,
    shows_namesakes,
    without_timestamp,
)
from qtest.triage.text import any_secret, clean, clean_id

_LABELS = frozenset({"backend", "op", "known_defect"})


class Suite:
    """Only elements of one suite can be retries of each other, so each suite has results of its own.

    Its cases are kept by position until it ends, because only then is it known which names repeat.
    Until then, all of them stand in ``results.passed``.
    """

    def __init__(self, attributes: dict[str, str], outer: Producer) -> None:
        self.attributes = attributes
        self.producer = recognise(attributes, outer)
        self.results = Results(rerun_command=self.producer.command)
        self.children: list[Child] = []
        self._prefixes: dict[str, str] = {}
        self._tests: list[str] = []
        self._files: list[str] = []
        self._durations: list[float] = []
        self._tries: dict[int, list[Try]] = {}
        """Of the cases that did not simply pass."""
        self._labels: dict[int, dict[str, str]] = defaultdict(dict)

    def add(self, case: CaseElement) -> None:
        tries, attributes, position = tries_of(case), case.attributes, len(self._tests)
        if not attributes.get("name"):
            self.results.gaps.append("a test case has no name, as when a run is interrupted")
            self.results.errors += [error for attempt in tries for error in attempt.errors]
            return
        file = attributes.get("file", "")
        test = clean_id(self._id(attributes.get("classname", ""), attributes["name"], file))
        self._append([test], [file], [tries[0].duration])
        if tries[0].outcome is not Outcome.PASSED:
            self._tries[position] = tries
        for child in case.children:
            if child.tag == "property" and (name := child.attributes.get("name", "")) in _LABELS:
                self._labels[position][name] = clean(child.attributes.get("value", ""))

    def add_plain(self, stretch: Stretch) -> None:
        first, skips = len(self._tests), stretch.skips
        self._append(self._ids(stretch), stretch.files, stretch.durations)
        for index, skip in zip(compress(count(), skips), filter(None, skips), strict=True):
            self._tries[first + index] = [skipped_try(skip, stretch.durations[index])]

    def _append(self, tests: Sequence[str], files: Sequence[str], durations: Sequence[float]) -> None:
        self._tests += tests
        self._files += map(intern, files) if any(files) else files
        self._durations += durations
        self.results.passed.update(zip(tests, durations, strict=True))

    def _ids(self, stretch: Stretch) -> list[str]:
        """Without a call for each case, where its id is its class's prefix and its name."""
        prefixes = self._prefixes_of(stretch)
        if prefixes and not any_secret([*set(prefixes.values()), *stretch.names]):
            return list(map(add, map(prefixes.__getitem__, stretch.classnames), stretch.names))
        tests = list(map(self._id, stretch.classnames, stretch.names, stretch.files))
        return list(map(clean_id, tests)) if any_secret(tests) else tests

    def _prefixes_of(self, stretch: Stretch) -> dict[str, str]:
        """By class, or none unless all ids have one form."""
        classnames, names, files = stretch.classnames, stretch.names, stretch.files
        if classnames == names:
            return dict.fromkeys(classnames, self._prefix_without_class(files[0]))
        prefixes = dict.fromkeys(classnames, "")
        if "" in prefixes or any(map(eq, classnames, names)):
            return {}
        position = 0
        for classname in prefixes:
            position = classnames.index(classname, position)
            prefixes[classname] = self._prefix(classname, files[position])
        return prefixes

    def _id(self, classname: str, name: str, file: str) -> str:
        if classname == name:
            return self._prefix_without_class(file) + name
        if not classname and (fixture := UNITTEST_FIXTURE.fullmatch(name)):
            return f"{node_id(fixture['owner'], '')}::{fixture['name']}"
        if not classname and self.producer is PYTEST:
            return node_id(name, file)  # A module that was skipped or could not be collected.
        return self._prefix(classname, file) + name

    def _prefix_without_class(self, file: str) -> str:
        """For a case that is named like its class. Jest names all so, and the name need not be unique."""
        return self._prefix("", file) if self.producer.repeats is Repeats.NAMESAKES else ""

    def _prefix(self, classname: str, file: str) -> str:
        """The start of the ids of that class's tests."""
        if classname not in self._prefixes:
            owner = classname or without_timestamp(self.attributes.get("name", ""))
            if self.producer is PYTEST or is_python(classname, file):
                owner = node_id(owner, file)
            elif file := file or self.attributes.get("file", ""):
                self.results.sources[clean_id(owner)] = clean(file)
            self._prefixes[classname] = f"{owner}::" if owner else ""
        return self._prefixes[classname]

    def finish(self) -> Results:
        results, tests = self.results, self._tests
        repeated = _repeated(tests) if len(results.passed) < len(tests) else {}
        results.tries = {tests[position]: tries for position, tries in self._tries.items()}
        if repeated:
            results.tries |= self._resolved(repeated)
        for test in results.tries:
            del results.passed[test]
        for position, labels in self._labels.items():
            results.labels.setdefault(tests[position], labels)
        results.errors += [error_of(child) for child in self.children if child.tag in FAILURE_TAGS]
        if len(results) == 1:
            self._lend_output()
        return results

    def _resolved(self, repeated: dict[str, list[int]]) -> dict[str, list[Try]]:
        """The tries of each test whose name stands at several positions."""
        elements = {test: list(map(self._tries_at, positions)) for test, positions in repeated.items()}
        ambiguous = {split(test)[0] for test, own in elements.items() if shows_namesakes(test, own)}
        uncounted = self.attributes.get("tests") not in (None, str(len(self._tests)))
        resolved = {}
        for test, positions in repeated.items():
            owner, meaning = split(test)[0], self.producer.repeats
            files = (self._files[position] for position in positions[1:])
            in_other_file = any(file and self.results.sources.get(owner, file) != file for file in files)
            if in_other_file or (meaning is Repeats.RETRIES and owner in ambiguous):
                meaning = Repeats.NAMESAKES
            resolved[test] = resolve_repeats(elements[test], meaning, uncounted)
        return resolved

    def _tries_at(self, position: int) -> list[Try]:
        return self._tries.get(position) or [Try(Outcome.PASSED, self._durations[position])]

    def _lend_output(self) -> None:
        """Bazel reports a target as a suite of one case, with the traceback in the suite's output."""
        output = "\n".join(child.text for child in self.children if child.tag == "system-out").strip()
        for tries in self.results.tries.values():
            output = clean(output, TEXT_LIMIT)
            errors = tuple(replace(error, detail=error.detail or output) for error in tries[-1].errors)
            tries[-1] = replace(tries[-1], errors=errors)


def _repeated(tests: list[str]) -> dict[str, list[int]]:
    """The positions of each id that has several."""
    positions: dict[str, list[int]] = {test: [] for test, times in Counter(tests).items() if times > 1}
    for position in compress(count(), map(positions.__contains__, tests)):
        positions[tests[position]].append(position)
    return positions
