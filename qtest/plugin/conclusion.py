"""Says why a process stops, and keeps the failure of a whole session apart from those of its tests."""

import traceback
from collections.abc import Generator
from enum import IntEnum

import pytest

from qtest.plugin.coverage import shortfall
from qtest.plugin.pytest_internals import amend_exit_status, too_many_warnings, worker_input
from qtest.plugin.tries import MAX_MESSAGE, stored
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.model.results import Error

INNERMOST_FRAMES = 6
_HARMLESS = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


def stopped(process: str, exception: BaseException, where: str = "") -> events.Stopped:
    message = stored(f"{type(exception).__name__}: {exception}", MAX_MESSAGE)
    detail = stored("".join(traceback.format_exception(exception, limit=-INNERMOST_FRAMES)))
    return events.Stopped(process, Error(message, detail, where))


class _Status(IntEnum):
    """pytest's status 1, where failed tests account for it. A plugin that sets its own 1 replaces this."""

    TESTS_FAILED = 1

    def __or__(self, other: int) -> int:
        return self if other is self or not other else int(self) | other

    __ror__ = __or__


class Conclusion:
    def __init__(self, emit: Emit, process: str) -> None:
        self._emit = emit
        self._process = process
        self._failed_reports = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # With Interrupted, pytest and xdist end a session in good order.
        if excinfo.typename != "Interrupted":
            self.pytest_internalerror(excinfo)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._emit(stopped(self._process, excinfo.value))

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed_reports += 1

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            amend_exit_status(session, lambda status: self._accounted(session, status))

    def _accounted(self, session: pytest.Session, status: int) -> int:
        failures = self._failed_reports
        if (lacking := shortfall(session.config)) is not None:
            self._emit(events.Covered(lacking))
            failures += bool(lacking)  # pytest-cov counts it as a failed test.
        is_accounted = status == pytest.ExitCode.TESTS_FAILED and 0 < session.testsfailed <= failures
        return _Status.TESTS_FAILED if is_accounted else status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        reason = stored(str(session.shouldfail or session.shouldstop or ""))
        self._emit(events.Finished(self._process, reason))
        yield
        if worker_input(session.config):
            if session.exitstatus is not exitstatus and session.exitstatus not in _HARMLESS:
                self._emit(events.Objected(int(session.exitstatus)))
        elif session.exitstatus is _Status.TESTS_FAILED:
            _limit_warnings(session)

    def conclude(self, status: object) -> object:
        """The status for the process to exit with."""
        if status is not _Status.TESTS_FAILED:
            return status
        self._emit(events.Concluded(self._failed_reports > 0))
        return pytest.ExitCode.OK


def _limit_warnings(session: pytest.Session) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and (excess := too_many_warnings(reporter)):
        reporter.write_line(f"ERROR: {excess}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
