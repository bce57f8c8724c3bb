"""Journals what a pytest process does, before it does it, so that a death can be pinned on it."""

import os
import traceback
from collections.abc import Generator
from os import getpid
from time import perf_counter
from typing import Any

import pytest

from qtest.plugin import naming, sharding
from qtest.plugin.naming import name_of, writable
from qtest.plugin.tries import MAX_MESSAGE, OpenTry, clip, error_of, output_of, skip_reason
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.model.results import Error, Outcome, Try

INNERMOST_FRAMES = 6


def stopped(process: str, exception: BaseException, where: str = "") -> events.Stopped:
    message = clip(f"{type(exception).__name__}: {exception}", MAX_MESSAGE)
    detail = clip("".join(traceback.format_exception(exception, limit=-INNERMOST_FRAMES)))
    return events.Stopped(process, Error(message, detail, where))


class Ending:
    """Says why a process stops. xdist's controller, which runs no test, has only this part."""

    def __init__(self, emit: Emit, process: str) -> None:
        self._emit = emit
        self._process = process

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # With Interrupted, pytest and xdist end a session in good order.
        if excinfo.typename != "Interrupted":
            self.pytest_internalerror(excinfo)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._emit(stopped(self._process, excinfo.value))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._emit(
            events.Finished(self._process, writable(str(session.shouldfail or session.shouldstop or "")))
        )
        return (yield)


class CollectionJournal:
    """``takes_census`` is set in the one process whose collection stands for the job's."""

    def __init__(self, emit: Emit, process: str, *, reports_errors: bool, takes_census: bool) -> None:
        self._emit = emit
        self._process = process
        self._reports_errors = reports_errors
        self._takes_census = takes_census
        self._node = ""
        self._complete = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._enter(writable(collector.nodeid.partition("::")[0]), isinstance(collector, pytest.Directory))

    def _enter(self, node: str, is_folder: bool = False) -> None:
        if node != self._node:
            self._node = node
            self._emit(events.Collecting(self._process, node, is_folder))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed or not self._reports_errors:
            return
        if report.failed:
            result = Try(
                Outcome.FAILED, errors=(error_of(report, "collection"),), output=output_of(report.sections)
            )
        else:
            result = Try(Outcome.SKIPPED, reason=skip_reason(report))
        self._emit(events.Uncollected(writable(report.nodeid) or self._node or ".", result))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        self._enter("")
        yield
        self._complete = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """pytest calls this after a collection that broke off, too."""
        if self._complete and self._takes_census:
            self._emit(_census(session))


def _census(session: pytest.Session) -> events.Collected:
    config = session.config
    tests = tuple(map(name_of, session.items))
    partition = config.stash.get(sharding.PARTITION, None)
    gaps = sharding.mismatches(partition) if partition else []
    if not (partition.saw_tests if partition else tests):
        gaps.append("no test was collected")
    digest = partition.digest(config.option.keyword, config.option.markexpr) if partition else ""
    return events.Collected(tests, digest, tuple(gaps), config.stash.get(naming.SORTED_SETS, False))


class TestJournal:
    def __init__(self, emit: Emit, process: str) -> None:
        self._emit = emit
        self._process = process
        self._pid = getpid()
        self._try: OpenTry | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._open(name_of(item))
        result = yield
        self._close()
        return result

    def _open(self, test: str) -> None:
        self._try = OpenTry(test)
        self._emit(events.Started(self._process, test))

    def _close(self) -> None:
        if self._try and (tried := self._try.close(self._process)):
            self._emit(tried)
        self._try = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._emit(events.Entered(self._process, "call"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._emit(events.Entered(self._process, "teardown", tuple(self._try.errors) if self._try else ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """A shared fixture's time would otherwise count against whichever test happens to come first."""
        start = perf_counter()
        try:
            return (yield)
        finally:
            if self._try and fixturedef.scope == "session":
                self._try.session_setup += perf_counter() - start
            elif self._try and fixturedef.scope != "function":
                self._try.shared_setup += perf_counter() - start

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if getpid() != self._pid and not isinstance(report, pytest.SubtestReport):
            # The child of a fork has come back into pytest, and would run all later tests a second time.
            os._exit(int(report.failed))
        if self._try:
            self._try.add(report)
            if str(report.outcome) == "rerun":  # pytest-rerunfailures is about to try again.
                test = self._try.test
                self._close()
                self._open(test)
