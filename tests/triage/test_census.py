"""No test is lost silently."""

import pytest

from qtest.triage.assess import assess
from qtest.triage.assess.changed_files import ChangedFiles
from qtest.triage.config import Config
from qtest.triage.model.findings import Cause
from qtest.triage.model.results import Outcome, Shard, Try
from qtest.triage.readers.merging import separate_runs
from tests.triage.build import OTHER, PASS, SKIP, TEST, change, fail, job, log, trunk, verdicts

POOL = "tests/test_pool.py::TestPool::test_max"
BASE = [trunk(1, job({TEST: [PASS], OTHER: [PASS], POOL: [PASS]}))]
PASSES = ("pass", [])


def lost(*tests):
    return "fail", [(test, "missing", False) for test in tests]


def shard(index, tests, digest="d", plan=(), **fields):
    tests = {test: [PASS] for test in tests}
    return job(tests, name=f"shard {index}", shard=Shard(index, 2, digest, plan), **fields)


def test_a_collected_test_that_never_reported():
    assert verdicts(change(job({TEST: [PASS]}, expected={TEST, OTHER}))) == lost(OTHER)


def test_a_rerun_makes_up_for_it():
    first = job({TEST: [PASS]}, "failure", expected={TEST, OTHER})
    assert verdicts(change(first, job({TEST: [PASS], OTHER: [PASS]}, attempt=2))) == PASSES


@pytest.mark.parametrize(
    ("conclusion", "explanation"),
    [(None, None), ("cancelled", None), ("failure", log("disk full", Cause.INFRA))],
)
def test_tests_lost_to_a_job_count_under_that_job(conclusion, explanation):
    run = change(
        job({TEST: [PASS]}, conclusion, explanation=explanation, expected={TEST, POOL}, gaps=["cut"])
    )
    status, found = verdicts(run, BASE)
    assert (status, {verdict for _, verdict, _ in found} - {"infra"}) == ("rerun", set())


def test_an_absent_shard_is_named_with_its_planned_tests():
    assert verdicts(change(shard(1, [TEST]))) == lost(None)
    assert verdicts(change(shard(1, [TEST], plan=((TEST,), (OTHER, POOL))))) == lost(OTHER, POOL)


def test_a_pending_job_may_be_the_absent_shard():
    assert verdicts(change(shard(1, [TEST]), job(None, None, name="test (2)", config="test (2)"))) == (
        "rerun",
        [],
    )


def test_shards_must_have_divided_the_same_tests():
    assert verdicts(change(shard(1, [TEST]), shard(2, [OTHER]))) == PASSES
    assert verdicts(change(shard(1, [TEST]), shard(2, [OTHER], digest="e"))) == lost(None)


def test_shards_started_by_hand_are_recorded_as_one_run():
    shards = [shard(1, [TEST]), shard(2, [OTHER]), shard(2, [OTHER]), shard(1, [TEST], digest="e")]
    runs = separate_runs(trunk(number, each, commit="c") for number, each in enumerate(shards))
    assert [len(run.jobs) for run in runs] == [2, 1, 1]


def test_a_shard_alone_answers_only_for_itself_and_may_be_empty():
    assert verdicts(change(shard(1, [])), BASE, own_shard=True) == PASSES
    assert verdicts(change(shard(1, []), shard(2, []))) == lost(None)


@pytest.mark.parametrize("now", [{}, {POOL: [SKIP]}])
def test_a_class_that_runs_nothing_now_is_missing_unless_its_file_changed(now):
    tests = job({TEST: [PASS]} | now)
    assert verdicts(change(tests), BASE) == lost(POOL)
    assert verdicts(change(tests, changed_files=("tests/test_pool.py",)), BASE) == PASSES


def test_a_class_that_was_skipped_on_the_base_is_not_missed():
    assert verdicts(change(job({TEST: [PASS]})), [trunk(1, job({TEST: [PASS], POOL: [SKIP]}))]) == PASSES


def test_a_config_that_did_not_run():
    base = [
        trunk(
            1,
            job({TEST: [PASS]}),
            job({TEST: [PASS], POOL: [PASS]}, config="arm"),
            job(None, "success", config="mypy"),
        )
    ]
    run = change(job({TEST: [PASS]}), job(None, "skipped", config="mypy"))
    assert verdicts(run, base) == lost(POOL)
    assert assess(run, trunk=base).changes.absent_configs == ("arm", "mypy")
    assert verdicts(run, base, config=Config(optional_configs=("a*",))) == PASSES


def test_changes_against_the_base():
    added = "tests/test_pool.py::TestPool::test_avg"
    changes = assess(change(job({TEST: [PASS], OTHER: [SKIP], added: [PASS]})), trunk=BASE).changes
    assert (changes.added, changes.removed, changes.newly_skipped) == tuple(
        (("x86", test),) for test in (added, POOL, OTHER)
    )


@pytest.mark.parametrize(
    ("owner", "source", "changed", "expected"),
    [
        ("tests/test_a.py::TestA", "", "pkg/tests/test_a.py", True),
        ("tests/test_a.py::TestA", "", "other/test_a.py", False),
        ("tests/test_a.py::TestA", "", "tests/test_ab.py", False),
        ("org.x.ATest$Inner", "", "src/test/java/org/x/ATest.java", True),
        ("org.x.ATest", "", "src/test/java/org/x/BTest.java", False),
        ("suite.checks.TestA", "", "suite/checks.py", True),
        ("tests/test_a.py::TestA", "", "tests/test_a.json", False),
        ("Acme.Tests.PoolTests", "", "test/PoolTests.cs", True),
        ("Acme.Tests.PoolTests", "", "src/Acme.cs", False),
        ("example.org/m/pool", "", "pool/max_test.go", True),
        ("example.org/m/pool", "", "conv/pad_test.go", False),
        ("login.spec.ts", "", "e2e/login.spec.ts", True),
        ("Quant", "", "src/quant_test.cc", True),
        ("Quant", "", "src/quant.cc", False),
        ("Quant", "/build/src/q.cc", "src/q.cc", True),
        ("Quant", "src/q.cc", "src/r.cc", False),
    ],
)
def test_which_file_defines_a_class(owner, source, changed, expected):
    assert bool(ChangedFiles([changed]).defining(owner, source)) is expected


class TestRenamedFile:
    OLD, NEW = "tests/test_pool.py", "tests/pool_tests.py"
    REST = (TEST, OTHER)

    def run(self, *tests, **fields):
        return change(job(dict.fromkeys((*self.REST, *tests), (PASS,))), **fields)

    def test_to_a_name_that_is_not_collected(self):
        assert verdicts(self.run(changed_files=(self.OLD, self.NEW)), BASE) == lost(POOL)
        told = self.run(changed_files=(self.OLD, "attic/x.py"), renamed_files={self.OLD: "attic/x.py"})
        assert verdicts(told, BASE) == lost(POOL)

    @pytest.mark.parametrize("changed", [(OLD, NEW), (NEW,)])
    def test_to_one_that_is(self, changed):
        report = assess(self.run(POOL.replace(self.OLD, self.NEW), changed_files=changed), trunk=BASE)
        assert (report.status, report.changes.removed) == ("pass", ())

    def test_deleting_it_with_its_subject_is_no_rename(self):
        report = assess(self.run(changed_files=(self.OLD, "src/pool.py")), trunk=BASE)
        assert (report.status, report.changes.removed) == ("pass", (("x86", POOL),))


@pytest.mark.parametrize("now", [{}, {POOL: [SKIP]}, {POOL: [Try(Outcome.XFAILED)]}])
def test_tests_given_up_on_purpose_can_be_made_to_block(now):
    run = change(job({TEST: [PASS], OTHER: [PASS]} | now), changed_files=("tests/test_pool.py",))
    assert verdicts(run, BASE) == PASSES
    assert verdicts(run, BASE, config=Config(block_removed_tests=True)) == lost(POOL)


@pytest.mark.parametrize("choice", [{"scope": {"tests/test_conv.py"}}, {"deselected": {POOL}}])
def test_a_subset_is_not_selected(choice):
    report = assess(change(job({TEST: [PASS], OTHER: [PASS]}, **choice)), trunk=BASE)
    assert (report.status, report.not_selected, report.changes.removed) == ("pass", 1, ())


def test_a_rerun_of_the_failures_does_not_excuse_what_the_first_attempt_lost():
    first, second = job({TEST: [fail()], OTHER: [PASS]}), job({TEST: [PASS]}, attempt=2, scope={TEST})
    assert (POOL, "missing", False) in verdicts(change(first, second), BASE)[1]


def test_a_known_failure_that_stopped_the_runner_within_its_class():
    base = [trunk(1, job({TEST: [fail()], OTHER: [PASS]}))]
    assert (OTHER, "missing", False) in verdicts(change(job({TEST: [fail()]})), base)[1]


def test_a_test_that_waited_for_another_shard_must_run_somewhere():
    waiting = job({TEST: [PASS], OTHER: [SKIP]}, held_back={OTHER: "its prerequisite ran elsewhere"})
    assert verdicts(change(waiting)) == lost(OTHER)
    assert verdicts(change(waiting, job({OTHER: [PASS]}, name="other"))) == PASSES


def test_an_unstable_job_excuses_nothing_that_its_config_lacks():
    run = change(job({TEST: [PASS]}, name="rocm"), job({OTHER: [PASS]}))
    assert verdicts(run, BASE, config=Config(unstable_jobs=("rocm",))) == lost(POOL)


def test_a_namesake_in_another_config_is_no_move():
    namesake = job({POOL.replace("test_pool", "test_gpu"): [PASS]}, name="gpu", config="gpu")
    base = [trunk(1, *BASE[0].jobs, namesake)]
    assert verdicts(change(job({TEST: [PASS], OTHER: [PASS]}), namesake), base) == lost(POOL)


def test_a_pending_job_may_share_the_config():
    run = change(job({TEST: [PASS]}), job(None, None, name="second", config="second"))
    assert verdicts(run, BASE) == ("rerun", [])
