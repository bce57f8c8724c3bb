"""What happened in a run: its jobs, their tests and each try of a test. Nothing here judges."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

FAILED = frozenset({"failure", "timed_out", "startup_failure"})
"""The conclusions of a job that failed."""
WAITING = frozenset({None, "cancelled", "action_required", "stale"})
"""The conclusions of a job that has yet to give its signal."""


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


def still_fails(tries: Sequence[Try]) -> bool:
    """Whether a try failed and no later one passed. A later skip redeems nothing."""
    for attempt in reversed(tries):
        if attempt.outcome.failing or attempt.outcome is Outcome.PASSED:
            return attempt.outcome.failing
    return False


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

    def __contains__(self, test: str) -> bool:
        return test in self.passed or test in self.tries

    def __len__(self) -> int:
        return len(self.passed) + len(self.tries)


class Cause(StrEnum):
    """What kind of thing a log line says went wrong."""

    TEST = "test"
    BUILD = "build"
    LINT = "lint"
    INFRA = "infra"
    TIMEOUT = "timeout"
    CRASH = "crash"
    OTHER = "other"


class Finding(Struct, frozen=True, omit_defaults=True):
    """A log line that explains a failure. ``line`` counts from 1, by line feeds."""

    line: int
    text: str
    cause: Cause
    context: tuple[str, ...] = ()
    """The cleaned lines around it, itself included."""
    context_start: int = 0
    """The number of the first line of ``context``."""
    step: str = ""
    rule: str = ""
    """The rule that matched. Empty if general evidence alone chose the line."""
    generic: bool = False
    """The line says only that something failed ("exit code 1"), so it can match no other failure."""


class Explanation(Struct, frozen=True):
    """All that one log says about its job's failure."""

    best: Finding | None = None
    others: tuple[Finding, ...] = ()
    """Further failures that are neither ``best``, its consequences, nor those of ``tests``."""
    tests: Results | None = None
    """The failed tests that the log names, with any passes on retry. Never the full roster."""
    stopped: str = ""
    """Why the test runner stopped before it had run all its tests, if the log says that it did."""


class Job(Struct, frozen=True):
    """One attempt of one CI job."""

    name: str
    config: str
    conclusion: str | None
    """GitHub's word, or ``None`` while pending."""
    results: Results
    attempt: int = 1
    step: str = ""
    url: str = ""
    has_report: bool = True
    """False for a job that lists no test report, such as a build or a linter."""
    log: Path | None = None
    explanation: Explanation | None = None
    """``None`` if there is no readable log, or the job succeeded."""


class Run(Struct, frozen=True):
    """All jobs that tested one commit. Without ``pull_request`` it is a trunk run."""

    id: str
    commit: str
    jobs: tuple[Job, ...]
    branch: str = ""
    pull_request: int | None = None
    base: str | None = None
    ancestors: tuple[str, ...] = ()
    """The trunk commits before ``base``, nearest first, where the writer knew them."""
    time: datetime | None = None
    changed_files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the reader left aside, for the report to mention."""


def same_commit(one: str, other: str) -> bool:
    """Whether two names are equal, or one is a full hash and the other abbreviates it."""
    short, full = sorted((one, other), key=len)
    return one == other or (len(short) >= 7 and len(full) in (40, 64) and full.startswith(short))
