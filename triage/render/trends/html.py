"""A history as one static page."""

from collections.abc import Sequence
from pathlib import Path

from qtest.triage.history.timeline import Timeline
from qtest.triage.render.page import render_page
from qtest.triage.render.phrases import commit_range
from qtest.triage.render.trends import charts, phrases
from qtest.triage.render.trends.overview import Overview

MOST_TRACKS = 2000
"""Shared by all configs."""


def render(overview: Overview, timelines: Sequence[Timeline], text: str, problems: Sequence[str]) -> str:
    return render_page(
        Path(__file__).with_name("trends.html"),
        overview=overview,
        configs=[charts.health(timeline, text) for timeline in timelines],
        most_tracks=MOST_TRACKS // len(timelines),
        text=text,
        problems=problems,
        charts=charts,
        phrases=phrases,
        commit_range=commit_range,
    )
