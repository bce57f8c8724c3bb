"""Which trunk runs are evidence, and what they can excuse."""

import pytest
from msgspec.structs import replace

from qtest.triage.assess import assess
from qtest.triage.history import open_history
from qtest.triage.model.findings import Cause
from qtest.triage.model.results import Shard
from tests.triage.build import OTHER, PASS, TEST, change, fail, job, log, trunk, trunk_of, verdicts

BOOM = fail()
NEW = ("fail", [(TEST, "new", False)])
BROKEN = ("pass", [(TEST, "broken_trunk", False)])
MAYBE_BROKEN = ("rerun", [(TEST, "broken_trunk", False)])
FAILING = job({TEST: [BOOM], OTHER: [PASS]})


def test_trunk_stays_red():
    assert verdicts(trunk(2, FAILING, base="c1"), trunk_of([BOOM])) == NEW


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([[BOOM], [BOOM]], BROKEN),
        ([[BOOM]], MAYBE_BROKEN),
        ([[BOOM], [PASS]], NEW),
        ([[BOOM], [fail("KeyError")]], NEW),
        ([[PASS], [BOOM]], NEW),
    ],
)
def test_a_base_without_a_run_needs_both_neighbours(runs, expected):
    assert verdicts(change(FAILING, base="gone", ancestors=("c1",)), trunk_of(*runs)) == expected


def test_a_base_whose_shard_never_reported_has_no_run_of_its_tests():
    half = trunk(2, job({OTHER: [PASS]}, shard=Shard(1, 2)))
    assert verdicts(change(FAILING, base="c2"), [*trunk_of([BOOM]), half]) == MAYBE_BROKEN
    lost = change(job({"other.py::test": [PASS]}), base="c2")
    assert (TEST, "missing", False) in verdicts(lost, [*trunk_of([PASS]), half])[1]


def test_main_is_no_evidence_for_a_release_branch():
    main = [replace(run, branch="main") for run in trunk_of([BOOM], [BOOM], [BOOM, PASS])]
    forked = change(FAILING, base="on release", ancestors=("c1",), base_branch="release")
    assert verdicts(forked, main) == MAYBE_BROKEN
    assert verdicts(replace(forked, ancestors=()), main) == NEW


def test_a_sibling_of_the_base_does_not_come_after_it():
    runs = [*trunk_of([BOOM]), trunk(2, FAILING, base="c1")]
    assert verdicts(change(FAILING, base="gone", ancestors=("c1",)), runs) == MAYBE_BROKEN


@pytest.mark.parametrize(("neighbour", "verdict"), [([PASS], "flaky"), ([BOOM], "broken_trunk")])
def test_a_base_failure_that_a_flake_explains_needs_a_neighbour(neighbour, verdict):
    for runs, base in (([neighbour, [BOOM]], "c4"), ([[BOOM], neighbour], "c3")):
        found = verdicts(change(FAILING, base=base), trunk_of([BOOM, PASS], [PASS], *runs))[1]
        assert found == [(TEST, verdict, False)]


@pytest.mark.parametrize("heading", ["<NO_OTHER_FAILURES>", "Failures:", "Test failed", "======"])
def test_a_heading_is_no_signature(heading):
    jobs = job(None, "failure", "smoke", "smoke", explanation=log(heading, Cause.TEST)), job({OTHER: [PASS]})
    (failure,) = assess(change(*jobs), trunk=[trunk(1, *jobs)]).failures
    assert (failure.verdict, failure.signature) == ("new", "")


def test_under_a_heading_the_end_of_the_output_counts():
    def ctest(error):
        return [fail("Failed", detail=f"Running main\nSet-up\n1 suite\nRun\nConv.Pad\n{error}")] * 2

    statuses = [verdicts(change(job({TEST: ctest(e), OTHER: [PASS]})), trunk_of(ctest("a")))[0] for e in "ab"]
    assert statuses == ["pass", "fail"]


class TestRenamed:
    RENAMED = "tests/test_conv.py::TestConv::test_padding_x86"
    MOVED = "tests/test_moved.py::TestConv::test_pad_x86"

    def verdicts(self, tests, runs=([BOOM],)):
        run = change(
            job(tests | {OTHER: [PASS]}), changed_files=("tests/test_conv.py", "tests/test_moved.py")
        )
        return [verdict for _, verdict, _ in verdicts(run, trunk_of(*runs))[1]]

    @pytest.mark.parametrize("test", [RENAMED, MOVED])
    def test_a_broken_test_stays_trunks(self, test):
        assert self.verdicts({test: [BOOM]}) == ["broken_trunk"]
        assert self.verdicts({test: [fail("KeyError")]}) == ["new"]

    def test_so_does_a_flake(self):
        assert self.verdicts({self.RENAMED: [BOOM, PASS]}, runs=([BOOM, PASS],)) == ["flaky"]

    def test_a_copy_is_the_changes(self):
        assert self.verdicts({TEST: [BOOM], self.RENAMED: [BOOM]}) == ["new", "broken_trunk"]
        assert self.verdicts({self.MOVED: [BOOM], self.RENAMED: [BOOM]}) == ["new", "broken_trunk"]


def test_an_empty_history_is_allowed_and_said_to_be(tmp_path):
    report = assess(change(job({TEST: [PASS]})), history=open_history(tmp_path / "not yet"))
    assert (report.status, report.nothing_compared) == ("pass", True)


def test_a_job_in_which_it_passed_on_the_base_is_not_excused_by_its_twin():
    twin = job({TEST: [PASS]}, name="twin")
    base = [trunk(1, FAILING, twin)]
    assert verdicts(change(FAILING, twin), base) == BROKEN
    assert verdicts(change(FAILING, job({TEST: [BOOM]}, name="twin")), base)[0] == "fail"


IDLE_THREAD = "Thread 0x01 (most recent call first):\n" + '  File "/lib/socket.py", line 2 in accept\n' * 5


@pytest.mark.parametrize(
    ("message", "detail", "output"),
    [
        (
            "RuntimeError: no",
            ">  f()\nE  {}Error\n\nDuring handling of the above:\n\n>  raise\nE  RuntimeError: no",
            "",
        ),
        (
            "RuntimeException: no",
            "RuntimeException: no\n\tat a.B.c(B.java:1)\n" + "x\n" * 5 + "Caused by: {}",
            "",
        ),
        (
            "Crashed",
            IDLE_THREAD + '\nCurrent thread 0x02 (most recent call first):\n  File "a.py", line 1 in {}',
            "",
        ),
        ("CalledProcessError: Command 'x' returned non-zero exit status 1.", "", "Starting\n{}Error"),
        ("assert 1 == 0\n + where 1 = <Result {}Error()>.exit_code", "", ""),
    ],
    ids=["chained", "caused by", "crash", "subprocess", "click"],
)
def test_an_error_that_passes_on_another_cause_is_new(message, detail, output):
    def tries(cause):
        attempt = fail(message.format(cause), detail=detail.format(cause))
        return [replace(attempt, output=output.format(cause))] * 2

    def status(cause):
        return verdicts(change(job({TEST: tries(cause), OTHER: [PASS]})), trunk_of(tries("Key")))[0]

    assert (status("Key"), status("Type")) == ("pass", "fail")
