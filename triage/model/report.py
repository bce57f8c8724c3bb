"""What triage concluded. Every output format is a rendering of ``Report``."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from qtest.triage.model.findings import Finding
from qtest.triage.model.results import Error, Try
from qtest.triage.model.run import Job, Run


class Verdict(StrEnum):
    """In the order of presentation: what blames the change comes first."""

    NEW = "new"
    ORDER_DEPENDENT = "order_dependent"
    MISSING = "missing"
    UNKNOWN = "unknown"
    FLAKY = "flaky"
    INFRA = "infra"
    BROKEN_TRUNK = "broken_trunk"
    QUARANTINED = "quarantined"


class Status(StrEnum):
    """From best to worst."""

    PASS = "pass"
    RERUN = "rerun"
    FAIL = "fail"

    @property
    def exit_code(self) -> int:
        return {Status.PASS: 0, Status.FAIL: 1, Status.RERUN: 3}[self]


def worst_status(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=list(Status).index, default=Status.PASS)


class Counts(Struct, frozen=True):
    """Distinct tests per config. The four outcomes add up to ``total``."""

    total: int
    passed: int
    failed: int
    flaky: int
    skipped: int
    expected_failures: int = 0
    """How many of the skipped are those."""


class Past(Struct, frozen=True):
    """How a test fared in one trunk run: ``passed``, ``failed``, ``flaky``, ``skipped`` or ``absent``."""

    commit: str
    outcome: str


class Commit(Struct, frozen=True):
    sha: str
    subject: str
    author: str


class Numbers(Struct, frozen=True):
    """One number of an error on both sides, each as a value or a range: ``-35.0``, ``19.7 to 19.9``."""

    here: str
    there: str


class Failure(Struct, frozen=True):
    """A failed or missing test with its verdict, or a job's own failure if ``test`` is ``None``."""

    job: Job
    test: str | None
    verdict: Verdict
    confirmed: bool
    status: Status
    """What this failure alone would make of the run."""
    reason: str
    headline: str
    signature: str = ""
    """The headline without its numbers and volatile parts. Empty if it says nothing, as a heading does."""
    values: tuple[str, ...] = ()
    """The headline's measured numbers, as printed."""
    numbers: tuple[Numbers, ...] = ()
    """Those that are not exactly as on trunk, or as in the quarantine entry."""
    warning: str = ""
    """To be shown prominently, even where the failure is excused."""
    tries: tuple[Try, ...] = ()
    error: Error | None = None
    """The one that ``headline`` comes from."""
    finding: Finding | None = None
    reproduce: str = ""
    """A shell command, already quoted."""
    past: tuple[Past, ...] = ()
    """The most recent trunk runs, oldest first."""
    owners: tuple[str, ...] = ()
    began: tuple[str, str] | None = None
    """For a test that is broken on trunk: the last good commit, if any is known, and the first bad one."""
    suspects: tuple[Commit, ...] = ()
    """The commits in that range."""


class Group(Struct, frozen=True):
    """Failures with one verdict and one cause."""

    failures: tuple[Failure, ...]
    shared: tuple[str, ...] = ()
    """What sets them apart from the tests that passed, such as ``only on qnnpack``."""
    reproduce: str = ""
    """One command for the whole group."""


class Skips(Struct, frozen=True):
    reason: str
    backend: str
    count: int
    tests: tuple[str, ...] = ()
    expected: bool = False
    """They are expected failures."""


class Changes(Struct, frozen=True):
    """How this run's roster differs from the base's. Tests are ``(config, id)``."""

    added: tuple[tuple[str, str], ...] = ()
    removed: tuple[tuple[str, str], ...] = ()
    newly_skipped: tuple[tuple[str, str], ...] = ()
    absent_configs: tuple[str, ...] = ()
    """Ran on the base but not here."""
    fixed: tuple[tuple[str, str], ...] = ()
    """Failed on the base, and pass here."""


class Report(Struct, frozen=True):
    run: Run
    status: Status
    counts: Counts
    groups: tuple[Group, ...]
    waiting: tuple[Job, ...] = ()
    """Jobs whose last attempt is pending, cancelled or awaiting approval."""
    compared_with: str | None = None
    """The trunk commit that served as the base, if any did."""
    nothing_compared: bool = False
    """A history was named, and holds no run that could serve as the base."""
    against: Run | None = None
    """The run that the user named as the base. Its configs bear the names of those they are compared with."""
    changes: Changes = Changes()
    not_selected: int = 0
    """Tests that the user left out on purpose. They are not in ``counts``."""
    nightly: int = 0
    """How many of those run only in the nightly tier."""
    skips: tuple[Skips, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences for the reader: no base found, leaked state, stale quarantine entries."""

    @property
    def failures(self) -> list[Failure]:
        return [failure for group in self.groups for failure in group.failures]
