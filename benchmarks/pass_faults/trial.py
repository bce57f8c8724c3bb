"""Tries each mutation in a fork of one pytest session, on the tests that reach it."""

import functools
import gc
import os
import random
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import FunctionType

import coverage
import pytest

from benchmarks.pass_faults.mutations import Mutation

MOST_TESTS = 400
"""Of those that reach a line. A fault that only the others would notice counts as missed."""

LOOP_SECONDS = 20
"""CPU time after which one test counts as hanging, which the runner would report."""

_NOTICED = 1
_NOT_APPLIED = 2


class Trial:
    """A pytest plugin that replaces the test loop. ``report`` is told whether each mutation was caught."""

    def __init__(self, chosen: Sequence[Mutation], data_file: Path, report: Callable[[Mutation, bool], None]):
        self.chosen, self.report = chosen, report
        data = coverage.CoverageData(str(data_file))
        data.read()
        self.tests_by_line = functools.cache(data.contexts_by_lineno)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Failed("the suites could not be collected")
        items, functions = {item.nodeid: item for item in session.items}, _live_functions(self.chosen)
        for mutation in self.chosen:
            by_line = self.tests_by_line(str(mutation.path))
            names = sorted({name for line in mutation.lines for name in by_line.get(line, ())} & set(items))
            tests = _varied([items[name] for name in names])[:MOST_TESTS]
            self.report(mutation, _is_caught(mutation, functions[str(mutation.path)], tests))
        return True


def _live_functions(chosen: Sequence[Mutation]) -> dict[str, list[FunctionType]]:
    """By file. What a fork would import lazily is imported first, so that it too is mutated."""
    import_module("torch._dynamo")
    for path in {mutation.path for mutation in chosen}:
        parts = path.with_suffix("").parts
        import_module(".".join(parts[parts.index("ao") - 1 :]).removesuffix(".__init__"))
    functions = defaultdict(list)
    gc.unfreeze()  # Frozen objects are not listed.
    for thing in gc.get_objects():
        if type(thing) is FunctionType:
            functions[thing.__code__.co_filename].append(thing)
    gc.freeze()
    return dict(functions)


def _varied(tests: list[pytest.Item]) -> list[pytest.Item]:
    """One case of each test function, then a second of each, and so on."""
    random.Random(0).shuffle(tests)
    seen: Counter[object] = Counter()

    def turn(test: pytest.Item) -> int:
        seen[test.location[:2]] += 1
        return seen[test.location[:2]]

    return sorted(tests, key=turn)


def _is_caught(mutation: Mutation, functions: list[FunctionType], tests: list[pytest.Item]) -> bool:
    if (pid := os.fork()) == 0:
        status = _NOT_APPLIED
        try:
            mutation.apply(functions)
            status = _NOTICED if any(map(_fails, tests)) else 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status == _NOT_APPLIED:
        raise RuntimeError(f"could not try {mutation}")
    return status != 0


def _fails(test: pytest.Item) -> bool:
    signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS)
    test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
    return test.session.testsfailed > 0
