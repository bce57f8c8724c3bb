"""``qtest history``: what it finds in a history with a known past, and its page in Chromium."""

import json
import random
from contextlib import chdir
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from qtest.triage.history import open_history, trends
from qtest.triage.model.results import Outcome, Try
from tests.render.pages import OPEN_ALL, SHAPES, misfits, violations
from tests.render.reports import HOSTILE
from tests.triage.build import PASS, fail, job, qtest, trunk

RUNS = 40
QUARANTINE = (
    '[[entry]]\ntest = "a.py::{}"\nconfig = "*"\nsignature = "x"\nreason = "It races"\nexpires = {}\n'
)


def took(seconds):
    return Try(Outcome.PASSED, seconds)


def outcomes_in(number):
    tests = {
        "broken": [fail() if number >= 37 else PASS],
        "mended": [fail() if 10 <= number < 16 else PASS],
        "mended_too": [fail("KeyError") if 10 <= number < 16 else PASS],
        "often": [fail(), took(0.01)] if number % 4 == 0 else [took(0.01)],
        "dear": [fail(), fail(), took(60)] if number == 5 else [took(60)],
        "slower": [took(4 if number >= 25 else 1)],
        "spike": [took(9 if number == RUNS - 1 else 1)],
        "deleted": [fail() if number == 20 else PASS] if number <= 20 else [],
    }
    return {f"a.py::{name}": tries for name, tries in tests.items() if tries}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for number in range(RUNS):
        open_history(folder / "history").record(trunk(number, job(outcomes_in(number))))
    today = datetime.now(UTC).date()
    entries = {"often": today - timedelta(days=3), "dear": today + timedelta(days=90)}
    (folder / "quarantine.toml").write_text("".join(QUARANTINE.format(*each) for each in entries.items()))
    (folder / "CODEOWNERS").write_text("* @acme/testing")

    def shown(*options):
        with chdir(folder):
            return qtest("history", "--history", "history", *options).stdout

    return shown


def test_the_overview(history):
    shown = json.loads(history("--format", "json"))

    def rows(name, *fields):
        return [tuple(row[field] for field in fields) for row in shown[name]]

    assert rows("broken", "test", "last_good", "runs", "owners") == [
        ("a.py::broken", "c36", 3, ["@acme/testing"])
    ]
    assert rows("breakages", "tests", "ended_by", "runs", "seconds") == [
        (["a.py::deleted"], None, 1, 3600),
        (["a.py::mended", "a.py::mended_too"], "c16", 6, 6 * 3600),
    ]
    assert rows("flakiest", "test") == rows("costliest", "test")[::-1] == [("a.py::often",), ("a.py::dear",)]
    assert shown["costliest"][0]["retry_seconds"] == pytest.approx(120, rel=0.05)
    assert rows("slower", "test", "last_fast", "first_slow") == [("a.py::slower", "c23", "c25")]
    assert rows("due", "test", "runs_since_failure") == [("a.py::often", 3)]


def test_the_text_has_each_part(history):
    text = history()
    for part in ("c36..c37", "@acme/testing", "10 of 40", "Got slower", "days ago"):
        assert part in text


def test_noise_is_no_slowdown_and_a_doubling_in_it_is_found():
    generator, history = random.Random(0), open_history(None)
    for number in range(30):
        seconds = {f"a.py::steady_{n}": 1.0 for n in range(100)}
        seconds |= {f"a.py::doubled_{n}": 2.0 if number >= 15 else 1.0 for n in range(100)}
        noisy = {test: [took(each * generator.lognormvariate(0, 0.15))] for test, each in seconds.items()}
        history.record(trunk(number, job(noisy)))
    timeline = history.timeline("x86")
    found = [row.test for row in trends.slower(timeline, trends.recent_seconds(timeline))]
    assert len(found) >= 95
    assert all("doubled" in test for test in found)


def test_the_page_can_be_explored(history, open_page):
    page = open_page(history("--format", "html"))
    expect(page.locator("h1")).to_have_text("red 1 test is broken on trunk")
    expect(page.locator("#health h3")).to_contain_text("green in 75% of 40 runs")
    page.press(".chart", "ArrowLeft")
    expect(page.locator("output")).to_contain_text("c38")
    page.fill("#search", "mended_too")
    bar, stretch = (page.locator(f".timeline:visible {part}") for part in ("svg", ".failed"))
    assert stretch.bounding_box()["width"] / bar.bounding_box()["width"] == pytest.approx(6 / RUNS, abs=0.01)


def test_the_page_fits_a_phone_and_axe_finds_nothing(history, open_page):
    page = open_page(history("--format", "html"), width=390)
    page.evaluate(OPEN_ALL)
    assert not misfits(page)
    assert not violations(page)


def test_hostile_text_stays_text(open_page, tmp_path):
    def elements(text):
        location = tmp_path / str(len(text))
        for number, tries in enumerate(([fail(text)], [fail(text), PASS], [fail(text)])):
            open_history(location).record(
                trunk(number, job({text: tries}, config=text), commit=f"{text}{number}")
            )
        return set(
            open_page(qtest("history", "--history", location, "--format", "html").stdout).evaluate(SHAPES)
        )

    assert elements(" ".join(HOSTILE).replace("\ud800", "")) == elements("word")
