"""Each row of the verdict table, and the ways in which evidence can fall short."""

from datetime import date, timedelta

import pytest

from qtest.triage.assess import assess
from qtest.triage.assess.quarantine import Entry
from qtest.triage.config import Config
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Error, Outcome, Try
from qtest.triage.model.run import Run
from tests.triage.build import (
    OTHER,
    PASS,
    SKIP,
    START,
    TEST,
    change,
    fail,
    job,
    log,
    trunk,
    trunk_of,
    verdicts,
)

BOOM, BANG = fail("ValueError: boom at 0x7f01"), fail("KeyError: 'bang'")
NEW = ("fail", [(TEST, "new", False)])
BROKEN = ("pass", [(TEST, "broken_trunk", False)])
CONFIRMED = ("pass", [(TEST, "flaky", True)])
UNCONFIRMED = ("rerun", [(TEST, "flaky", False)])
GREEN = job({OTHER: [PASS]}, name="unit", config="unit")


def failing(*tries, **fields):
    return change(job({TEST: list(tries), OTHER: [PASS]}), **fields)


def reason(run, runs=()):
    return assess(run, trunk=runs).failures[0].reason


class TestNew:
    def test_without_history(self):
        assert verdicts(failing(BOOM)) == NEW

    @pytest.mark.parametrize(
        ("on_base", "said"),
        [([PASS], "passed on the base c1"), ([BANG], "fails in another way"), ([SKIP], "was skipped")],
    )
    def test_the_reason_says_what_the_base_did(self, on_base, said):
        assert verdicts(failing(BOOM), trunk_of(on_base)) == NEW
        assert said in reason(failing(BOOM), trunk_of(on_base))


class TestBrokenTrunk:
    def test_same_way_on_the_base(self):
        assert verdicts(failing(fail("ValueError: boom at 0x55ee")), trunk_of([BOOM, BOOM])) == BROKEN

    def test_tests_move_between_shards(self):
        base = trunk(1, job({TEST: [BOOM], OTHER: [PASS]}, name="another shard"))
        assert verdicts(failing(BOOM), [base]) == BROKEN

    def test_an_abbreviated_hash_finds_the_base(self):
        base = trunk(1, job({TEST: [BOOM]}), commit="abcdef1" + "0" * 33)
        assert "on the base abcdef1" in reason(failing(BOOM, base="abcdef1"), [base])

    def test_another_config_is_no_evidence(self):
        assert verdicts(failing(BOOM), [trunk(1, job({TEST: [BOOM]}, config="arm"))]) == NEW

    def test_a_pull_request_is_no_evidence(self):
        assert verdicts(failing(BOOM), [trunk(1, job({TEST: [BOOM]}), pull_request=0)]) == NEW

    def test_a_run_is_not_its_own_evidence(self):
        run = trunk(1, job({TEST: [BOOM]}), base="c1")
        assert verdicts(run, [run]) == NEW

    @pytest.mark.parametrize("states", [([BOOM], [PASS]), ([PASS], [PASS], [BOOM])])
    def test_a_breakage_before_or_after_the_base_excuses_nothing(self, states):
        assert verdicts(failing(BOOM, base="c2"), trunk_of(*states)) == NEW

    def test_a_base_that_passed_on_a_retry_is_not_broken(self):
        assert verdicts(failing(BOOM), trunk_of([BOOM, PASS])) == UNCONFIRMED

    def test_nor_is_one_that_passed_in_a_later_run(self):
        again = trunk(2, job({TEST: [PASS], OTHER: [PASS]}), commit="c1")
        assert verdicts(failing(BOOM), [*trunk_of([BOOM]), again]) == UNCONFIRMED

    def test_without_a_base_nothing_is_excused(self):
        assert verdicts(failing(BOOM, base=None), trunk_of([BOOM])) == NEW

    def test_the_nearest_earlier_run_stands_in_and_is_named(self):
        run = failing(BOOM, base="gone", time=START + timedelta(hours=2, minutes=30))
        report = assess(run, trunk=trunk_of([PASS], [BOOM], [BOOM]))
        assert (report.status, report.compared_with) == ("pass", "c2")
        assert "c2, the nearest earlier trunk run" in report.failures[0].reason

    def test_ancestry_outranks_time(self):
        assert (
            verdicts(failing(BOOM, base="gone", ancestors=("gone too", "c1")), trunk_of([PASS], [BOOM]))
            == NEW
        )

    def test_a_child_of_the_base_does_not_stand_in(self):
        child = trunk(2, job({TEST: [BOOM], OTHER: [PASS]}), base="gone")
        assert verdicts(failing(BOOM, base="gone"), [*trunk_of([PASS]), child]) == NEW

    def test_a_known_error_does_not_hide_a_new_one_in_the_same_test(self):
        report = assess(
            failing(fail("ValueError: boom at 0x7f01", "KeyError: 'bang'")), trunk=trunk_of([BOOM])
        )
        assert [(each.verdict, each.headline) for each in report.failures] == [("new", "KeyError: 'bang'")]

    def test_nor_one_more_subtest(self):
        assert verdicts(failing(fail("assert 1", "assert 2")), trunk_of([fail("assert 1")])) == NEW

    def test_failures_without_text_are_not_the_same(self):
        mute = Try(Outcome.FAILED, errors=(Error(""),))
        assert verdicts(failing(mute), trunk_of([mute])) == NEW


class TestFlaky:
    def test_a_passing_retry_confirms_and_warns_if_trunk_never_flaked(self):
        assert verdicts(failing(BOOM, PASS), trunk_of([PASS])) == CONFIRMED
        assert assess(failing(BOOM, PASS), trunk=trunk_of([PASS])).failures[0].warning
        assert not assess(failing(BOOM, PASS), trunk=trunk_of([BOOM, PASS])).failures[0].warning

    def test_a_passing_rerun_confirms(self):
        report = assess(change(job({TEST: [PASS]}, attempt=2), job({TEST: [BOOM]})))
        assert (report.status, report.counts.total, report.counts.flaky) == ("pass", 1, 1)

    @pytest.mark.parametrize(
        "second",
        [
            job({TEST: [SKIP], OTHER: [PASS]}, attempt=2),
            job({OTHER: [PASS]}, attempt=2),
            job({TEST: [PASS]}, name="twin"),
            job({TEST: [PASS]}, config="arm", attempt=2),
        ],
    )
    def test_what_is_no_passing_rerun(self, second):
        assert verdicts(change(job({TEST: [BOOM]}), second)) == NEW

    def test_a_failure_after_a_pass_stands(self):
        assert verdicts(change(job({TEST: [PASS]}), job({TEST: [BOOM]}, attempt=2))) == NEW

    def test_a_green_rerun_confirms_a_test_that_only_a_log_named(self):
        first = job(None, "failure", explanation=log("FAILED", Cause.TEST, tests={TEST: [BOOM]}))
        assert verdicts(change(first, job(None, "success", attempt=2))) == CONFIRMED

    def test_a_pass_alone_is_unconfirmed_until_order_is_ruled_out(self):
        assert verdicts(change(job({TEST: [BOOM, PASS]}, unreplayed={TEST}))) == UNCONFIRMED

    @pytest.mark.parametrize(("tries", "expected"), [(1, UNCONFIRMED), (3, UNCONFIRMED), (8, NEW)])
    def test_a_known_flake_excuses_only_a_plausible_streak(self, tries, expected):
        runs = trunk_of(*([[PASS]] * 19 + [[BOOM, PASS]]) * 2)
        assert verdicts(failing(*[BOOM] * tries), runs) == expected
        assert "flaked in 2 of 40 trunk runs" in reason(failing(*[BOOM] * tries), runs)

    def test_the_rate_counts_only_runs_in_which_the_test_ran(self):
        assert "1 of 2 trunk runs" in reason(failing(BOOM), trunk_of([PASS], [SKIP], [SKIP], [BOOM, PASS]))

    def test_a_known_flake_does_not_excuse_another_error(self):
        assert verdicts(failing(BOOM, BANG), trunk_of([PASS], [BOOM, PASS])) == NEW

    @pytest.mark.parametrize(("episodes", "expected"), [(2, NEW), (3, UNCONFIRMED)])
    def test_repeated_lone_failures_count_as_flakes(self, episodes, expected):
        assert verdicts(failing(BOOM), trunk_of([PASS], *[[BOOM], [PASS]] * episodes)) == expected

    def test_a_broken_stretch_is_no_flake(self):
        assert verdicts(failing(BOOM), trunk_of([PASS], *[[BOOM]] * 5, [PASS])) == NEW


def test_order_dependence_names_the_polluter_and_reproduces_with_it():
    report = assess(change(job({TEST: [BOOM, PASS]}, "failure", polluters={TEST: (OTHER,)})))
    (failure,) = report.failures
    assert (report.status, failure.verdict, report.counts.failed) == ("fail", "order_dependent", 1)
    assert OTHER in failure.reason
    assert failure.reproduce == f"pytest {OTHER} {TEST}"


class TestJobs:
    OUTAGE = log("curl: (6) Could not resolve host: example.org", Cause.INFRA)
    ERROR = log("conv.cpp:3:1: error: 'x' was not declared")

    def build(self, explanation, conclusion="failure", attempt=1):
        return job(None, conclusion, "build", "build", attempt, explanation)

    @pytest.mark.parametrize(
        "explanation", [None, Explanation(), log("exit code 1", Cause.OTHER, generic=True)]
    )
    def test_unexplained_is_unknown_even_if_the_base_was_too(self, explanation):
        jobs = self.build(explanation), GREEN
        assert verdicts(change(*jobs), [trunk(1, *jobs)]) == ("fail", [(None, "unknown", False)])

    def test_infra_asks_for_a_rerun_which_confirms_it(self):
        first, second = self.build(self.OUTAGE), self.build(None, "success", 2)
        assert verdicts(change(first, GREEN)) == ("rerun", [(None, "infra", False)])
        assert verdicts(change(first, second, GREEN)) == ("pass", [(None, "infra", True)])

    def test_an_outage_on_the_rerun_does_not_hide_the_first_failure(self):
        status, found = verdicts(change(self.build(self.ERROR), self.build(self.OUTAGE, attempt=2), GREEN))
        assert (status, [verdict for _, verdict, _ in found]) == ("fail", ["new", "infra"])

    def test_a_command_that_the_change_got_wrong_is_not_infra(self):
        run = change(
            self.build(log("pyhton: command not found", Cause.INFRA)),
            changed_files=(".github/workflows/ci.yml",),
        )
        assert verdicts(run) == ("fail", [(None, "new", False)])

    def test_a_build_error_on_the_base_excuses_only_itself(self):
        base = [trunk(1, self.build(self.ERROR), GREEN)]
        moved = log("conv.cpp:9:4: error: 'x' was not declared")
        assert verdicts(change(self.build(moved), GREEN), base) == ("pass", [(None, "broken_trunk", False)])
        more = log(moved.best.text, others=["pool.cpp:1:1: error: expected ';'"])
        (failure,) = assess(change(self.build(more), GREEN), trunk=base).failures
        assert (failure.verdict, failure.headline) == ("new", "pool.cpp:1:1: error: expected ';'")

    @pytest.mark.parametrize(
        ("explanation", "further"),
        [
            (log("E   ValueError: boom at 0x7f01", Cause.TEST, tests={TEST: [BOOM]}), []),
            (log("ValueError: boom at 0x7f01", Cause.INFRA), []),
            (log("a.py:1: error: Name 'x' is not defined", Cause.LINT), [(None, "new", False)]),
            (log("FAILED", Cause.TEST, tests={"b.py::test_b": [BANG]}), [("b.py::test_b", "new", False)]),
        ],
    )
    def test_a_known_test_failure_hides_nothing_else_in_the_log(self, explanation, further):
        run = change(job({TEST: [BOOM], OTHER: [PASS]}, explanation=explanation))
        assert verdicts(run, trunk_of([BOOM]))[1] == further + BROKEN[1]

    @pytest.mark.parametrize(
        "unaccounted",
        [
            job({TEST: [BOOM], OTHER: [PASS]}, "timed_out"),
            job({TEST: [BOOM, PASS], OTHER: [PASS]}, "failure"),
            job({TEST: [PASS], OTHER: [PASS]}, gaps=["cut short"]),
        ],
    )
    def test_excused_tests_do_not_account_for_these(self, unaccounted):
        status, found = verdicts(change(unaccounted), trunk_of([BOOM]))
        assert (status, found[0]) == ("fail", (None, "unknown", False))

    @pytest.mark.parametrize("conclusion", [None, "cancelled", "action_required"])
    def test_a_job_without_a_signal_asks_for_a_rerun(self, conclusion):
        assert verdicts(change(self.build(None, conclusion), GREEN)) == ("rerun", [])

    def test_a_build_error_explains_an_absent_report(self):
        unbuilt = job({}, "failure", explanation=self.ERROR, gaps=["no such file"])
        assert verdicts(change(unbuilt)) == ("fail", [(None, "new", False)])

    def test_an_unstable_job_does_not_block(self):
        run, config = change(self.build(self.ERROR), GREEN), Config(unstable_jobs=("bu*",))
        assert verdicts(run, config=config) == ("pass", [(None, "quarantined", False)])


class TestNoTests:
    @pytest.mark.parametrize("jobs", [(), (job({}),), (job(None, "success"),), (job({}), GREEN)])
    def test_never_pass(self, jobs):
        assert verdicts(Run("1", "c", jobs)) == ("fail", [(None, "missing", False)])

    def test_unless_nobody_expects_any(self):
        assert verdicts(change(job(None, "success")), expect_tests=False) == ("pass", [])
        assert verdicts(change(job({})), expect_tests=False)[0] == "fail"


class TestQuarantine:
    TODAY = date(2027, 1, 2)

    def judged(self, run, **changes):
        fields = {"test": TEST, "config": "x*", "signature": "ValueError: boom at 0x1", "expires": self.TODAY}
        return assess(run, quarantine=[Entry(reason="a race", **fields | changes)], today=self.TODAY)

    def test_a_live_entry_excuses(self):
        report = self.judged(failing(BOOM))
        assert (report.status, report.failures[0].reason) == ("pass", "quarantined until 2027-01-02: a race")

    @pytest.mark.parametrize(
        ("changes", "note"),
        [
            ({"expires": date(2027, 1, 1)}, "expired on 2027-01-01"),
            ({"config": "arm"}, "matches no test"),
            ({"test": "gone.py::test"}, "matches no test"),
        ],
    )
    def test_a_stale_entry_is_reported_and_excuses_nothing(self, changes, note):
        report = self.judged(failing(BOOM), **changes)
        assert report.status == "fail"
        assert any(note in each for each in report.notes)

    def test_another_error_is_not_covered(self):
        assert self.judged(failing(BANG, BOOM)).status == "fail"


def test_one_cause_is_one_group_with_what_it_shares():
    tests = {
        f"test_ops.py::Test{op}::test_{op}_{backend}": [
            fail(f"AssertionError: {op} on {backend}, sample [{'xy'[index % 2]}]: {index} steps off")
            if backend == "qnnpack"
            else PASS
        ]
        for index, op in enumerate(f"op{number}{'_relu' * (number % 2)}" for number in range(500))
        for backend in ("x86", "qnnpack")
    }
    report = assess(change(job(tests | {TEST: [BANG]})))
    assert [(len(group.failures), group.shared) for group in report.groups] == [
        (500, ("only on qnnpack",)),
        (1, ()),
    ]


class TestWhatCouldHideAFailure:
    KNOWN = "tests/test_conv.py::TestConv::test_pad[a]"

    @pytest.mark.parametrize(
        ("logged", "is_further"),
        [
            ("pkg/tests/test_conv.py::TestConv::test_pad[a]", False),
            ("tests.test_conv.TestConv::test_pad[a]", False),
            ("tests/test_conv.py::TestConv::test_pad[b]", True),
            ("tests/test_conv.py::TestPool::test_pad[a]", True),
            (OTHER, True),
        ],
    )
    def test_a_log_names_a_test_that_the_report_does_not_fail(self, logged, is_further):
        explanation = log("FAILED", Cause.TEST, tests={logged: [BANG]})
        _, found = verdicts(change(job({self.KNOWN: [BOOM], OTHER: [PASS]}, explanation=explanation)))
        assert {test for test, _, _ in found} == {self.KNOWN, *[logged] * is_further}

    def test_a_known_failure_that_stopped_the_runner(self):
        stopped = job(
            {TEST: [BOOM], OTHER: [PASS]}, explanation=Explanation(stopped="stopping after 1 failure")
        )
        assert verdicts(change(stopped), trunk_of([BOOM])) == ("fail", [(None, "missing", False), *BROKEN[1]])

    def test_a_known_collection_error_that_let_nothing_run(self):
        nothing = job({"test_a.py": [BOOM]})
        assert verdicts(change(nothing), [trunk(1, nothing)])[0] == "fail"

    @pytest.mark.parametrize(("first", "status"), [("cancelled", "rerun"), ("failure", "fail")])
    @pytest.mark.parametrize("second", ["skipped", "neutral"])
    def test_a_rerun_without_a_signal(self, first, second, status):
        assert verdicts(change(job(None, first), job(None, second, attempt=2), GREEN))[0] == status

    def test_a_bare_kill_of_something_else(self):
        def killed(command):
            finding = Finding(2, "Killed", Cause.CRASH, (command, "Killed"), 1)
            return job(None, "failure", explanation=Explanation(finding)), GREEN

        base = [trunk(1, *killed("+ make docs"))]
        assert verdicts(change(*killed("+ make docs")), base)[0] == "pass"
        assert verdicts(change(*killed("+ make wheel")), base)[0] == "fail"

    def test_a_job_that_fails_every_rerun_is_no_flake(self):
        def attempts(number):
            return [
                job(None, "failure", attempt=n, explanation=log("ld: error")) for n in range(1, number + 1)
            ]

        runs = [trunk(1, *attempts(1), job(None, "success", attempt=2), GREEN)]
        assert [verdicts(change(*attempts(n), GREEN), runs)[0] for n in (1, 2)] == ["rerun", "fail"]

    def test_an_old_commit_that_was_run_again_does_not_stand_in(self):
        again = trunk(3, job({TEST: [BOOM], OTHER: [PASS]}), commit="c1")
        assert verdicts(failing(BOOM, base="gone"), [*trunk_of([BOOM], [PASS]), again]) == NEW


class TestWhatCouldBlameAnInnocentChange:
    def test_retries_whose_errors_were_not_recorded(self):
        mute = Try(Outcome.FAILED, errors=(Error(""),))
        assert verdicts(failing(mute, mute, BOOM), trunk_of([mute, mute, BOOM])) == BROKEN

    def test_a_module_that_can_be_collected_again(self):
        broken, mended = {"test_a.py": [BOOM]}, {"test_a.py::test_b": [PASS]}
        assert verdicts(change(job(mended)), [trunk(1, job(broken))]) == ("pass", [])
        assert verdicts(change(job(broken), job(mended, attempt=2))) == (
            "pass",
            [("test_a.py", "flaky", True)],
        )
