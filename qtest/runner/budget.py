"""How long retries and replays may take. By default that follows from the first pass."""

from time import monotonic

from qtest.runner.first_pass import FirstPass
from qtest.runner.processes import Interrupt


class Budget:
    """Starts to run out when it is made."""

    def __init__(self, seconds: float, interrupt: Interrupt) -> None:
        self.deadline = monotonic() + seconds
        self._interrupt = interrupt

    def affords(self, seconds: float = 0.0) -> bool:
        return not self._interrupt.signal and monotonic() + seconds < self.deadline


def retry_seconds(first: FirstPass) -> float:
    """Half the first pass, or enough for a dozen fresh processes; and the slowest failure fits in once."""
    tries = first.journal.ledger.results.tries
    slowest = max((tries[test][-1].duration for test in first.journal.ledger.failed_in), default=0.0)
    return max(60.0, 12 * first.startup, first.seconds / 2) + slowest


def replay_seconds(first: FirstPass) -> float:
    """A replay costs up to one first pass, and its bisection another, in some fifteen processes."""
    return max(120.0, 30 * first.startup, 2 * first.seconds)


def futile_tries(first: FirstPass, retries: int) -> int:
    """How many retries may fail again before a mass failure is taken as real."""
    return max(10 * retries, len(first.journal.ledger.results) // 10)
