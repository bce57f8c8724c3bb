"""What one job reported: its tests, and each try of a test."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct


class Outcome(StrEnum):
    """How one try ended."""

    PASSED = "passed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"

    @property
    def failing(self) -> bool:
        return self in ("failed", "crashed", "timed_out")


UNRUN = frozenset({Outcome.SKIPPED, Outcome.XFAILED})
"""The outcomes that show nothing to work or to be broken."""


class Error(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that went wrong in a try. Subtests and teardown each add their own."""

    message: str
    """What was raised, with its type: ``AssertionError: ...``. Empty if the report does not say."""
    detail: str = ""
    """The traceback or native stack."""
    where: str = ""
    """``setup``, ``teardown``, ``collection`` or a subtest's label. Empty for the test's body."""


class Try(Struct, frozen=True, omit_defaults=True, gc=False):
    """One execution of one test."""

    outcome: Outcome
    duration: float = 0.0
    errors: tuple[Error, ...] = ()
    reason: str = ""
    """Why it was skipped or expected to fail."""
    output: str = ""
    extra: bool = False
    """It came after a pass, to measure how often the test fails."""


def ever_failed(tries: Iterable[Try]) -> bool:
    return any(attempt.outcome.failing for attempt in tries)


def still_fails(tries: Sequence[Try]) -> bool:
    """Whether a try failed and no later one passed. Later skips and extra tries change nothing."""
    for attempt in reversed(tries):
        if not attempt.extra and (attempt.outcome.failing or attempt.outcome is Outcome.PASSED):
            return attempt.outcome.failing
    return False


class KnownDefect(Struct, frozen=True, omit_defaults=True):
    """What a report says about a defect that its tests met."""

    id: str
    summary: str = ""
    severity: str = ""
    workaround: str = ""


class Shard(Struct, frozen=True):
    """Which part of a divided selection a job ran. ``index`` counts from 1."""

    index: int
    count: int
    digest: str = ""
    """Identifies the whole selection and how it was divided. The shards of one config must agree."""
    plan: tuple[tuple[str, ...], ...] = ()
    """The ids of every shard, if a frozen plan divided them."""


class Results(Struct):
    """What one job reported. A test id is a pytest node id, or ``class::name`` from other producers.

    A test is in ``passed`` or in ``tries``, never in both: use ``add``. Most tests pass at once, and
    keeping only their duration is what lets half a million of them fit in little memory.
    """

    passed: dict[str, float] = {}
    tries: dict[str, list[Try]] = {}
    expected: set[str] = set()
    """Ids that this job owed, planned or collected. Those that never reported are missing."""
    gaps: list[str] = []
    """Why the report is not whole: a cut file, an interrupted run. Any gap rules out ``pass``."""
    errors: list[Error] = []
    """Failures that belong to no test, such as a suite's own set-up."""
    labels: dict[str, dict[str, str]] = {}
    """Per test: ``backend``, ``op``, ``known_defect`` (ids joined by commas)."""
    polluters: dict[str, tuple[str, ...]] = {}
    """Per test that passes alone: the earlier tests after which it failed again."""
    unreplayed: set[str] = set()
    """Tests that passed alone, where no replay of their earlier tests has ruled out a polluter."""
    leaks: dict[str, str] = {}
    """Per test: the global state that it left changed."""
    setup: dict[str, float] = {}
    """Per file: seconds that a shard pays once for running any of its tests."""
    sources: dict[str, str] = {}
    """Per class whose id does not name it: its file."""
    shard: Shard | None = None
    rerun_command: tuple[str, ...] = ()
    """The words that run one test of this job again, with ``{test}``, ``{class}`` or ``{name}`` to fill."""
    doubts: dict[str, str] = {}
    """Per test that failed and then passed: what differed, so that the pass confirms no flake."""
    held_back: dict[str, str] = {}
    """Per test that was skipped only for a prerequisite that flaked or ran elsewhere: why. It is missing."""
    scope: set[str] = set()
    """The folders, files and ids that the user asked for. Empty if that is the whole project."""
    deselected: set[str] = set()
    """The folders, files and ids within the scope that the user left out on purpose."""
    nightly: set[str] = set()
    """The ids among those that run only in the nightly tier."""
    repeats: int = 0
    """With ``--repeat``: how often each test was to run. No failure is excused then."""
    environment: dict[str, str] = {}
    """The versions of ``python``, ``torch`` and ``torchao``, the ``cpu`` and ``cpu_features``."""
    seeds: dict[str, str] = {}
    """By the option or variable that sets each."""
    defects: dict[str, KnownDefect] = {}
    """By id: those that the ``known_defect`` labels name."""

    def add(self, test: str, attempt: Try) -> None:
        """Append a try to the test's earlier ones."""
        if test in self.passed:
            self.tries[test] = [Try(Outcome.PASSED, self.passed.pop(test)), attempt]
        elif test in self.tries:
            self.tries[test].append(attempt)
        elif attempt.outcome is Outcome.PASSED:
            self.passed[test] = attempt.duration
        else:
            self.tries[test] = [attempt]

    def tries_of(self, test: str) -> list[Try]:
        """Every try of the test in order, or none if it never reported."""
        if test in self.passed:
            return [Try(Outcome.PASSED, self.passed[test])]
        return self.tries.get(test, [])

    def unreported(self) -> set[str]:
        """The tests that it owed and has no try of."""
        return self.expected.difference(self.passed, self.tries)

    def absorb(self, other: "Results", *, as_retries: bool) -> None:
        """Add all that ``other`` reported.

        Unless its tries are known to be retries of ours, a pass on one side must not make a failure
        on the other look flaky, so the side that still fails goes last.
        """
        both = (self.passed.keys() & other.passed.keys()) | (self.tries.keys() & other.passed.keys())
        both.update(test for test in other.tries if test in self)
        joined = {test: [self.tries_of(test), other.tries_of(test)] for test in both}
        self.passed |= other.passed
        self.tries |= other.tries
        for test, sides in joined.items():
            first, second = sides if as_retries else sorted(sides, key=still_fails)
            self.passed.pop(test, None)
            self.tries[test] = first + second
        self.expected |= other.expected
        self.gaps += other.gaps
        self.errors += other.errors
        self.labels |= other.labels
        self.polluters |= other.polluters
        self.unreplayed |= other.unreplayed
        self.leaks |= other.leaks
        self.setup |= other.setup
        self.sources |= other.sources
        self.shard = self.shard or other.shard
        self.rerun_command = self.rerun_command or other.rerun_command
        self.doubts |= other.doubts
        self.held_back |= other.held_back
        self.scope |= other.scope
        self.deselected |= other.deselected
        self.nightly |= other.nightly
        self.repeats = self.repeats or other.repeats
        self.environment = self.environment or other.environment
        self.seeds = other.seeds | self.seeds
        self.defects |= other.defects

    def __contains__(self, test: str) -> bool:
        return test in self.passed or test in self.tries

    def __len__(self) -> int:
        return len(self.passed) + len(self.tries)


def not_selected(test: str, jobs: Sequence[Results]) -> bool:
    """Whether a test that none of a config's jobs ran was left out on purpose."""
    places = set(_places(test))
    if any(not places.isdisjoint(job.deselected) for job in jobs):
        return True
    return bool(jobs) and all(job.scope and places.isdisjoint(job.scope) for job in jobs)


def _places(test: str) -> Iterator[str]:
    """The id, and all that holds it: its function, classes, file and folders."""
    yield test
    for position, character in enumerate(test):
        if character in "/[" or test.startswith("::", position):
            yield test[:position]
