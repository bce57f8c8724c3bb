"""Tells the masking, here and in the supervisor, of variables that a ``conftest.py`` or a fixture sets."""

import json
import os
from contextlib import suppress
from io import FileIO

import pytest

from qtest.plugin.tries import stored
from qtest.protocol.sections import VARIABLES
from qtest.triage.masking import learn_secrets


class Secrets:
    def __init__(self, log: FileIO | None) -> None:
        self._log = log
        self._known = set(os.environ.items())

    def learn(self) -> None:
        fresh = dict(os.environ.items() - self._known)
        fresh.pop("PYTEST_CURRENT_TEST", None)
        if not fresh:
            return
        self._known.update(fresh.items())
        learn_secrets()
        if self._log:
            with suppress(OSError):
                self._log.write(f"{VARIABLES}{json.dumps(fresh)}\n".encode())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        """pytest wraps and trims reasons and messages to its width, and half a secret is not recognised."""
        if report.passed and not hasattr(report, "wasxfail"):
            return
        self.learn()
        if isinstance(report.longrepr, tuple):
            path, line, reason = report.longrepr
            report.longrepr = path, line, stored(reason)
        elif crash := getattr(report.longrepr, "reprcrash", None):
            crash.message = stored(crash.message)
        elif isinstance(report.longrepr, str):
            report.longrepr = stored(report.longrepr)
        if isinstance(report, pytest.TestReport) and hasattr(report, "wasxfail"):
            report.wasxfail = stored(str(report.wasxfail))

    pytest_collectreport = pytest_runtest_logreport

    def pytest_collection_finish(self) -> None:
        self.learn()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.learn()
