"""The HTML report, opened from a file in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.report import large_run
from qtest.triage.assess import assess
from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.results import Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.render import html
from tests.render.reports import HOSTILE, TOKEN, failed, report_of, saturated

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The page must raise no error, open no dialog and load nothing."""
    page = browser.new_page(offline=True)
    path = tmp_path / "report.html"
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def open_report(report):
        path.write_text(html.render(report), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


def operator_results(**tries):
    """Each keyword is ``OP_BACKEND``."""
    results = Results()
    for name, attempts in tries.items():
        test = f"test_ops.py::test_{name}"
        results.labels[test] = dict(zip(("op", "backend"), name.split("_"), strict=True))
        for attempt in attempts:
            results.add(test, attempt)
    return results


PASSED = Try(Outcome.PASSED, 2.0)


@pytest.fixture
def report():
    results = operator_results(
        add_x86=[PASSED],
        add_qnnpack=[failed("KeyError: 'axis'"), PASSED],
        mul_x86=[failed("AssertionError: off by one", "in requantize")] * 2,
        mul_qnnpack=[Try(Outcome.SKIPPED, reason="unsupported: no kernel")],
        cat_x86=[Try(Outcome.XFAILED, reason="known")],
        cat_qnnpack=[Try(Outcome.SKIPPED, reason="slow")],
    )
    results.labels["test_ops.py::test_cat_x86"]["known_defect"] = "cat-strides"
    finding = Finding(
        8, "a.c:1: error: no such type", Cause.BUILD, ("cc a.c", "a.c:1: error: no such type"), 7
    )
    jobs = (
        Job("test (1)", "cpu", "failure", results),
        Job("test (2)", "cpu", "success", Results(passed={"test_other.py::test_a": 1.5})),
        Job("build", "build", "failure", Results(), has_report=False, explanation=Explanation(finding)),
    )
    green = (Job("test", "cpu", "success", operator_results(mul_x86=[PASSED])),)
    trunk = [Run(commit, commit, green) for commit in ("older", "base")]
    return assess(Run("1", "head", jobs, pull_request=7, base="base"), trunk=trunk)


def test_the_verdict_and_totals_come_first(show, report):
    page = show(report)
    expect(page.locator("h1")).to_have_text("fail 2 failures look caused by this change")
    expect(page.locator("#totals dd")).to_have_text(["7", "2", "1", "1", "3"])


def test_search_looks_into_tracebacks_and_combines_with_verdicts(show, report):
    page = show(report)
    page.fill("#search", "REQUANTIZE x86")
    expect(page.locator(".failure > summary code")).to_have_text(["test_ops.py::test_mul_x86"])
    page.click("[data-verdict=flaky]")
    expect(page.locator("#groups")).to_have_text("No failure matches.")
    page.fill("#search", "")
    expect(page.locator("#matches")).to_have_text("1 of 3")


def test_a_failure_opens_to_its_tries_history_and_command(show, report):
    page = show(report)
    page.fill("#search", "test_mul")
    page.click(".failure > summary")
    expect(page.locator(".try .badge")).to_have_text(["failed", "failed"])
    expect(page.locator(".command pre")).to_have_text("pytest test_ops.py::test_mul_x86")
    expect(page.locator(".past .passed")).to_have_count(2)


def test_a_jobs_failure_opens_to_its_log(show, report):
    page = show(report)
    page.fill("#search", "cc a.c")
    page.click(".failure > summary")
    expect(page.locator(".log i")).to_have_text(["7", "8"])
    expect(page.locator(".log .marked")).to_contain_text("no such type")


def test_the_grid_gives_each_state_and_leads_to_its_failures(show, report):
    page = show(report)
    assert [cell.get_attribute("title") for cell in page.locator(".grid tbody td").all()] == [
        "mul on qnnpack: 1 unsupported",
        "mul on x86: 1 failed",
        "add on qnnpack: 1 flaky",
        "add on x86: 1 passed",
        "cat on qnnpack: 1 skipped",
        "cat on x86: 1 known defect (cat-strides)",
    ]
    page.click(".grid .failed button")
    expect(page.locator(".failure > summary code")).to_have_text(["test_ops.py::test_mul_x86"])
    page.click("#cell-filter")
    expect(page.locator("#matches")).to_have_text("3 of 3")


def test_shards_and_skips_are_listed(show, report):
    page = show(report)
    expect(page.locator("#shards")).to_contain_text("1.57 times the mean")
    expect(page.locator("#skips tr", has_text="unsupported: no kernel")).to_contain_text("qnnpack")


def test_the_theme_follows_the_system_and_the_button(show, report):
    page = show(report)

    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_a_phone_needs_no_sideways_scrolling(show, report):
    page = show(report)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize("results", [Results(), Results(passed={"a.py::test_a": 0.0})])
def test_a_report_with_little_in_it_works(show, results):
    page = show(assess(Run("1", "head", (Job("test", "cpu", "success", results),))))
    expect(page.locator("#totals dd").first).to_have_text(str(len(results)))


def test_hostile_text_in_every_field_stays_text(show):
    def elements(text, url):
        page = show(saturated(text, url=url))
        page.evaluate("document.querySelectorAll('.failure').forEach((each) => (each.open = true))")
        expect(page.locator(".failure > div")).to_have_count(80)
        shapes = "[...document.querySelectorAll('*')].map((e) => `${e.tagName} ${e.getAttributeNames()}`)"
        return set(page.evaluate(shapes))

    assert elements(" ".join(HOSTILE), "javascript:alert(1)") == elements("word", "")


def test_a_token_is_masked_in_every_field():
    assert "a1B2" not in html.render(saturated(f"bad credentials {TOKEN}", url=f"https://ci.example/{TOKEN}"))


def test_a_huge_traceback_keeps_both_its_ends():
    page = html.render(report_of(Results(tries={"a.py::t": [failed("KeyError", f"first{'.' * 10**6}last")]})))
    assert len(page) < 60_000
    assert "first..." in page
    assert "...last" in page


def test_a_hundred_thousand_tests_make_a_small_page_in_which_every_failure_can_be_found(show):
    report = assess(large_run())
    page = show(report)
    expect(page.locator("#matches")).to_have_text("5,000 of 5,000")
    assert page.locator("*").count() < 4000
    page.click("#groups > .more")
    expect(page.locator(".group")).to_have_count(125)
    page.fill("#search", report.failures[-1].test)
    expect(page.locator(".failure > summary code")).to_have_text([report.failures[-1].test])
