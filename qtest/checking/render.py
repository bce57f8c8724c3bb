"""A check's results as text for a terminal, as JSON and as a page."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtest.checking.plot import plot
from qtest.checking.result import Result, worst
from qtest.triage.render.console import drawn, styled

if TYPE_CHECKING:
    from rich.text import Text

SCHEMA = 1


def as_json(results: Sequence[Result]) -> str:
    report = {"schema": SCHEMA, "status": worst(results), "backends": list(map(_fields, results))}
    return json.dumps(report, indent=2) + "\n"


def _fields(result: Result) -> dict[str, Any]:
    return {
        "backend": result.backend,
        "status": result.status,
        "unchecked": result.unchecked,
        **asdict(result),
    }


def as_text(results: Sequence[Result]) -> str:
    lines: list[Text] = []
    for result in results:
        lines += [styled(text, style) for text, style in (*result.lines(), ("", ""))]
    return drawn(lines[:-1])


def as_html(results: Sequence[Result], title: str) -> str:
    from qtest.triage.render.page import render_page

    template = Path(__file__).with_name("page") / "check.html"
    return render_page(template, title=title, results=results, status=worst(results), plot=plot)
