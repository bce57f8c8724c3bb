"""Journals what a test does, before it does it, so that a death can be pinned on it."""

import os
from collections.abc import Generator, Mapping
from os import getpid
from time import perf_counter
from typing import Any, NoReturn

import pytest

from qtest.plugin.labels import Labels
from qtest.plugin.naming import ALIAS, name_of, stored_id
from qtest.plugin.pytest_internals import FixtureDef, replace_fixture_function, subtest_context
from qtest.plugin.tries import OpenTry
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.model.results import Error

_OUTCOMES = ("passed", "failed", "skipped")
"""With any other, a plugin such as pytest-rerunfailures or pytest-retry says that it will try again."""


class FatalFixture(Exception):
    """Stands in for a shared fixture that has crashed or hung in earlier sessions."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.message)
        self.error = error


class TestJournal:
    def __init__(self, emit: Emit, process: str, fatal_fixtures: Mapping[str, Error]) -> None:
        self._emit = emit
        self._process = process
        self._fatal_fixtures = fatal_fixtures
        self._pid = getpid()
        self._labels = Labels(emit)
        self._try: OpenTry | None = None
        self._alias = ""
        self._fatal: Error | None = None
        self._unlogged: pytest.TestReport | None = None
        """A failure that a plugin has kept from pytest's reports, in order to try again."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._alias = item.stash.get(ALIAS, "")
        self._open(name_of(item), self._labels.watch(item))
        result = yield
        self._close()
        return result

    def _open(self, test: str, labels: dict[str, str]) -> None:
        self._try, self._fatal, self._unlogged = OpenTry(test, self._alias), None, None
        self._emit(events.Started(self._process, test, labels))

    def _close(self) -> None:
        if self._try and (tried := self._try.close(self._process)):
            self._emit(tried)
        self._try = None

    def _next_try(self, ended: OpenTry) -> None:
        self._close()
        self._open(ended.test, {})

    def pytest_exception_interact(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if self._try and not self._try.errors and isinstance(report, pytest.TestReport):
            self._unlogged = report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        if self._try and self._unlogged:
            self._try.add(self._unlogged)
            self._next_try(self._try)
        try:
            return (yield)
        except FatalFixture as fatal:
            self._fatal = fatal.error
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._emit(events.Entered(self._process, "call"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._emit(events.Entered(self._process, "teardown", tuple(self._try.errors) if self._try else ()))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        name = stored_id(f"{request.node.nodeid}::{fixturedef.argname}[{request.param_index}]")
        if name in self._fatal_fixtures:
            return (yield from _failing(fixturedef, self._fatal_fixtures[name]))
        self._emit(events.Preparing(self._process, name))
        start = perf_counter()
        try:
            return (yield)
        finally:
            self._emit(events.Prepared(self._process, name))
            # A shared fixture's time would otherwise count against whichever test happens to come first.
            if self._try and fixturedef.scope == "session":
                self._try.session_setup += perf_counter() - start
            elif self._try:
                self._try.shared_setup += perf_counter() - start

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if getpid() != self._pid and not subtest_context(report):
            # The child of a fork has come back into pytest, and would run all later tests a second time.
            os._exit(int(report.failed))
        if not self._try:
            return
        self._try.add(report, self._fatal)
        if report.when == "teardown" and report.user_properties:
            self._labels.update(report.user_properties)
        if report.outcome not in _OUTCOMES:
            self._next_try(self._try)


def _failing(fixture: FixtureDef[Any], error: Error) -> Generator[None, object, object]:
    """The failure comes from the fixture's function, so that pytest caches it for the rest of the scope."""

    def fail(*_args: object, **_kwargs: object) -> NoReturn:
        raise FatalFixture(error)

    function = fixture.func
    replace_fixture_function(fixture, fail)
    try:
        return (yield)
    finally:
        replace_fixture_function(fixture, function)
