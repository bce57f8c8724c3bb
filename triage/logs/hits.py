"""A line that looks like a failure, and the step that it stands in."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from qtest.triage.logs import progress
from qtest.triage.logs.lines import Line
from qtest.triage.logs.rules import WEIGHTS, Rank, Rule
from qtest.triage.model.findings import Cause

_SURVIVAL_LINES = 25


class Step(Struct, eq=False):
    """A stretch of the log that succeeds or fails as one."""

    name: str = ""
    start: int = 0
    cleanup: bool = False
    failed: bool = False
    passed: bool = False
    """Said by the log, or implied by another step having failed."""
    end: Line | None = None
    script_end: int = 0
    """Lines up to this one only show the step's script."""
    recovered: int = 0
    """The last line that showed a retry or a success."""
    named_by_ci: bool = False
    """``name`` is the step's title in the workflow, where otherwise it is taken from the log."""

    @property
    def length(self) -> int:
        return max(0, self.end.number - max(self.start, self.script_end)) if self.end else 0

    def own(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Those that the step printed after its last sign of success."""
        floor = max(self.start, self.script_end, self.recovered)
        return (line for line in lines if self.end and floor < line.number <= self.end.number)


class Hit(Struct, eq=False):
    """A line that a rule takes for a failure. Its surroundings may revise the rule's rank and cause."""

    line: Line
    step: Step
    rule: Rule
    rank: Rank
    cause: Cause
    running: str
    """What the step was called at that moment."""

    def at_least(self, rank: Rank) -> bool:
        return WEIGHTS[self.rank] >= WEIGHTS[rank]

    @property
    def outlived(self) -> bool:
        """The step went on to retry, or to succeed at something."""
        return self.line.number <= self.step.recovered

    @property
    def survived(self) -> bool:
        """It is outlived, or work goes on right after it, as when a test provokes an error on purpose.

        Work also goes on after a failed test, and a parallel build after a compiler error.
        """
        if self.outlived or self.cause is Cause.TEST:
            return self.outlived
        goes_on = progress.a_test_passes if self.at_least(Rank.FAILURE) else progress.work_goes_on
        return goes_on(self.line, min(self.distance, _SURVIVAL_LINES))

    @property
    def is_totals(self) -> bool:
        """It counts failed tests or findings, and so tells what kind of line to look for."""
        return self.rank is Rank.SUMMARY and self.cause in (Cause.TEST, Cause.LINT)

    @property
    def distance(self) -> int:
        """Lines from here to the end of the step."""
        return max(0, self.step.end.number - self.line.number) if self.step.end else 0
