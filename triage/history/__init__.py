"""Trunk's past runs: the only evidence, beside a run's own tries, that can excuse a failure."""

from qtest.triage.history.history import History, open_history

__all__ = ["History", "open_history"]
