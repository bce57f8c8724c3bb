"""Tries each mutation in a fork of one pytest session, on the tests that reach it."""

import functools
import gc
import os
import random
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain, zip_longest
from multiprocessing.sharedctypes import RawValue
from pathlib import Path
from types import FunctionType

import coverage
import pytest

from benchmarks.pass_faults.mutations import Mutation, module_name
from benchmarks.pass_faults.tables import TableMutation

MOST_TESTS = 200
"""Of those that reach a line. A fault that only the others would notice counts as missed."""

LOOP_SECONDS = 20
"""CPU time after which one test counts as hanging, which the runner would report."""


Fault = Mutation | TableMutation


@dataclass(frozen=True)
class Subject:
    """The Python under ``folders``, and the tests that pytest selects with ``arguments``.

    Tests whose id holds one of the ``readers`` look at signatures and tables. They need run no line
    of the subject, so they face every fault. Tests that run the subject in a child process record no
    lines either: ``in_children`` gives, by a part of a file's path, a pattern for the ids of those.
    """

    folders: Sequence[Path]
    arguments: Sequence[str]
    readers: Sequence[str] = ()
    in_children: Mapping[str, str] = field(default_factory=dict)


class Trial:
    """A pytest plugin that replaces the test loop. ``report`` is told whether each mutation was caught."""

    def __init__(
        self,
        subject: Subject,
        chosen: Sequence[Fault],
        data_file: Path,
        report: Callable[[Fault, bool], None],
    ):
        self.subject, self.chosen, self.report = subject, chosen, report
        data = coverage.CoverageData(str(data_file))
        data.read()
        self.tests_by_line = functools.lru_cache(8)(data.contexts_by_lineno)
        self.lines_run: Counter[str] = Counter()
        for file in data.measured_files():
            self.lines_run.update(chain.from_iterable(data.contexts_by_lineno(file).values()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Failed("the suites could not be collected")
        items, functions = {item.nodeid: item for item in session.items}, _live_functions(self.chosen)
        for fault in sorted(self.chosen, key=lambda fault: fault.path):
            tests = self._reaching(fault, items)[:MOST_TESTS] + self._unrecorded(fault, items)
            inject = functools.partial(fault.apply, functions.get(str(fault.path), []))
            self.report(fault, is_caught(inject, list(dict.fromkeys(tests))))
        return True

    def _reaching(self, fault: Fault, items: Mapping[str, pytest.Item]) -> list[pytest.Item]:
        """One case of each test function, then a second of each, and so on. Short tests come first."""
        reaching = (self.tests_by_line(str(path)).get(line, ()) for path, line in fault.places())
        names = sorted(set().union(*reaching) & set(items))
        random.Random(0).shuffle(names)
        seen: Counter[object] = Counter()

        def turn(test: pytest.Item) -> tuple[int, int]:
            seen[test.location[:2]] += 1
            return seen[test.location[:2]], self.lines_run[test.nodeid]

        return sorted((items[name] for name in names), key=turn)

    def _unrecorded(self, fault: Fault, items: Mapping[str, pytest.Item]) -> list[pytest.Item]:
        patterns = [ids for part, ids in self.subject.in_children.items() if part in fault.path.as_posix()]
        patterns += map(re.escape, self.subject.readers)
        return [item for name, item in items.items() if any(re.search(each, name) for each in patterns)]


def _live_functions(chosen: Sequence[Fault]) -> dict[str, list[FunctionType]]:
    """By file. What a fork would import lazily is imported first, so that it too is mutated."""
    import_module("torch._dynamo")
    for path in {mutation.path for mutation in chosen}:
        import_module(module_name(path))
    functions = defaultdict(list)
    gc.unfreeze()  # Frozen objects are not listed.
    for thing in gc.get_objects():
        if type(thing) is FunctionType:
            functions[thing.__code__.co_filename].append(thing)
    gc.freeze()
    return dict(functions)


def is_caught(inject: Callable[[], None], tests: list[pytest.Item]) -> bool:
    """A failure counts only if the same test passes without the fault."""
    while (failed := _first_failure(inject, tests)) is not None:
        if _first_failure(lambda: None, [tests[failed]]) is None:
            return True
        tests = tests[failed + 1 :]
    return False


def _first_failure(inject: Callable[[], None], tests: list[pytest.Item]) -> int | None:
    """The place of the first test that fails, crashes or hangs in a fork where ``inject`` has run."""
    place = RawValue("i", -1)
    if (pid := os.fork()) == 0:
        try:
            inject()
            place.value = 0
            for test, following in zip_longest(tests, tests[1:]):
                if not _passes(test, following):
                    break
                place.value += 1
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    if place.value < 0:
        raise RuntimeError(f"could not inject {inject}")
    return place.value if place.value < len(tests) else None


def _passes(test: pytest.Item, following: pytest.Item | None) -> bool:
    signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS)
    test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
    return not test.session.testsfailed
