"""Reads the failed tests that a log names, for jobs that left no JUnit report."""

import re
from functools import lru_cache

from qtest.triage.logs.failed_tests.cargo_output import Cargo
from qtest.triage.logs.failed_tests.ginkgo_output import Ginkgo
from qtest.triage.logs.failed_tests.go_output import GoTest
from qtest.triage.logs.failed_tests.gtest_output import GoogleTest
from qtest.triage.logs.failed_tests.ledger import Ledger
from qtest.triage.logs.failed_tests.pytest_output import Pytest
from qtest.triage.logs.failed_tests.reader import Reader
from qtest.triage.logs.failed_tests.unittest_output import Unittest
from qtest.triage.logs.lines import Line
from qtest.triage.logs.reading import Literals, Window

_READERS = (Pytest, Unittest, GoogleTest, GoTest, Ginkgo, Cargo)
_RETRY_TEXTS = frozenset(
    {"Retrying", "run-last-failure", "Repeating all tests", "Attempt ", "Rerunning", "Re-running"}
)
_RETRY = re.compile(
    r"^(?:Retrying|Re-?running)\b(?:.{0,40}\btests?\b|\W*$)|^run-last-failure: rerun"
    r"|^Repeating all tests \(iteration|\bAttempt \d+ failed|\" failed\. Retrying, \d of"
)

TEXTS = _RETRY_TEXTS.union(*(reader.TEXTS for reader in _READERS))
"""``read`` needs only the lines that hold one of these."""


class FailedTests:
    """Hands each reader the lines that concern it."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._readers = [reader(self._ledger) for reader in _READERS]
        self._readers_of = lru_cache(4096)(self._concerned)

    def _concerned(self, found: frozenset[str]) -> list[Reader]:
        return [reader for reader in self._readers if not found.isdisjoint(reader.TEXTS)]

    def read(self, line: Line, found: frozenset[str]) -> None:
        for reader in self._readers_of(found):
            reader.read(line)
        if not found.isdisjoint(_RETRY_TEXTS) and _RETRY.search(line.text):
            self._close()
            self._ledger.retry_latest(line.number)

    def read_passes(self, window: Window) -> None:
        """Search for the retried tests by name: a verbose log has far too many passes to read them all."""
        if names := self._ledger.take_retried_names():
            for line, _ in window.lines_with(Literals(names)):
                for test in filter(None, (reader.passed(line.text) for reader in self._readers)):
                    self._ledger.passed(test, line.number)

    def finish(self) -> Ledger:
        self._close()
        return self._ledger

    def _close(self) -> None:
        for reader in self._readers:
            reader.close()
