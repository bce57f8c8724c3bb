import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, which no other module's tests may meet."""
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def tab(browser):
    """A new tab costs more than most tests, so they share one."""
    page = browser.new_page(offline=True, has_touch=True, permissions=["clipboard-read", "clipboard-write"])
    page.trouble = []
    page.on("pageerror", lambda error: page.trouble.append(error))
    page.on("dialog", lambda dialog: (page.trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: page.trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or page.trouble.append(request.url))
    yield page
    page.close()


@pytest.fixture
def open_page(tab, tmp_path):
    """Opens HTML from a file. The page must raise no error, open no dialog and load nothing."""

    def opened(text, width=1280):
        path = tmp_path / "page.html"
        path.write_text(text, "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme="light")
        tab.goto(path.as_uri())
        return tab

    tab.trouble.clear()
    yield opened
    assert not tab.trouble
