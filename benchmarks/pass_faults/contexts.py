"""A pytest plugin that tells the running coverage.py which test is running."""

import coverage
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    running = coverage.Coverage.current()
    assert running, "the plugin only works under coverage.py"
    running.switch_context(item.nodeid)
