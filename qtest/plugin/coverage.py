"""Makes pytest-cov's data and its gate those of the whole run, which may take several sessions."""

from argparse import Namespace
from collections.abc import Generator
from time import perf_counter
from typing import Any

import pytest

from qtest.protocol.instructions import Selection

FREE_SECONDS = 0.25
SHARE = 0.04
"""Saving may take so many seconds, and beyond them this share of the session."""


def _plugin(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("_cov")


def is_measuring(config: pytest.Config) -> bool:
    return bool(config.getoption("cov_source", None)) and not config.getoption("no_cov", False)


def continue_measuring(options: Namespace, selection: Selection) -> None:
    """Must come before pytest-cov starts, which it does before the first ``conftest.py``."""
    if not selection.census:
        options.cov_append = True
    if selection.is_replay:
        options.cov_report, options.cov_fail_under = {"": None}, 0


def shortfall(config: pytest.Config) -> str | None:
    """Why the gate failed: empty if it passed, and ``None`` if there is none or it was not judged."""
    plugin = _plugin(config)
    if not plugin or plugin.cov_total is None or not plugin.options.cov_fail_under:
        return None
    from coverage.results import should_fail_under

    total, wanted = plugin.cov_total, plugin.options.cov_fail_under
    if not should_fail_under(total, wanted, plugin.options.cov_precision):
        return ""
    return f"FAIL Required test coverage of {wanted:g}% not reached. Total coverage: {total:.2f}%"


class SavedCoverage:
    """Saves what has been measured between tests, as often as is cheap, so that a crash does not lose it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._began = perf_counter()
        self._spent = 0.0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        result = yield
        start, controller = perf_counter(), getattr(_plugin(self._config), "cov_controller", None)
        if controller and self._spent < FREE_SECONDS + SHARE * (start - self._began):
            # The public save() also searches for files that never ran, and warns about them.
            controller.cov._collector.flush_data()
            self._spent += perf_counter() - start
        return result
