"""Gathers the cases of one suite element into results."""

from collections import deque
from itertools import repeat
from operator import add

from msgspec.structs import replace

from qtest.triage.model.ids import split
from qtest.triage.model.results import Results, Try
from qtest.triage.readers.junit.cases import (
    FAILURE_TAGS,
    TEXT_LIMIT,
    CaseElement,
    Child,
    error_of,
    seconds,
    tries_of,
)
from qtest.triage.readers.junit.plain_passes import Stretch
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
from qtest.triage.text import clean, clean_id

_LABELS = frozenset({"backend", "op", "known_defect"})


class Suite:
    """Only elements of one suite can be retries of each other, so each suite has results of its own."""

    def __init__(self, attributes: dict[str, str], outer: Producer) -> None:
        self.attributes = attributes
        self.producer = recognise(attributes, outer)
        self.results = Results(rerun_command=self.producer.command)
        self.children: list[Child] = []
        self._prefixes: dict[str, str] = {}
        self._repeats: dict[str, list[list[Try]]] = {}
        self._namesakes: set[str] = set()

    def add(self, case: CaseElement) -> None:
        tries = tries_of(case)
        if not case.attributes.get("name"):
            self.results.gaps.append("a test case has no name, as when a run is interrupted")
            self.results.errors += [error for attempt in tries for error in attempt.errors]
            return
        test = clean_id(self._id(case.attributes))
        if test in self.results:
            self._repeats.setdefault(test, [self.results.tries_of(test)]).append(tries)
            file = case.attributes.get("file")
            if file and self.results.sources.get(split(test)[0], file) != file:
                self._namesakes.add(test)
            return
        for attempt in tries:
            self.results.add(test, attempt)
        for child in case.children:
            if child.tag == "property" and (name := child.attributes.get("name", "")) in _LABELS:
                self.results.labels.setdefault(test, {})[name] = clean(child.attributes.get("value", ""))

    def add_passes(self, stretch: Stretch) -> bool:
        """Add them all, or none if one has a namesake."""
        for classname in set(stretch.classname).difference(self._prefixes):
            self._prefix(classname, stretch.file[stretch.classname.index(classname)] if stretch.file else "")
        tests = list(map(add, map(self._prefixes.__getitem__, stretch.classname), stretch.name))
        passed, before = self.results.passed, len(self.results.passed)
        # Unlike update, setdefault leaves an earlier namesake as it was.
        deque(map(passed.setdefault, tests, map(seconds, stretch.time) if stretch.time else repeat(0.0)), 0)
        if len(passed) == before + len(tests) and self.results.tries.keys().isdisjoint(tests):
            return True
        while len(passed) > before:
            passed.popitem()
        return False

    def _id(self, attributes: dict[str, str]) -> str:
        name, classname, file = (
            attributes["name"],
            attributes.get("classname", ""),
            attributes.get("file", ""),
        )
        if classname == name and self.producer.repeats is not Repeats.NAMESAKES:
            return name
        if not classname and (fixture := UNITTEST_FIXTURE.fullmatch(name)):
            return f"{node_id(fixture['owner'], '')}::{fixture['name']}"
        if not classname and self.producer is PYTEST:
            return node_id(name, file)  # A module that was skipped or could not be collected.
        return self._prefix("" if classname == name else classname, file) + name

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
        results = self.results
        elements = len(results) + sum(len(repeats) - 1 for repeats in self._repeats.values())
        uncounted = self.attributes.get("tests", str(elements)) != str(elements)
        ambiguous = {
            split(test)[0] for test, repeats in self._repeats.items() if shows_namesakes(test, repeats)
        }
        for test, repeats in self._repeats.items():
            results.passed.pop(test, None)
            meaning = self.producer.repeats
            if test in self._namesakes or (meaning is Repeats.RETRIES and split(test)[0] in ambiguous):
                meaning = Repeats.NAMESAKES
            results.tries[test] = resolve_repeats(repeats, meaning, uncounted)
        results.errors += [error_of(child) for child in self.children if child.tag in FAILURE_TAGS]
        if len(results) == 1:
            self._lend_output()
        return results

    def _lend_output(self) -> None:
        """Bazel reports a target as a suite of one case, with the traceback in the suite's output."""
        output = "\n".join(child.text for child in self.children if child.tag == "system-out").strip()
        for tries in self.results.tries.values():
            output = clean(output, TEXT_LIMIT)
            errors = tuple(replace(error, detail=error.detail or output) for error in tries[-1].errors)
            tries[-1] = replace(tries[-1], errors=errors)
