"""Presents a triage: one module per output format."""

from importlib import import_module

from qtest.triage.model.report import Report

FORMATS = {"text": "terminal", "json": "json", "markdown": "markdown", "html": "html"}


def render(report: Report, output_format: str) -> str:
    """Each format's module is imported only when it is asked for."""
    rendered: str = import_module(f"{__name__}.{FORMATS[output_format]}").render(report)
    return rendered
