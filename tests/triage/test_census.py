"""No test is lost silently."""

import pytest

from qtest.triage.assess import assess
from qtest.triage.assess.vanished import ChangedFiles
from qtest.triage.config import Config
from qtest.triage.model.findings import Cause
from qtest.triage.model.results import Shard
from qtest.triage.readers.merging import separate_runs
from tests.triage.build import OTHER, PASS, SKIP, TEST, change, job, log, trunk, verdicts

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
    assert ChangedFiles([changed]).define(owner, source) is expected
