"""Carries out the supervisor's selection: which files are imported, which tests run, in what order."""

from collections.abc import Generator
from functools import cache
from pathlib import Path

import pytest

from qtest.plugin.naming import name_of, writable
from qtest.plugin.selection import add_filter
from qtest.protocol.instructions import Selection
from qtest.protocol.partition import stems


class Ordering:
    def __init__(self, config: pytest.Config, selection: Selection) -> None:
        self._selection = selection
        self._files = None if selection.files is None else set(selection.files)
        self._collected: list[pytest.Item] = []
        if selection.tests is not None:
            wanted = set(stems(selection.tests))
            add_filter(config, lambda case: writable(case) in wanted)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """pytest refuses to run at all if an argument names a test that is not collected."""
        config = session.config
        if self._selection.tests is not None:
            config.args = list(dict.fromkeys(argument.partition("::")[0] for argument in config.args))
        broken = [(config.rootpath / node).resolve() for node in self._selection.broken]
        config.args = [argument for argument in config.args if not _lies_in(argument, broken)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        node = writable(collector.nodeid)
        unwanted = self._files is not None and isinstance(collector, pytest.File) and node not in self._files
        if unwanted or node in self._selection.broken:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        self._collected = list(items)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        if self._selection.tests is None:
            self._put_suspects_first(session.items)
        else:
            # Plugins that shuffle or split would now choose differently, so their choice is set aside.
            items = {name_of(item): item for item in (*self._collected, *session.items)}
            session.items[:] = [items[test] for test in self._selection.tests if test in items]
        self._collected = []
        return (yield)

    def _put_suspects_first(self, items: list[pytest.Item]) -> None:
        """A stable sort: nothing is dropped, and the rest keeps the order that pytest chose."""
        failed, changed = set(self._selection.recently_failed), self._selection.changed_files

        @cache
        def is_changed(file: str) -> bool:
            # Changed files are relative to the repository, and ids to pytest's root within it.
            return any(f"/{path}".endswith(f"/{file}") for path in changed)

        def rank(item: pytest.Item) -> tuple[bool, bool]:
            test = name_of(item)
            return test not in failed, not is_changed(test.partition("::")[0])

        if failed or changed:
            items.sort(key=rank)


def _lies_in(argument: str, places: list[Path]) -> bool:
    return any(Path(argument.partition("::")[0]).resolve().is_relative_to(place) for place in places)
