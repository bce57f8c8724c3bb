"""The HTML report's views over all tests: operators by backend, and the balance of shards."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from triage.records import Job, Outcome, Run, Try, still_fails
from triage.report import Report

# From worst to best. A cell shows the first state that any of its tests has.
STATES = {
    "failed": "✕",
    "flaky": "~",
    "known defect": "!",
    "passed": "✓",
    "unsupported": "–",  # noqa: RUF001
    "skipped": "○",
}
_UNSUPPORTED = "unsupported:"


@dataclass(frozen=True)
class Cell:
    tests: Counter[str]
    """How many tests are in each state."""
    defects: set[str]

    @property
    def state(self) -> str:
        return next(state for state in STATES if self.tests[state])


@dataclass(frozen=True)
class Grid:
    backends: list[str]
    rows: list[tuple[str, dict[str, Cell]]]
    """Each operator with its cells by backend. Those with failures come first."""


@dataclass(frozen=True)
class Load:
    job: str
    tests: int
    seconds: float


@dataclass(frozen=True)
class Balance:
    config: str
    loads: list[Load]

    @property
    def busiest(self) -> float:
        return max(load.seconds for load in self.loads)

    @property
    def mean(self) -> float:
        return sum(load.seconds for load in self.loads) / len(self.loads)


def operator_grid(report: Report) -> Grid:
    labels: dict[tuple[str, str], dict[str, str]] = {}
    tries: dict[tuple[str, str], list[Try]] = defaultdict(list)
    for job in sorted(report.run.jobs, key=lambda job: job.attempt):
        for test, label in job.results.labels.items():
            if "op" in label:
                labels[job.config, test] = label
                tries[job.config, test] += job.results.tries_of(test)

    rows: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(lambda: Cell(Counter(), set())))
    for key, label in labels.items():
        cell = rows[label["op"]][label.get("backend", "any")]
        defects = label.get("known_defect")
        cell.tests[_state(tries[key], has_defect=bool(defects))] += 1
        cell.defects.update(defects.split(",") if defects else ())

    failing = {op for op, cells in rows.items() if any(cell.tests["failed"] for cell in cells.values())}
    return Grid(
        backends=sorted({backend for cells in rows.values() for backend in cells}),
        rows=[(op, dict(rows[op])) for op in sorted(rows, key=lambda op: (op not in failing, op))],
    )


def _state(tries: Sequence[Try], *, has_defect: bool) -> str:
    if not tries or still_fails(tries):
        return "failed"
    if any(attempt.outcome.failing for attempt in tries):
        return "flaky"
    last = tries[-1]
    if has_defect or last.outcome is Outcome.XFAILED:
        return "known defect"
    if last.outcome is Outcome.SKIPPED:
        return "unsupported" if last.reason.startswith(_UNSUPPORTED) else "skipped"
    return "passed"


def shard_balance(run: Run) -> list[Balance]:
    """The time that each job's last attempt spent in tests, by config."""
    latest = {(job.config, job.name): job for job in sorted(run.jobs, key=lambda job: job.attempt)}
    configs: dict[str, list[Load]] = defaultdict(list)
    for job in latest.values():
        if len(job.results) or job.results.shard:
            configs[job.config].append(_load(job))
    return [Balance(config, loads) for config, loads in sorted(configs.items())]


def _load(job: Job) -> Load:
    results = job.results
    others = sum(attempt.duration for tries in results.tries.values() for attempt in tries)
    return Load(job.name, len(results), sum(results.passed.values()) + others)
