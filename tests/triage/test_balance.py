"""Take any passing run, add one further failure of any kind, and it no longer passes."""

import random
from copy import deepcopy
from datetime import date

import pytest
from msgspec.structs import replace

from qtest.triage.assess import assess
from qtest.triage.assess.quarantine import Entry
from qtest.triage.history import open_history
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Error, Outcome, Shard, Try
from tests.triage.build import PASS, SKIP, change, fail, job, log, trunk

SCENES = 40
BROKEN, FLAKE, HELD = fail("AssertionError: SQNR 19.9 dB"), fail("OSError: reset"), fail("KeyError: 'held'")
GATE = Error("Total coverage: 85.2%", where="session")
FRESH = fail("TypeError: fresh")
# What a test may do without failing the run, on trunk and here alike.
HABITS = {
    "steady": [PASS],
    "skipped": [SKIP],
    "broken": [BROKEN] * 3,
    "flaky": [FLAKE, PASS],
    "quarantined": [HELD] * 3,
}


class Scene:
    """A change that passes, with any mix of excused failures in one or two configs of one or two jobs."""

    def __init__(self, seed):
        self.generator = generator = random.Random(seed)
        self.jobs, self.quarantine = [], []
        for config in ["x86", "arm"][: generator.randint(1, 2)]:
            for shard in range(generator.randint(1, 2)):
                self.jobs.append(self._job(config, shard))
        self.history = open_history(None)
        for number in range(1, generator.randint(2, 30)):
            self.history.record(trunk(number, *self.jobs))
        if generator.random() < 0.3:
            lost = job(None, "failure", explanation=log("No space left on device", Cause.INFRA))
            first = self.jobs[0]
            self.jobs[:1] = [replace(first, attempt=2), replace(lost, name=first.name, config=first.config)]

    def _job(self, config, shard):
        habits = ["steady", *self.generator.sample(sorted(HABITS), self.generator.randint(0, 4))]
        tests = {f"test_{shard}_{habit}.py::test_{habit}": HABITS[habit] for habit in habits}
        for test in tests:
            if test.endswith("quarantined"):
                self.quarantine.append(Entry(test, config, "KeyError: 'held'", "r", date.max))
        if self.generator.random() < 0.3:
            return job(tests, "failure", f"{config} {shard}", config, errors=[GATE])
        return job(tests, name=f"{config} {shard}", config=config)

    def status(self, add_failure=lambda target: [target]):
        target, *others = deepcopy(self.jobs)
        run = change(*add_failure(target), *others)
        return assess(run, history=self.history, quarantine=self.quarantine).status


def steady(target):
    return next(test for test in target.results.passed)


def with_tries(*tries, test=None, **fields):
    """The steady test, or a new one, has these tries. ``fields`` say more about it."""

    def add(target):
        name = test or steady(target)
        target.results.passed.pop(name, None)
        target.results.tries[name] = list(tries)
        for field, value in fields.items():
            setattr(target.results, field, {name} if value is True else {name: value})
        return [target]

    return add


def with_results(**fields):
    def add(target):
        for field, more in fields.items():
            old = getattr(target.results, field)
            setattr(target.results, field, old | more if isinstance(more, set) else old + more)
        return [target]

    return add


def with_job(**fields):
    return lambda target: [replace(target, **{"conclusion": "failure"} | fields)]


def beside(*others):
    return lambda target: [target, *others]


def in_each_failure(change_try):
    """Every try that fails does so in a further way. If none does, the steady test fails."""

    def add(target):
        failing = [tries for tries in target.results.tries.values() if tries[-1].outcome.failing]
        for tries in failing:
            tries[:] = [change_try(each) for each in tries]
        return [target] if failing else with_tries(FRESH)(target)

    return add


def vanished(target):
    del target.results.passed[steady(target)]
    return [target]


def passed_in_another_job(target):
    other = job({steady(target): [PASS]}, name="other", config=target.config, attempt=3)
    return [*with_tries(FRESH)(target), other]


def passed_with_another_seed(target):
    rerun = replace(deepcopy(target), attempt=3)
    target.results.seeds, rerun.results.seeds = {"seed": "1"}, {"seed": "2"}
    return [*with_tries(FRESH)(target), rerun]


def extra(attempt):
    return replace(attempt, extra=True)


FURTHER_FAILURES = {
    "a failed test": with_tries(FRESH),
    "a crash": with_tries(Try(Outcome.CRASHED, errors=(Error("SIGSEGV"),))),
    "a failure without text": with_tries(Try(Outcome.FAILED)),
    "a failure that is then skipped": with_tries(FRESH, SKIP),
    "another test's known error": with_tries(BROKEN, BROKEN),
    "a new test with a known error": with_tries(BROKEN, test="test_new.py::test_new"),
    "a module that cannot be collected": with_tries(FRESH, test="test_new.py"),
    "a flake in a new test": with_tries(FLAKE, PASS, test="test_new.py::test_new"),
    "a new test that fails an extra try": with_tries(PASS, extra(FLAKE), test="test_new.py::test_new"),
    "a steady test that flakes often": with_tries(FLAKE, PASS, *map(extra, [FLAKE, PASS] * 10)),
    "a pass in doubt": with_tries(FRESH, PASS, doubts="the run left a file"),
    "a pass without a replay": with_tries(FRESH, PASS, unreplayed=True),
    "a polluter": with_tries(FRESH, PASS, polluters=("test_other.py::test_other",)),
    "a test that is held back": with_tries(SKIP, test="test_new.py::test_new", held_back="it flaked"),
    "a file that is all skipped": with_tries(SKIP),
    "a file that vanished": vanished,
    "a pass in another job": passed_in_another_job,
    "a pass with another seed": passed_with_another_seed,
    "a second error": in_each_failure(lambda each: replace(each, errors=(*each.errors, *FRESH.errors))),
    "a worse number": in_each_failure(lambda each: fail("AssertionError: SQNR -35.0 dB")),
    "a gate": with_results(errors=[Error("pytest exited with status 1", where="session")]),
    "a worse gate": with_results(errors=[replace(GATE, message="Total coverage: 12.0%")]),
    "a cut report": with_results(gaps=["cut short"]),
    "a test that never reported": with_results(expected={"test_new.py::test_new"}),
    "a timeout": with_job(conclusion="timed_out"),
    "a job that could not start": with_job(conclusion="startup_failure"),
    "a cancelled job": with_job(conclusion="cancelled"),
    "another failed step": with_job(step="Run mypy"),
    "a lint error": with_job(explanation=log("a.py:1: error: no name 'x'", Cause.LINT)),
    "a test that only the log names": with_job(explanation=log("x", Cause.TEST, tests={"b.py::b": [FRESH]})),
    "a further exit status": with_job(
        explanation=Explanation(
            Finding(1, "exit code 1", Cause.OTHER, generic=True),
            (Finding(9, "exit code 137", Cause.OTHER, generic=True),),
        )
    ),
    "more failures than are named": with_job(explanation=Explanation(failure_count=99)),
    "a runner that stopped early": with_job(explanation=Explanation(stopped="stopping after 1 failure")),
    "a job without a log": beside(job(None, "failure", "docs", "docs")),
    "a pending job": beside(job(None, None, "docs", "docs")),
    "a report without tests": beside(job({}, name="more", config="more")),
    "an absent shard": beside(job({"a.py::a": [PASS]}, name="more", config="more", shard=Shard(1, 2))),
    "an outage": beside(job(None, "failure", "docs", "docs", explanation=log("disk full", Cause.INFRA))),
}


@pytest.fixture(scope="module")
def scenes():
    return [Scene(seed) for seed in range(SCENES)]


def test_the_scenes_pass(scenes):
    assert {scene.status() for scene in scenes} == {"pass"}


@pytest.mark.parametrize("kind", FURTHER_FAILURES)
def test_one_further_failure_ends_the_pass(scenes, kind):
    passing = [seed for seed, scene in enumerate(scenes) if scene.status(FURTHER_FAILURES[kind]) == "pass"]
    assert not passing
