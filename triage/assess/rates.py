"""Whether a test fails more often here than its record on trunk allows. Pure."""

from collections.abc import Sequence
from math import exp, lgamma, log

from msgspec import Struct

from qtest.triage.incidents.evidence import Sighting, Trunk
from qtest.triage.incidents.signature import all_known
from qtest.triage.model.results import Outcome, Try

BURST = 0.44
"""How often one flaky failure is followed by another, in published rerun studies."""
BURST_WEIGHT = 4
"""How many of a test's own failed tries that figure counts for."""
SHORT_STREAK = 3
"""One flake in five fails this many tries in a row, however rare it is."""
IMPLAUSIBLE_STREAK = 0.001
"""A longer streak that a flake gives less often than this is not that flake."""
IMPLAUSIBLE_IN_A_RUN = 0.01
"""Where many tests flake, one of them often has a rare streak. So they share this chance."""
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


class FlakeRecord(Struct, frozen=True):
    """How a flake has behaved on trunk."""

    runs: int
    episodes: int
    """The runs in which it struck."""
    recoveries: int
    """Those of them in which the test passed in the end."""
    failed_tries: int
    troubled_tests: int


def record_of(flakes: Sequence[Sighting], trunk: Trunk) -> FlakeRecord:
    """A frequent flake often takes all the tries of a run, so failures with its errors count too."""
    shapes = {each for flake in flakes for each in flake.signatures}
    episodes = [*flakes, *(seen for seen in trunk.failures if all_known(seen.signatures, shapes))]
    failed_tries = sum(seen.failed_tries for seen in episodes)
    runs = max(trunk.runs, len(episodes), 1)
    return FlakeRecord(runs, len(episodes), len(flakes), failed_tries, trunk.troubled_tests)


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


def is_too_frequent(here: Recurrences, record: FlakeRecord) -> bool:
    """By the tail of the beta-binomial distribution that trunk's record gives."""
    a = record.episodes + 1
    b = record.runs - record.episodes + 1 + (0 if record.episodes else ASSUMED_CLEAN_RUNS)
    n = here.chances
    fewer = sum(
        exp(_log_beta(a + k, b + n - k) - _log_beta(a, b) - _log_beta(k + 1, n - k + 1) - log(n + 1))
        for k in range(here.failures)
    )
    return 1 - fewer < IMPLAUSIBLE_RATE


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def is_too_long(streak: int, record: FlakeRecord) -> bool:
    """Whether the flake would hardly ever fail the first ``streak`` tries."""
    rate = max(record.episodes, 1) / record.runs
    repeats = record.failed_tries - record.episodes
    own_burst = (repeats + BURST * BURST_WEIGHT) / (repeats + record.recoveries + BURST_WEIGHT)
    implausible = min(IMPLAUSIBLE_STREAK, IMPLAUSIBLE_IN_A_RUN / max(record.troubled_tests, 1))
    return streak > SHORT_STREAK and rate * max(BURST, own_burst) ** (streak - 1) < implausible
