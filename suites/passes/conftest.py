"""Turns a flow that the installed torch lacks into skips that give the reason.

A test names its flows with ``pytest.mark.flow("fx")``. A file that cannot even be imported without the
flow is skipped as a whole, for the same reason. Any other import error stays an error.
"""

import gc

import pytest

from qtest.generation.per_backend import backend_of
from qtest.graph import availability
from qtest.suites.passes.shortcuts import put_engines_side_by_side, take_shortcuts


def pytest_configure(config):
    config.addinivalue_line("markers", "shares_stages: runs on one engine after another, to prepare once")
    config.addinivalue_line("markers", "flow(*names): the quantization flows that a pass-level test needs")


@pytest.fixture(autouse=True, scope="package")
def _shortcuts():
    with pytest.MonkeyPatch.context() as monkeypatch:
        take_shortcuts(monkeypatch)
        yield


def pytest_collection_modifyitems(items):
    put_engines_side_by_side(items)


def pytest_runtest_setup(item):
    availability.require_cpu(backend_of(getattr(item, "obj", None)))
    for marker in item.iter_markers("flow"):
        for flow in marker.args:
            if reason := availability.why_missing(flow):
                pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    cause = report.call.excinfo.value.__cause__ if report.failed else None
    if isinstance(cause, ImportError) and (reason := availability.explain_import_error(cause)):
        report.outcome = "skipped"
        report.longrepr = (str(collector.path), 1, f"Skipped: {reason}")
    return report


def pytest_collection_finish():
    gc.set_threshold(20_000, 3, 3)  # Each pass makes thousands of objects, slow to collect.
