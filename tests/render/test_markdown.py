"""The comment, read by cmark-gfm, the parser that GitHub uses."""

import re
from functools import cache
from html.parser import HTMLParser

import cmarkgfm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from qtest.triage.model.findings import Cause, Explanation, Finding
from qtest.triage.model.report import Group, Verdict
from qtest.triage.model.results import Outcome, Results, Try
from qtest.triage.render import markdown
from qtest.triage.render.markdown_text import block, code, link, prose
from tests.render.reports import HOSTILE, TOKEN, failed, report_of, saturated

PIECES = [
    *"`\\*_[]()<>!#@&|~$:-+=.\n\r\t ",
    "```",
    "1.",
    "a",
    "www.",
    "http://a.b",
    "</details>",
    "<!--",
    "GH-1",
]
texts = (
    st.lists(st.sampled_from(PIECES + HOSTILE) | st.text(max_size=3), max_size=12).map("".join).filter(bool)
)
quickly = settings(max_examples=150, deadline=None, derandomize=True, database=None)

# What GitHub turns into a mention, a reference, an emoji or a formula wherever it is not code.
ACTIVE = re.compile(r"[@#$]|GH-\d|:\w+:", re.IGNORECASE)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.structure = []
        self.links = set()
        self.prose = ""
        self.code = ""
        self._in_code = False
        # Raw HTML is let through, so that nothing relies on GitHub's cleaning it up.
        self.feed(cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self._in_code |= tag == "code"
        self.links.update(value for name, value in attributes if name in ("href", "src"))
        if tag not in ("code", "pre"):
            self.structure.append(tag)

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"
        if tag not in ("code", "pre"):
            self.structure.append(f"/{tag}")

    def handle_data(self, data):
        if self._in_code:
            self.code += data
        else:
            self.prose += data


@cache
def saturated_page(text):
    return Page(markdown.render(saturated(text, verdicts=[Verdict.NEW, Verdict.FLAKY]), limit=10**7))


def assert_stays_text(text):
    harmless, page = saturated_page("word"), saturated_page(text)
    assert page.structure == harmless.structure
    assert page.links == harmless.links == {"https://ci.example/1"}
    assert not ACTIVE.search(page.prose)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_in_every_field_stays_text(text):
    assert_stays_text(text)


@settings(quickly, max_examples=40)
@given(texts)
def test_any_text_in_every_field_stays_text(text):
    assert_stays_text(text)


@quickly
@given(texts)
def test_each_way_of_quoting_holds(text):
    page = Page(f"- {prose(text)}\n\n**{code(text)}**\n\n{block(text)}\n\nend")
    assert page.structure == ["ul", "li", "/li", "/ul", "p", "strong", "/strong", "/p", "p", "/p"]
    assert not ACTIVE.search(page.prose)


@quickly
@given(texts)
def test_a_url_makes_one_link_or_none(text):
    page = Page(link("log", f"https://ci.example/{text}"))
    assert page.prose.strip() == "log"
    assert all(address.startswith("https://ci.example/") for address in page.links)


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "file:///etc/hosts", f"https://ci.example/?t={TOKEN}"]
)
def test_an_unfit_url_is_no_link(url):
    assert not Page(markdown.render(saturated("word", url=url))).links


def test_quoting_keeps_the_text():
    text = "a `b` <c> \\d **e** &amp;"
    assert Page(code(text)).code == Page(block(text)).code.strip() == text
    assert (
        prose("flaked in 2 of 1,000 runs (0.2%), after test_a")
        == "flaked in 2 of 1,000 runs (0.2%), after `test_a`"
    )


def test_a_token_is_masked_in_every_field_even_where_it_is_cut():
    for padding in range(0, 520, 13):
        text = f"{'x' * padding} {TOKEN} {'y' * padding}"
        assert "a1B2" not in markdown.render(saturated(text, verdicts=[Verdict.NEW]))


@pytest.mark.parametrize("text", ["word", "🧪" * 3000, "`@ " * 1000, f"{'line ' * 50}\n" * 30], ids=range(4))
def test_the_comment_fits_whatever_it_is_given_and_keeps_its_totals(text):
    comment = markdown.render(saturated(text, size=60, url=f"https://ci.example/{'(' * 480}"))
    assert len(comment.encode()) <= 65_536
    assert "5,000 failed" in comment
    assert comment.count(": 600</b>") == 8
    structure = Page(comment).structure
    assert structure.count("details") == structure.count("/details")


def test_with_no_room_the_totals_alone_are_small():
    assert len(markdown.render(saturated("🧪" * 3000, size=60), limit=0).encode()) < 3000


def test_every_failure_is_shown_or_counted():
    results = Results(tries={f"a.py::test_{n}": [failed(f"Kind{n % 300}Error")] for n in range(900)})
    comment = markdown.render(report_of(results))
    shown = set(re.findall(r"test_\d+", comment))
    counted = re.findall(r"and ([\d,]+) (?:alike|more)", comment)
    assert len(shown) + sum(map(int, counted)) == 900


def test_a_warning_stands_outside_the_collapsed_section():
    results = Results(tries={"a.py::test_a": [failed("KeyError"), Try(Outcome.PASSED)]})
    report = report_of(results)
    warned = replace(report.failures[-1], warning="Beware")
    comment = markdown.render(replace(report, groups=(Group((warned,)),)))
    assert comment.index("Beware") < comment.index("<details")


def test_without_a_base_the_first_line_only_suspects_the_change():
    comment = markdown.render(report_of(Results(tries={"a.py::test_a": [failed("KeyError")]})))
    assert comment.startswith("### ❌ 1 failure may be caused by this change\n")


def test_a_private_key_in_a_log_is_masked_and_the_error_keeps_its_line():
    context = (
        "-----BEGIN PRIVATE KEY-----",
        "c2VjcmV0",
        "c2VjcmV0",
        "-----END PRIVATE KEY-----",
        "error: bad key",
    )
    finding = Finding(14, "error: bad key", Cause.OTHER, context, 10)
    comment = markdown.render(report_of(Results(), explanation=Explanation(finding), has_report=False))
    assert "c2VjcmV0" not in comment
    assert "> 14  error: bad key" in comment
