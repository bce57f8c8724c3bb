"""The HTML report's views over all tests: operators by backend, and the balance of shards."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from qtest.triage.incidents.tally import Tally
from qtest.triage.model.results import Outcome, Try, still_fails
from qtest.triage.model.run import Job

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


def operator_grid(configs: Sequence[Tally]) -> Grid:
    rows: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(lambda: Cell(Counter(), set())))
    for config in configs:
        results = config.results
        for test, label in results.labels.items():
            if "op" in label and test in results:
                cell = rows[label["op"]][label.get("backend", "any")]
                defects = label.get("known_defect", "")
                cell.tests[_state(results.tries_of(test), has_defect=bool(defects))] += 1
                cell.defects.update(defects.replace(",", " ").split())

    failing = {op for op, cells in rows.items() if any(cell.tests["failed"] for cell in cells.values())}
    return Grid(
        backends=sorted({backend for cells in rows.values() for backend in cells}),
        rows=[
            (op, dict(rows[op]))
            for op in sorted(rows, key=lambda op: (op not in failing, op.startswith("_"), op))
        ],
    )


def _state(tries: Sequence[Try], *, has_defect: bool) -> str:
    if still_fails(tries):
        return "failed"
    if any(attempt.outcome.failing for attempt in tries):
        return "flaky"
    last = tries[-1]
    if has_defect or last.outcome is Outcome.XFAILED:
        return "known defect"
    if last.outcome is Outcome.SKIPPED:
        return "unsupported" if last.reason.startswith(_UNSUPPORTED) else "skipped"
    return "passed"


def shard_balance(configs: Sequence[Tally]) -> list[Balance]:
    """The time that each job's last attempt spent in tests."""
    balances = (
        Balance(config.config, [_load(each.job) for each in config.latest if each.job.has_report])
        for config in configs
    )
    return [balance for balance in balances if balance.loads]


def _load(job: Job) -> Load:
    results = job.results
    others = sum(attempt.duration for tries in results.tries.values() for attempt in tries)
    return Load(job.name, len(results), sum(results.passed.values()) + others)
