"""A retry is an experiment: what a later pass proves, and when flakiness is the change's."""

import pytest
from msgspec.structs import replace

from qtest.triage.assess import assess
from qtest.triage.assess.extra_tries import extra_tries, further_retries
from qtest.triage.formats.run_file import RunFile
from qtest.triage.history import open_history
from qtest.triage.model.results import Error
from tests.triage.build import OTHER, PASS, TEST, change, fail, job, results, trunk_of, verdicts

BOOM = fail()
NEW = ("fail", [(TEST, "new", False)])
CONFIRMED = ("pass", [(TEST, "flaky", True)])
UNCONFIRMED = ("rerun", [(TEST, "flaky", False)])
STEADY = trunk_of(*[[PASS]] * 40)
ADDED = "tests/test_conv.py::TestConv::test_added"
HEAD = RunFile("pr", "head", (), pull_request=7, base="c1")


def job_with(tries, **fields):
    return job({TEST: tries, OTHER: [PASS]}, **fields)


def extra(*tries):
    return [replace(each, extra=True) for each in tries]


def history_of(runs):
    return open_history(None).including(runs)


class TestDoubt:
    def doubted(self, **fields):
        return job_with([BOOM, PASS], doubts={TEST: "the run left made.txt"}, **fields)

    @pytest.mark.parametrize("conclusion", ["success", "failure"])
    def test_confirms_nothing_and_says_what_differed(self, conclusion):
        run = change(self.doubted(conclusion=conclusion))
        assert verdicts(run, trunk_of([BOOM, PASS])) == UNCONFIRMED
        assert "made.txt" in assess(run).failures[0].reason

    def test_the_rerun_decides(self):
        assert verdicts(change(self.doubted(), job_with([PASS], attempt=2))) == CONFIRMED
        assert verdicts(change(self.doubted(), self.doubted(attempt=2))) == NEW

    def test_trunks_own_doubtful_pass_is_neither_a_breakage_nor_a_replay(self):
        base = [replace(STEADY[0], jobs=(job_with([BOOM, PASS], unreplayed={TEST}),))]
        assert verdicts(change(job_with([BOOM])), base) == UNCONFIRMED
        assert verdicts(change(job_with([BOOM, PASS], unreplayed={TEST})), base) == UNCONFIRMED
        assert (
            verdicts(change(job_with([BOOM, PASS], unreplayed={TEST})), trunk_of([BOOM, PASS])) == CONFIRMED
        )

    @pytest.mark.parametrize(
        ("field", "name", "expected"),
        [
            ("seeds", "--randomly-seed", UNCONFIRMED),
            ("environment", "torch", UNCONFIRMED),
            ("environment", "cpu_features", UNCONFIRMED),
            ("environment", "cpu", CONFIRMED),
        ],
    )
    def test_a_rerun_that_differs(self, field, name, expected):
        first, second = (
            job_with([BOOM], **{field: {name: "1"}}),
            job_with([PASS], attempt=2, **{field: {name: "2"}}),
        )
        assert verdicts(change(first, second)) == expected


@pytest.mark.parametrize("again", [[BOOM], [BOOM, PASS]])
def test_a_known_flake_whose_first_try_fails_again_in_the_rerun(again):
    runs = trunk_of([PASS], [BOOM, PASS])
    assert verdicts(change(job_with([BOOM]), job_with(again, attempt=2)), runs) == NEW


def test_a_flake_settles_no_gate():
    gate = Error("Required test coverage of 90% not reached", where="session")
    status, found = verdicts(change(job_with([BOOM, PASS], conclusion="failure", errors=[gate])))
    assert (status, found) == ("fail", [(None, "new", False), (TEST, "flaky", True)])


def test_repeat_excuses_nothing():
    run = change(job_with([BOOM, PASS, PASS, PASS], repeats=4))
    assert verdicts(run, trunk_of([BOOM, PASS])) == NEW
    assert "1 of 4 tries" in assess(run).failures[0].reason


def test_without_a_history_nothing_speaks_of_trunk():
    report = assess(change(job_with([BOOM, PASS]), job({ADDED: [BOOM]}, name="other")))
    said = [*report.notes, *(each.reason + each.warning for each in report.failures)]
    assert ("trunk" in " ".join(said).lower(), report.nothing_compared) == (False, False)


class TestRates:
    def test_a_rare_first_flake_passes(self):
        assert verdicts(change(job_with([BOOM, BOOM, PASS, *extra(*[PASS] * 30)])), STEADY) == CONFIRMED

    def test_one_more_burst_is_not_a_rate(self):
        tries = [BOOM, PASS, *extra(*[PASS] * 15, BOOM, BOOM, BOOM, *[PASS] * 12)]
        assert verdicts(change(job_with(tries)), STEADY) == CONFIRMED

    @pytest.mark.parametrize(
        "tries",
        [
            [BOOM, PASS, *extra(*[BOOM, PASS, PASS] * 5)],
            [BOOM, PASS, *extra(*[BOOM] * 30)],
            [*[BOOM] * 8, PASS],
        ],
    )
    def test_far_more_often_than_on_trunk(self, tries):
        assert verdicts(change(job_with(tries)), STEADY) == NEW
        assert verdicts(change(job_with(tries)), trunk_of(*[[*[BOOM] * 6, PASS]] * 9)) == CONFIRMED


class TestTriesThatTriageAsksFor:
    def spent(self, runs, tests, outcome):
        """How many extra tries each test gets, if each has that outcome."""
        made, history = results(tests), history_of(runs)
        while wanted := extra_tries(history, "x86", HEAD, made):
            for test in wanted:
                made.add(test, *extra(outcome))
        return {test: n for test in tests if (n := sum(each.extra for each in made.tries_of(test)))}

    def test_a_new_test_until_it_fails(self):
        tests = {TEST: [PASS], ADDED: [PASS]}
        assert self.spent(STEADY, tests, PASS) == {ADDED: 5}
        assert self.spent(STEADY, tests, BOOM) == {ADDED: 1}
        assert self.spent([], tests, PASS) == {}

    def test_a_first_flake_until_its_rate_is_clear(self):
        assert self.spent(STEADY, {TEST: [BOOM, PASS]}, PASS) == {TEST: 30}
        assert self.spent(STEADY, {TEST: [BOOM, PASS]}, BOOM)[TEST] < 10
        assert self.spent(trunk_of([PASS], [BOOM, PASS]), {TEST: [BOOM, PASS]}, PASS) == {}

    def test_a_frequent_flake_is_retried_while_that_could_blame_nobody(self):
        runs = trunk_of(*[[PASS], [BOOM, PASS]] * 5)
        made, history = results({TEST: [BOOM] * 3, OTHER: [BOOM] * 3}), history_of(runs)
        while wanted := further_retries(history, "x86", HEAD, made):
            assert wanted == [TEST]
            made.add(TEST, BOOM)
        assert verdicts(change(job_with(made.tries[TEST])), runs) == UNCONFIRMED
        assert verdicts(change(job_with([*made.tries[TEST], BOOM])), runs) == NEW


def test_a_rerun_without_a_report_does_not_make_up_for_a_cut_one():
    first, second = job({TEST: [PASS]}, "failure", gaps=["cut short"]), job(None, "success", attempt=2)
    assert verdicts(change(first, second)) == ("fail", [(None, "unknown", False)])
