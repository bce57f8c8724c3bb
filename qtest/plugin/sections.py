"""Marks the parts of pytest's output that ``qtest run`` shows."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from qtest.plugin.pytest_internals import TerminalReporter, around_failure_sections
from qtest.protocol.sections import Section


class Sections:
    def __init__(self, reporter: TerminalReporter) -> None:
        self._reporter = reporter

    def _mark(self, section: Section) -> None:
        self._reporter.write(section, flush=True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        logs_live = config.pluginmanager.has_plugin("logging") and (
            config.getini("log_cli") or config.option.log_cli_level
        )
        if logs_live or config.getoption("capture", None) in ("no", "tee-sys"):
            self._mark(Section.LIVE)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        around_failure_sections(self._reporter, self._only_logged)
        self._mark(Section.SUMMARY)
        return (yield)

    @contextmanager
    def _only_logged(self) -> Iterator[None]:
        self._mark(Section.LOGGED)
        yield
        self._mark(Section.SUMMARY)
