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
    failed_tries: int = 0
    errors: int = 0
    """The most errors in one try, which tells one more failed subtest from the known ones."""


class Trunk(Struct, frozen=True):
    base: Sighting | None = None
    """On the base, or on the trunk run that stands in for it."""
    stand_in_for: str = ""
    """The base, if it has no run and an earlier one stands in."""
    no_base: str = "there is no history to compare with"
    """Why ``base`` is ``None``."""
    flakes: tuple[Sighting, ...] = ()
    runs: int = 0
    """In how many trunk runs the test ran. Counted only if it has flaked."""
