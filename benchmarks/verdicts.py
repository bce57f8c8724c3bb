"""Verdicts on a simulated trunk, with the flake rates of real projects.

Each project's flaky tests keep their measured rates. A flaky failure is followed by another as often as
the rules assume, half as often, or far more often. Trunk breaks now and then for a stretch of commits, with
a steady or a noisy number in the error, and one commit in ten has no run. A change is judged when its base
is among the last commits, with the history as it is then. Every test gets three tries and the further ones
that triage asks for, and a job whose status is ``rerun`` is run again, twice at most.
"""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from msgspec.structs import replace

from benchmarks.figure import Figure, data_folder
from qtest.triage.assess import assess
from qtest.triage.assess.extra_tries import extra_tries, further_retries
from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import open_history
from qtest.triage.model.report import Status
from qtest.triage.model.results import Error, Outcome, Results, Try, still_fails
from qtest.triage.model.run import Job
from qtest.triage.readers.folder import run_without_jobs

BURSTS, TRIES, RERUNS = (0.2, 0.44, 0.7), 3, 2
HEALTHY, COMMITS, FIRST_CHANGE, BASE_LAG = 20, 300, 200, 3
BREAK_CHANCE, MEAN_STRETCH, NO_RUN_CHANCE = 0.05, 6, 0.1
CHANGE_CHANCE, REGRESSION_CHANCE = 0.4, 0.05
RAISED_RATES = (0.1, 0.2, 0.3, 0.5)
CONFIG, NEW_TEST = "test", "added.py::test_added"


class Kind(StrEnum):
    INNOCENT = "are innocent"
    HEALTHY = "break a healthy test"
    FLAKY = "break a flaky test"
    FLAKE_ERROR = "break a flaky test, with the flake's own error"
    BROKEN = "break a broken test with another error"
    NUMBER = "make a broken test's number worse"
    NO_BASE = "undo a fix, on a base that has no run"
    RAISED = "make a steady test flaky"
    NEW_FLAKY = "add a flaky test"


@dataclass(frozen=True)
class Fault:
    """An error, how often a try meets it, and the distribution of its number."""

    message: str
    rate: float = 1.0
    mean: float = 0.0
    noise: float = 0.0


def flake(rate: float) -> Fault:
    return Fault("AssertionError: {:.0f} events arrived", rate, mean=40, noise=5)


@dataclass
class Judged:
    first: Status
    final: Status
    by_name: Status
    """What excusing any test that has failed on trunk would give."""
    showed_failure: bool


@dataclass
class Project:
    rates: dict[str, float]
    burst: float
    generator: random.Random
    commits: list[dict[str, Fault]] = field(default_factory=list)
    """Per trunk commit: the broken tests."""
    without_run: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.history = open_history(None)
        self.healthy = [f"healthy.py::test_{number}" for number in range(HEALTHY)]
        self.usual = dict.fromkeys(self.healthy, flake(0)) | {t: flake(r) for t, r in self.rates.items()}

    def commit(self) -> None:
        generator, number = self.generator, len(self.commits)
        last = self.commits[-1] if self.commits else {}
        broken = {test: fault for test, fault in last.items() if generator.random() > 1 / MEAN_STRETCH}
        if generator.random() < BREAK_CHANCE:
            fault = Fault(f"SQNR of trunk_{number} is {{:.2f}} dB", 1, 18, generator.choice([0, 0.3]))
            broken[generator.choice(list(self.usual))] = fault
        self.commits.append(broken)
        if generator.random() < NO_RUN_CHANCE:
            self.without_run.add(number)
            return
        run_file = self.run_file(f"c{number}", number - 1)
        job = self.job(self.with_retries(self.usual | broken, run_file), 1)
        self.history.record(replace(run_without_jobs(run_file), jobs=(job,)))

    def run_file(self, commit: str, base: int) -> RunFile:
        ancestors = tuple(f"c{number}" for number in range(base - 1, max(base - 20, -1), -1))
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=len(self.commits))
        return RunFile(commit, commit, (), base=f"c{base}", ancestors=ancestors, time=time)

    def try_once(self, test: str, fault: Fault, results: Results, *, extra: bool = False) -> bool:
        in_burst = test in results.tries and results.tries[test][-1].outcome.failing
        fails = self.generator.random() < max(fault.rate, self.burst if in_burst else 0)
        if fails:
            error = Error(fault.message.format(self.generator.gauss(fault.mean, fault.noise)))
            results.add(test, Try(Outcome.FAILED, errors=(error,), extra=extra))
        else:
            results.add(test, Try(Outcome.PASSED, extra=extra))
        return fails

    def with_retries(self, faults: dict[str, Fault], run_file: RunFile) -> Results:
        results = Results()
        for test, fault in faults.items():
            for _ in range(TRIES):
                if not self.try_once(test, fault, results):
                    break
        while failing := further_retries(self.history, CONFIG, run_file, results):
            for test in failing:
                self.try_once(test, faults[test], results)
        return results

    def job(self, results: Results, attempt: int) -> Job:
        failed = any(map(still_fails, results.tries.values()))
        return Job(CONFIG, CONFIG, "failure" if failed else "success", results, attempt)

    def regression(self, kind: Kind, base: int) -> dict[str, Fault] | None:
        """What such a change does, or ``None`` if it cannot be made on this base."""
        generator, broken = self.generator, self.commits[base]
        another = Fault("ValueError: regression")
        healthy = generator.choice([test for test in self.healthy if test not in broken])
        flaky = generator.choice(list(self.rates))
        fixed = {test: fault for test, fault in self.commits[base - 1].items() if test not in broken}
        worse = {
            test: Fault(fault.message, 1, fault.mean - generator.choice([5, 10, 50]), fault.noise)
            for test, fault in list(broken.items())[:1]
        }
        return {
            Kind.INNOCENT: {},
            Kind.HEALTHY: {healthy: another},
            Kind.FLAKY: {flaky: another},
            Kind.FLAKE_ERROR: {flaky: flake(1)},
            Kind.BROKEN: dict.fromkeys(worse, another) or None,
            Kind.NUMBER: worse or None,
            Kind.NO_BASE: fixed if fixed and base in self.without_run else None,
            Kind.RAISED: {healthy: flake(generator.choice(RAISED_RATES))},
            Kind.NEW_FLAKY: {NEW_TEST: flake(generator.choice(RAISED_RATES))},
        }[kind]

    def judge(self, base: int, regression: dict[str, Fault]) -> Judged:
        faults = self.usual | self.commits[base] | regression
        run_file = replace(self.run_file("head", base), pull_request=1)
        jobs: list[Job] = []
        statuses: list[Status] = []
        while len(jobs) <= RERUNS and statuses[-1:] in ([], [Status.RERUN]):
            results = self.with_retries(faults, run_file)
            while wanted := extra_tries(self.history, CONFIG, run_file, results):
                for test, tries in wanted.items():
                    for _ in range(tries):
                        self.try_once(test, faults[test], results, extra=True)
            jobs.append(self.job(results, len(jobs) + 1))
            run = replace(run_without_jobs(run_file), jobs=tuple(jobs))
            statuses.append(assess(run, history=self.history).status)
        failed = {test for test, tries in jobs[0].results.tries.items() if still_fails(tries)}
        by_name = Status.PASS if failed <= self.history.timeline(CONFIG).troubled.keys() else Status.FAIL
        tried = (each for job in jobs for test in regression for each in job.results.tries_of(test))
        return Judged(statuses[0], statuses[-1], by_name, any(each.outcome.failing for each in tried))

    def changes(self) -> Iterator[tuple[Kind, Judged]]:
        """The kinds that few bases allow are tried more often."""
        chances = dict.fromkeys(Kind, REGRESSION_CHANCE)
        chances |= {Kind.INNOCENT: CHANGE_CHANCE, Kind.NUMBER: 0.2, Kind.NO_BASE: 1.0, Kind.RAISED: 0.2}
        for number in range(COMMITS):
            self.commit()
            for kind in Kind if number >= FIRST_CHANGE else ():
                base = number - self.generator.randrange(BASE_LAG)
                if (
                    self.generator.random() < chances[kind]
                    and (made := self.regression(kind, base)) is not None
                ):
                    yield kind, self.judge(base, made)


def _share(statuses: list[Status], status: Status) -> str:
    hits = Counter(statuses)[status]
    return f"{hits} of {len(statuses):,} ({hits / max(len(statuses), 1):.1%})"


def figures(rates: dict[str, dict[str, float]], seed: int = 0) -> Iterator[Figure]:
    """``rates`` has, per project, those of its flaky tests."""
    judged: dict[Kind, list[Judged]] = defaultdict(list)
    innocent: dict[float, list[Judged]] = defaultdict(list)
    for name, tests in rates.items():
        for burst in BURSTS:
            for kind, each in Project(tests, burst, random.Random(f"{name} {burst} {seed}")).changes():
                (innocent[burst] if kind is Kind.INNOCENT else judged[kind]).append(each)
    peer = "excusing any test that has failed on trunk"
    for kind in list(Kind)[1:]:
        shown = [each for each in judged[kind] if each.showed_failure]
        yield Figure(
            f"Changes that {kind}, show it, and end as `pass`",
            _share([each.final for each in shown], Status.PASS),
            peer,
            _share([each.by_name for each in shown], Status.PASS),
        )
    for burst, changes in innocent.items():
        name = f"Innocent changes, where {burst:.0%} of flaky failures repeat, that"
        failing = _share([each.final for each in changes], Status.FAIL)
        yield Figure(
            f"{name} end as `fail`", failing, peer, _share([c.by_name for c in changes], Status.FAIL)
        )
        yield Figure(f"{name} need a rerun", _share([c.first for c in changes], Status.RERUN), peer, "none")


def read_rates() -> dict[str, dict[str, float]]:
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    if data := data_folder():
        with (data / "flaky-rates.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                failing, passing = int(row["NumFailingRuns"]), int(row["NumPassingRuns"])
                rates[row["Project"]][row["Test"].replace("#", "::")] = failing / (failing + passing)
    return rates


def measure() -> Iterator[Figure]:
    if rates := read_rates():
        yield from figures(rates)
    else:
        yield Figure("Verdict quality", "not measured", "", "needs --data")
