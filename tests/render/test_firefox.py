"""The HTML report in Firefox. Playwright drives only its own build, so Mozilla's driver is used."""

import shutil

import pytest
from marionette_driver import Wait
from marionette_driver.marionette import Marionette

from qtest.triage.render import html
from tests.render.reports import everyday


@pytest.fixture
def firefox(tmp_path):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    assert binary, "this test needs `firefox-esr` or `firefox` on PATH"
    offline = {"network.dns.disabled": True}
    driver = Marionette(
        bin=binary,
        port=0,
        headless=True,
        prefs=offline,
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "log"),
    )
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def test_the_everyday_tasks(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    path = tmp_path / "report.html"
    path.write_text(html.render(everyday()), "utf-8")
    firefox.navigate(path.as_uri())
    find("#search").send_keys("calibrating")
    firefox.refresh()
    assert find(".failure[open] code").text == "test_ops.py::test_mul_x86"
    assert find(".past").computed_label == "Recent trunk runs: 2 passed"

    find(".grid .flaky button").click()
    assert find(".failure[open] code").text == "test_ops.py::test_add_qnnpack"
    firefox.go_back()
    Wait(firefox, 30).until(lambda _: find("#search").get_property("value") == "calibrating")

    find(".grid .silent-wrong-result button").click()
    assert "Call contiguous()." in find("dialog[open]").text
    assert find(".grid .failed").value_of_css_property("background-color") != "rgba(0, 0, 0, 0)"
