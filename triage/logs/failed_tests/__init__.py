"""Reads the failed tests that a log names, for jobs that left no JUnit report."""

import re
from functools import cache

from triage.logs.failed_tests.cargo_output import Cargo
from triage.logs.failed_tests.go_output import GoTest
from triage.logs.failed_tests.gtest_output import GoogleTest
from triage.logs.failed_tests.ledger import Ledger
from triage.logs.failed_tests.pytest_output import Pytest
from triage.logs.failed_tests.unittest_output import Unittest
from triage.logs.reading import Literals, Window

_READERS = (Pytest, Unittest, GoogleTest, GoTest, Cargo)
_RETRY_TEXTS = ("Retrying", "run-last-failure", "Repeating all tests", "Attempt ", "Rerunning", "Re-running")
_RETRY = re.compile(
    r"^(?:Retrying|Re-?running)\b(?:.{0,40}\btests?\b|\W*$)|^run-last-failure: rerun"
    r"|^Repeating all tests \(iteration|\bAttempt \d+ failed|\" failed\. Retrying, \d of"
)


@cache
def _literals() -> tuple[Literals, list[int]]:
    """All texts, and for each the position of its reader. The texts of a retry come after all readers."""
    groups = [*(reader.TEXTS for reader in _READERS), _RETRY_TEXTS]
    owners = [position for position, texts in enumerate(groups) for _ in texts]
    return Literals([text for texts in groups for text in texts]), owners


class FailedTests:
    """Hands each reader the lines that concern it."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._readers = [reader(self._ledger) for reader in _READERS]

    def read(self, window: Window) -> None:
        literals, owners = _literals()
        for line, found in window.lines_with(literals):
            for owner in {owners[index] for index in found}:
                if owner < len(self._readers):
                    self._readers[owner].read(line)
                elif _RETRY.search(line.text):
                    self._close()
                    self._ledger.retry_latest(line.number)
        self._read_passes(window)

    def finish(self) -> Ledger:
        self._close()
        return self._ledger

    def _close(self) -> None:
        for reader in self._readers:
            reader.close()

    def _read_passes(self, window: Window) -> None:
        """Search for the retried tests by name: a verbose log has far too many passes to read them all."""
        if names := self._ledger.take_retried_names():
            for line, _ in window.lines_with(Literals(names, lasting=False)):
                for test in filter(None, (reader.passed(line.text) for reader in self._readers)):
                    self._ledger.passed(test, line.number)
