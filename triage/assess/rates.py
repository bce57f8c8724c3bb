"""Whether a test fails more often here than its record on trunk allows. Pure."""

from collections.abc import Sequence
from math import exp, lgamma, log

from msgspec import Struct

from qtest.triage.incidents.evidence import Sighting
from qtest.triage.model.results import Outcome, Try

BURST = 0.44
"""How often one flaky failure is followed by another, in published rerun studies."""
BURST_WEIGHT = 4
"""How many of a test's own failed tries that figure counts for."""
SHORT_STREAK = 3
"""One flake in five fails this many tries in a row, however rare it is."""
IMPLAUSIBLE_STREAK = 0.001
"""A longer streak that a flake gives less often than this is not that flake."""
IMPLAUSIBLE_RATE = 0.003
"""The same for the number of times that it begins to fail."""
ASSUMED_CLEAN_RUNS = 10
"""Few tests flake often. One that trunk has never seen flake counts as this much steadier than it shows."""
_LONGEST_BURST = 6


class Recurrences(Struct, frozen=True):
    """How often a test began to fail again after its first failure, and how often it could have.

    A failure right after another is part of its burst, and tells next to nothing about the rate.
    """

    failures: int
    chances: int


def recurrences(attempts: Sequence[Sequence[Try]]) -> Recurrences:
    failures = chances = 0
    for tries in attempts:
        streak = 0
        for each in tries:
            if each.outcome.failing or each.outcome is Outcome.PASSED:
                if streak % _LONGEST_BURST == 0:
                    chances += 1
                    failures += each.outcome.failing
                streak = streak + 1 if each.outcome.failing else 0
    return Recurrences(max(failures - 1, 0), max(chances - 1, 0))


def is_too_frequent(here: Recurrences, flakes: int, runs: int) -> bool:
    """By the tail of the beta-binomial distribution that trunk's record gives."""
    a, b = flakes + 1, max(runs - flakes, 0) + 1 + (0 if flakes else ASSUMED_CLEAN_RUNS)
    n = here.chances
    fewer = sum(
        exp(_log_beta(a + k, b + n - k) - _log_beta(a, b) - _log_beta(k + 1, n - k + 1) - log(n + 1))
        for k in range(here.failures)
    )
    return 1 - fewer < IMPLAUSIBLE_RATE


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def is_too_long(streak: int, flakes: Sequence[Sighting], runs: int) -> bool:
    """Whether a test with these flakes would hardly ever fail its first ``streak`` tries."""
    rate = max(len(flakes), 1) / max(runs, len(flakes), 1)
    failed = sum(flake.failed_tries for flake in flakes)
    own_burst = (failed - len(flakes) + BURST * BURST_WEIGHT) / (failed + BURST_WEIGHT)
    return streak > SHORT_STREAK and rate * max(BURST, own_burst) ** (streak - 1) < IMPLAUSIBLE_STREAK
