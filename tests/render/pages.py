"""What every page must satisfy."""

from axe_playwright_python.sync_playwright import Axe

OPEN_ALL = "document.querySelectorAll('details').forEach((each) => (each.open = true))"
SHAPES = "[...document.querySelectorAll('*')].map((each) => `${each.tagName} ${each.getAttributeNames()}`)"
# Anything that holds text and is cut off, sticks out of the window, or is too narrow for a word.
_MISFITS = """[...document.querySelectorAll("main :not(svg *, .cursor)")].filter((each) => {
    const box = each.getBoundingClientRect();
    const squeezed = each.textContent.trim().length > 12 && box.width < 60 && box.height > 60;
    const cut = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return each.checkVisibility() && (box.right > innerWidth || cut || squeezed);
}).map((each) => each.outerHTML.slice(0, 100))"""


def misfits(page):
    return page.evaluate(_MISFITS)


def violations(page):
    found = Axe().run(page).response["violations"]
    return [
        (each["id"], node["html"][:100], node["failureSummary"]) for each in found for node in each["nodes"]
    ]
