"""Tells the masking, here and in the supervisor, of variables that a ``conftest.py`` or a fixture sets."""

import json
import os
from contextlib import suppress
from io import FileIO

import pytest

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
        if not report.passed:
            self.learn()

    pytest_collectreport = pytest_runtest_logreport

    def pytest_collection_finish(self) -> None:
        self.learn()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.learn()
