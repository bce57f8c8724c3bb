"""Verdicts on a simulated trunk, with the flake rates of real projects.

Each project's flaky tests keep their measured rates, and a flaky failure is followed by another
44% of the time. Trunk breaks now and then for a stretch of commits. Every test gets three tries,
and a job whose status is ``rerun`` is run again, twice at most.
"""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from benchmarks.figure import Figure, data_folder
from qtest.triage.assess import assess
from qtest.triage.history import History, open_history
from qtest.triage.model.report import Status
from qtest.triage.model.results import Error, Outcome, Results, Try
from qtest.triage.model.run import Job, Run

BURST, TRIES, RERUNS = 0.44, 3, 2
HEALTHY, TRUNK_RUNS, CHANGES = 50, 300, 60
BREAK_CHANCE, MEAN_STRETCH = 0.05, 6
FLAKE = "TimeoutError: no answer after {:.2f} s"
INNOCENT = "innocent"
REGRESSIONS = ("a healthy test", "a flaky test", "a flaky test, with the flake's own error", "a broken test")


@dataclass
class Project:
    rates: dict[str, float]
    generator: random.Random
    history: History = field(default_factory=lambda: open_history(None))
    commits: list[dict[str, str]] = field(default_factory=list)
    """Per trunk commit: the broken tests and their errors."""

    def __post_init__(self) -> None:
        self.healthy = [f"healthy.py::test_{number}" for number in range(HEALTHY)]
        broken: dict[str, str] = {}
        for number in range(TRUNK_RUNS):
            broken = {
                test: error for test, error in broken.items() if self.generator.random() > 1 / MEAN_STRETCH
            }
            if self.generator.random() < BREAK_CHANCE or number == TRUNK_RUNS // 2:
                broken[self.generator.choice([*self.healthy, *self.rates])] = f"KeyError: 'trunk_{number}'"
            self.commits.append(broken)
            time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)
            self.history.record(Run(str(number), f"c{number}", (self.job(broken, 1),), time=time))

    def job(self, broken: dict[str, str], attempt: int) -> Job:
        results = Results()
        for test in (*self.healthy, *self.rates):
            chance = self.rates.get(test, 0.0)
            for _ in range(TRIES):
                error = broken.get(test) or (FLAKE if self.generator.random() < chance else "")
                if not error:
                    results.add(test, Try(Outcome.PASSED))
                    break
                results.add(test, Try(Outcome.FAILED, errors=(Error(error.format(self.generator.random())),)))
                chance = max(chance, BURST)
        failed = any(tries[-1].outcome.failing for tries in results.tries.values())
        return Job("test", "test", "failure" if failed else "success", results, attempt)

    def change(self, kind: str) -> tuple[Status, Status, Status]:
        """The first status, the status after reruns, and what excusing by test name alone would give."""
        base = self.generator.choice(
            [n for n, broken in enumerate(self.commits) if broken or kind != REGRESSIONS[3]]
        )
        broken = dict(self.commits[base])
        if kind != INNOCENT:
            victims = {REGRESSIONS[0]: self.healthy, REGRESSIONS[3]: broken}.get(kind, self.rates)
            broken[self.generator.choice(list(victims))] = (
                FLAKE if kind == REGRESSIONS[2] else "ValueError: regression"
            )
        jobs: list[Job] = []
        statuses: list[Status] = []
        while len(jobs) <= RERUNS and statuses[-1:] in ([], [Status.RERUN]):
            jobs.append(self.job(broken, len(jobs) + 1))
            run = Run("pr", "head", tuple(jobs), pull_request=1, base=f"c{base}")
            statuses.append(assess(run, history=self.history).status)
        failed = {test for test, tries in jobs[0].results.tries.items() if tries[-1].outcome.failing}
        by_name = Status.PASS if failed <= self.history.timeline("test").troubled.keys() else Status.FAIL
        return statuses[0], statuses[-1], by_name


def measure() -> Iterator[Figure]:
    if not (data := data_folder()):
        yield Figure("Verdict quality", "not measured", "", "needs --data")
        return
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    with (data / "flaky-rates.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            failing, passing = int(row["NumFailingRuns"]), int(row["NumPassingRuns"])
            rates[row["Project"]][row["Test"].replace("#", "::")] = failing / (failing + passing)
    first, final, by_name = (defaultdict[str, Counter[Status]](Counter) for _ in range(3))
    for name, tests in rates.items():
        project = Project(tests, random.Random(name))
        for kind in (*[INNOCENT] * CHANGES, *REGRESSIONS * (CHANGES // 4)):
            for counts, status in zip((first, final, by_name), project.change(kind), strict=True):
                counts[kind][status] += 1

    def share(counts: Counter[Status], status: Status) -> str:
        return f"{counts[status]} of {counts.total():,} ({counts[status] / counts.total():.1%})"

    peer = "excusing any test that has failed on trunk"
    for kind in REGRESSIONS:
        name = f"Changes that break {kind} and end as `pass`"
        yield Figure(name, share(final[kind], Status.PASS), peer, share(by_name[kind], Status.PASS))
    baseline = share(by_name[INNOCENT], Status.FAIL)
    yield Figure("Innocent changes that end as `fail`", share(final[INNOCENT], Status.FAIL), peer, baseline)
    yield Figure("Innocent changes that need a rerun", share(first[INNOCENT], Status.RERUN), peer, "none")
