"""Asks triage which tests it needs more tries of. A history that has stopped answering needs none."""

from contextlib import suppress
from dataclasses import dataclass

from qtest.triage.assess.extra_tries import extra_tries, further_retries
from qtest.triage.errors import HistoryUnavailable
from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import History
from qtest.triage.model.results import Results


@dataclass(frozen=True)
class Advice:
    history: History
    config: str
    run_file: RunFile

    def further_retries(self, results: Results) -> list[str]:
        """Failing tests that flake so often on trunk that one more retry may well pass."""
        with suppress(HistoryUnavailable):
            return further_retries(self.history, self.config, self.run_file, results)
        return []

    def extra_tries(self, results: Results) -> dict[str, int]:
        """Per test that has passed: how many more tries would tell whether the change made it flaky."""
        with suppress(HistoryUnavailable):
            return extra_tries(self.history, self.config, self.run_file, results)
        return {}

    def recent_failures(self) -> set[str]:
        with suppress(HistoryUnavailable):
            return self.history.recent_failures(self.config)
        return set()
