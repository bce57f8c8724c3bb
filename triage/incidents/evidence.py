"""What trunk knows about one test in one config: the input of a verdict, gathered beforehand."""

from enum import StrEnum

from msgspec import Struct

from qtest.triage.incidents.signature import Signature


class State(StrEnum):
    """What all tries of a test in one run add up to."""

    PASSED = "passed"
    FAILED = "failed"
    FLAKY = "flaky"
    SKIPPED = "skipped"
    ABSENT = "absent"


class Sighting(Struct, frozen=True, gc=False):
    """One test in one trunk run."""

    commit: str
    state: State
    signatures: tuple[Signature, ...] = ()
    """Its distinct errors, as bare shapes if ``tries`` has them."""
    failed_tries: int = 0
    errors: int = 0
    """The most errors in one try, which tells one more failed subtest from the known ones."""
    tries: tuple[tuple[Signature, ...], ...] = ()
    """The errors of each failed try with their numbers. Empty if they have none, or none were stored."""
    doubted: bool = False
    """It passed only in a try that may not have repeated the experiment."""
    passed_in: tuple[str, ...] = ()
    """If it failed: the jobs of the config in which it passed nonetheless."""


class Trunk(Struct, frozen=True):
    base: Sighting | None = None
    """On the base, or on the earlier trunk run that stands in for it."""
    no_base: str = "there is no history to compare with"
    """Why ``base`` is ``None``."""
    stand_in_for: str = ""
    """The base, if it has no run of this test."""
    after: Sighting | None = None
    """On the first trunk run after such a base."""
    breakage: tuple[Sighting, ...] = ()
    """If ``base`` failed: the runs around it that failed in a row, itself included, oldest first."""
    flakes: tuple[Sighting, ...] = ()
    failures: tuple[Sighting, ...] = ()
    """If it has flaked: the other runs in which it failed, and never passed."""
    runs: int = 0
    """In how many trunk runs the test ran. Counted only if it has flaked, there or here."""
    troubled_tests: int = 0
    """How many tests of the config have ever failed a try."""
    lacks: bool = False
    """The base listed all its tests, and neither it nor any other trunk run ran this one."""
    former_id: str = ""
    """The id by which trunk knows the test, if the change renames it."""
