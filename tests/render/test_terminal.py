"""The report in a terminal, and what all formats must say alike."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from qtest.triage.assess import assess
from qtest.triage.model.report import Changes, Group, Numbers
from qtest.triage.model.results import Error, KnownDefect, Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.render import render, terminal
from tests.render.reports import (
    HOSTILE,
    PASSED,
    REFUSED,
    TOKEN,
    WRONG,
    everyday,
    failed,
    operator_results,
    report_of,
    saturated,
)

for_people = pytest.mark.parametrize("output_format", ["text", "markdown", "html"])
XFAILED = Try(Outcome.XFAILED, reason="known")


def green(results):
    return assess(Run("1", "head", (Job("test", "cpu", "success", results),)))


def words(report, **options):
    return [" ".join(line.split()) for line in terminal.render(report, **options).splitlines()]


def test_the_suites_end_with_each_engine_its_serious_defects_and_the_report():
    crash = KnownDefect("pool_dies", "It dies.", "crash")
    results = operator_results(
        cat_x86=[XFAILED],
        cat_qnnpack=[XFAILED],
        pool_qnnpack=[PASSED],
        pad_x86=[XFAILED],
        defects={"cat_x86": WRONG, "cat_qnnpack": WRONG, "pool_qnnpack": crash, "pad_x86": REFUSED},
    )
    for number in range(30):
        results.add(f"a.py::test_{number}", Try(Outcome.SKIPPED, reason=f"reason {number}"))
    assert words(green(results), page=Path("run/report.html")) == [
        "Engine Passed Failed Flaky Skipped Expected failures Serious defects",
        "qnnpack 1 0 0 0 1 2",
        "x86 0 0 0 0 2 1",
        "any 0 0 0 30 0 0",
        "",
        "Serious known defects that are present here; 'qtest defects ID' describes one:",
        "Engine Severity Defects",
        "all silent wrong result cat_strides",
        "qnnpack crash pool_dies",
        "",
        "Skipped 30 for 30 reasons, which the HTML report lists.",
        "Report: run/report.html",
        "PASS 34 tests: 1 passed, 0 failed, 0 flaky, 30 skipped, 3 expected failures",
    ]


def test_expected_failures_are_among_the_skipped_for_scripts_alone():
    tests = json.loads(render(everyday(), "json"))["tests"]
    assert (tests["skipped"], tests["expected_failures"]) == (3, 1)
    assert "2 skipped, 1 expected failure" in render(everyday(), "markdown")


def test_a_failure_shows_the_end_of_each_captured_stream():
    printed = "\n".join(f"line {number}" for number in range(100))
    output = f"--- Captured stdout call ---\n{printed}\n--- Captured log call ---\nERROR lost [bold]"
    lines = words(
        report_of(Results(tries={"a.py::t": [Try(Outcome.FAILED, 1, (Error("KeyError"),), output=output)]}))
    )
    assert lines[1:4] == ["| --- Captured stdout call ---", "| ... 80 earlier lines", "| line 80"]
    assert "| ERROR lost [bold]" in lines


def test_a_crash_shows_the_innermost_frames_of_the_thread_that_died():
    frames = "".join(f'  File "a.py", line {number} in f\n' for number in range(100))
    stacks = (
        f"Thread 1 (most recent call first):\n{frames}Current thread 2 (most recent call first):\n{frames}"
    )
    lines = words(report_of(Results(tries={"a.py::t": [failed("Crashed: SIGSEGV", stacks)]})))
    assert lines[2:4] == ["| Current thread 2 (most recent call first):", '| File "a.py", line 0 in f']


def test_ten_tests_with_one_error_have_one_reason_and_one_command():
    text = render(
        report_of(Results(tries={f"a.py::test_{n}": [failed("KeyError")] for n in range(10)})), "text"
    )
    assert (text.count("why:"), text.count("$ pytest")) == (1, 1)


@pytest.mark.parametrize("text", [*HOSTILE, "[/bold] [red]x :smile:", "::error::x ##[error]", TOKEN], ids=len)
def test_foreign_text_is_neither_markup_nor_a_command(text):
    shown = render(saturated(text), "text")
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())
    assert not any(each in shown for each in ("\x1b", "\r", "##[", "a1B2"))
    assert (text in shown) or not text.startswith("[/bold]")


@pytest.mark.parametrize(("output_format", "line"), [("text", -1), ("markdown", 0)])
def test_the_headline_says_what_a_pass_leaves_out(output_format, line):
    tests = (("cpu", "a.py::test_gone"),)
    report = replace(
        green(Results(passed={"a.py::test_a": 1})),
        nothing_compared=True,
        not_selected=1200,
        changes=Changes(removed=tests * 2, newly_skipped=tests),
    )
    said = "nothing was compared, 2 tests removed, 1 test newly skipped, 1,200 tests not selected"
    assert said in render(report, output_format).splitlines()[line]


@for_people
def test_both_sides_numbers_are_shown(output_format):
    report = report_of(Results(tries={"a.py::t": [failed("KeyError")]}))
    failure = replace(report.failures[0], numbers=(Numbers("-35.0", "19.7 to 19.9"),))
    shown = render(replace(report, groups=(Group((failure,)),)), output_format).replace("`", "")
    assert "-35.0 here, 19.7 to 19.9 on trunk" in shown


def upgrade():
    """One defect went and one came. Of two others, one's test now fails and the other's did not run."""
    kept, unseen = KnownDefect("masked"), KnownDefect("unseen")
    old = operator_results(
        **dict.fromkeys(("cat_x86", "mul_x86", "sub_x86"), (XFAILED,)),
        pad_x86=[PASSED],
        defects={"cat_x86": WRONG, "mul_x86": kept, "sub_x86": unseen},
    )
    new = operator_results(
        cat_x86=[PASSED], pad_x86=[XFAILED], mul_x86=[failed("KeyError")], defects={"pad_x86": REFUSED}
    )
    old.environment, new.environment = ({"torch": each, "cpu": "EPYC"} for each in ("2.13.0", "2.14.1"))
    against = Run("0", "old", (Job("test", "cpu", "success", old),))
    return replace(report_of(new), against=against, changes=Changes(fixed=(("cpu", "a.py::test_mended"),)))


def test_a_defect_went_only_if_its_test_passes_now():
    against = json.loads(render(upgrade(), "json"))["against"]
    assert [each["id"] for each in against["defects_went"]] == [WRONG.id]
    assert [each["id"] for each in against["defects_came"]] == [REFUSED.id]
    assert against["environment"]["torch"] == {"before": "2.13.0", "now": "2.14.1"}


@for_people
def test_a_comparison_names_fixes_defects_and_both_environments(output_format):
    shown = render(upgrade(), output_format)
    for text in ("1 test fixed", "test_mended", WRONG.id, REFUSED.id, "2.13.0", "2.14.1", "EPYC"):
        assert text in shown


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_a_trunk_run_blames_no_change(output_format):
    assert "change" not in render(green(Results(tries={"a.py::t": [failed("KeyError")]})), output_format)
