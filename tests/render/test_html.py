"""The HTML report, opened from a file in headless Chromium."""

import pytest
from playwright.sync_api import expect

from benchmarks.report import large_run
from qtest.triage.assess import assess
from qtest.triage.model.results import Error, Outcome, Results, Try
from qtest.triage.model.run import Job, Run
from qtest.triage.render import html
from tests.render.pages import OPEN_ALL, SHAPES, misfits, violations
from tests.render.reports import HOSTILE, LONG_JOB, TOKEN, everyday, failed, report_of, saturated

NAMES = ".failure > summary code"
MUL, ADD = "test_ops.py::test_mul_x86", "test_ops.py::test_add_qnnpack"


@pytest.fixture
def show(open_page):
    return lambda report: open_page(html.render(report))


@pytest.fixture(scope="module")
def everyday_text():
    return html.render(everyday())


@pytest.fixture
def page(open_page, everyday_text):
    return open_page(everyday_text)


def test_the_verdict_and_totals_come_first(page):
    expect(page.locator("h1")).to_have_text("fail 2 failures look caused by this change")
    assert page.locator("#totals div").all_text_contents() == [
        *("tests8", "passed3", "failed1", "flaky1", "skipped2", "expected to fail1")
    ]


def test_search_looks_into_tracebacks_and_output_and_combines_with_verdicts(page):
    page.fill("#search", "REQUANTIZE calibrating")
    expect(page.locator(NAMES)).to_have_text([MUL])
    page.click("[data-verdict=flaky]")
    expect(page.locator("#groups")).to_have_text("No failure matches.")
    page.fill("#search", "")
    expect(page.locator("#matches")).to_have_text("1 of 3")


def test_a_match_in_the_name_comes_first(page):
    page.fill("#search", "add")
    expect(page.locator(NAMES)).to_have_text([ADD, MUL])


def test_the_address_keeps_search_filter_and_open_failure_through_reload_and_back(page):
    page.type("#search", "ops")
    page.click("[data-verdict=new]")
    page.click("[data-verdict=flaky]")
    page.click(f"summary:has-text('{ADD}')")
    page.click("nav a[href='#skips']")
    page.reload()
    expect(page.locator("#search")).to_have_value("ops")
    expect(page.locator("[data-verdict][aria-pressed=true]")).to_have_count(2)
    expect(page.locator(".failure[open] > summary code")).to_have_text([ADD])
    page.go_back()
    page.go_back()
    expect(page.locator(NAMES)).to_have_text([MUL])
    page.go_back()
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#matches")).to_have_text("3 of 3")


def test_a_failure_opens_to_its_tries_history_and_a_command_that_can_be_copied(page):
    page.fill("#search", "test_mul")
    expect(page.locator(".try .badge")).to_have_text(["failed", "failed"])
    expect(page.locator(".past .passed")).to_have_count(2)
    page.click(".command button")
    expect(page.locator(".command button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"pytest {MUL}"


def test_a_jobs_failure_opens_to_its_log(page):
    page.fill("#search", "cc a.c")
    expect(page.locator(".log i")).to_have_text(["7", "8"])
    expect(page.locator(".log .marked")).to_contain_text("no such type")


def test_a_cell_leads_to_its_failures_whatever_was_searched_before(page):
    page.fill("#search", "axis")
    page.click("[data-verdict=flaky]")
    page.click(".grid .failed button")
    expect(page.locator(NAMES)).to_have_text([MUL])
    expect(page.locator("#search")).to_have_value("")
    page.click("#cell-filter")
    expect(page.locator("#matches")).to_have_text("3 of 3")


@pytest.mark.parametrize(
    "act", [lambda cell: cell.click(), lambda cell: cell.tap(), lambda cell: cell.press("Enter")]
)
def test_a_defect_opens_by_mouse_touch_and_keyboard(page, act):
    cell = page.locator(".grid .silent-wrong-result button")
    act(cell)
    for text in ("cat on x86", "silent wrong result", "It ignores strides.", "Call contiguous()."):
        expect(page.locator("dialog[open]")).to_contain_text(text)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(cell).to_be_focused()


def test_a_silent_wrong_result_is_drawn_heavier_than_a_refusal(page):
    def ink(state):
        return page.locator(f".grid .{state}").evaluate("(cell) => getComputedStyle(cell).fontWeight")

    assert int(ink("silent-wrong-result")) > int(ink("refusal"))


def test_operators_can_be_searched(page):
    page.fill("#operator-search", "MUL")
    expect(page.locator(".grid tbody th:visible")).to_have_text(["mul"])


def test_a_skip_reason_names_its_tests_and_a_test_finds_its_reason(page):
    page.click(".reason > summary:has-text('unsupported: no kernel')")
    expect(page.locator(".reason .names code")).to_have_text(["test_ops.py::test_mul_qnnpack"])
    page.fill("#skip-search", "cat_qnnpack")
    expect(page.locator(".reason > summary > span")).to_have_text(["slow"])


def test_shards_are_sorted_share_one_scale_and_show_no_unknown_time(show):
    shards = {"short": ("cpu", 2.0), "long": ("cpu", 8.0), "gpu": ("gpu", 4.0), "untimed": ("java", 0.0)}
    jobs = [
        Job(name, config, "success", Results(passed={f"a.py::test_{name}": seconds}))
        for name, (config, seconds) in shards.items()
    ]
    page = show(assess(Run("1", "head", tuple(jobs))))
    expect(page.locator(".load .job")).to_have_text(["long", "short", "gpu", "untimed"])
    expect(page.locator(".load .time")).to_have_text(["8.0 s", "2.0 s", "4.0 s", ""])
    widths = [bar.bounding_box()["width"] for bar in page.locator(".load i").all()]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.25, 0.5], abs=0.01)
    expect(page.locator("#shards")).to_contain_text("1.60 times the mean")


def test_a_try_without_a_time_shows_none(show):
    page = show(report_of(Results(tries={"a.py::t": [Try(Outcome.FAILED, errors=(Error("KeyError"),))]})))
    expect(page.locator(".try > summary")).to_have_text("Try 1 failed")


def test_the_theme_follows_the_system_and_the_button(page):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_on_a_phone_nothing_is_cut_off_or_squeezed(open_page, everyday_text):
    page = open_page(everyday_text, width=390)
    page.evaluate(OPEN_ALL)
    expect(page.locator(".log")).to_be_visible()
    assert not misfits(page)
    assert page.locator(".load .job", has_text=LONG_JOB).bounding_box()["height"] < 50


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing(page, scheme):
    page.emulate_media(color_scheme=scheme)
    page.evaluate(OPEN_ALL)
    expect(page.locator(".log")).to_be_visible()
    assert not violations(page)


@pytest.mark.parametrize("results", [Results(), Results(passed={"a.py::test_a": 0.0})])
def test_a_report_with_little_in_it_works(show, results):
    page = show(assess(Run("1", "head", (Job("test", "cpu", "success", results),))))
    expect(page.locator("#totals dd").first).to_have_text(str(len(results)))


def test_hostile_text_in_every_field_stays_text(show):
    def elements(text, url):
        page = show(saturated(text, url=url))
        page.evaluate(OPEN_ALL)
        expect(page.locator(".failure > div")).to_have_count(80)
        return set(page.evaluate(SHAPES))

    assert elements(" ".join(HOSTILE), "javascript:alert(1)") == elements("word", "")


def test_a_token_is_masked_in_every_field():
    assert "a1B2" not in html.render(saturated(f"bad credentials {TOKEN}", url=f"https://ci.example/{TOKEN}"))


def test_a_huge_traceback_keeps_both_its_ends():
    page = html.render(report_of(Results(tries={"a.py::t": [failed("KeyError", f"first{'.' * 10**6}last")]})))
    assert len(page) < 80_000
    assert "first..." in page
    assert "...last" in page


def test_a_hundred_thousand_tests_make_a_small_page_in_which_every_failure_can_be_found(show):
    report = assess(large_run())
    page = show(report)
    expect(page.locator("#matches")).to_have_text("5,000 of 5,000")
    assert page.locator("*").count() < 4000
    page.click("#groups > .more")
    expect(page.locator(".group")).to_have_count(125)
    name = page.locator(NAMES).last.text_content()
    page.locator(NAMES).last.click()
    page.reload()
    expect(page.locator(".failure[open] > summary code")).to_have_text([name])
    page.fill("#search", report.failures[-1].test)
    expect(page.locator(NAMES)).to_have_text([report.failures[-1].test])
