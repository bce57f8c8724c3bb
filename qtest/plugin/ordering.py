"""Carries out the supervisor's selection: which files are imported, which tests run, in what order."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import cache
from pathlib import Path

import pytest

from qtest.plugin.naming import name_of, rename, stored_id
from qtest.plugin.selection import add_filter
from qtest.protocol.instructions import Instructions, function_of
from qtest.protocol.partition import stems
from qtest.triage.model.ids import file_of


class Ordering:
    def __init__(self, config: pytest.Config, instructions: Instructions) -> None:
        self._instructions = instructions
        self._selection = selection = instructions.selection
        self._files = None if selection.files is None else set(selection.files)
        self._positions: dict[pytest.Item, int] = {}
        """Of all items as they were collected, whatever plugins have made of them since."""
        self._cases: Counter[str] = Counter()
        if selection.tests is not None and not (selection.lead_in or selection.census):
            wanted = set(stems(selection.tests))
            # A masked id does not begin with its case's.
            add_filter(config, lambda case: case in wanted or stored_id(case) != case)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """pytest refuses to run at all if an argument names a test that is not collected."""
        config = session.config
        if self._selection.tests is not None and not self._selection.lead_in:
            config.args = list(dict.fromkeys(map(file_of, config.args)))
        broken = [(config.rootpath / node).resolve() for node in self._instructions.broken]
        config.args = [argument for argument in config.args if not _lies_in(argument, broken)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        node = stored_id(collector.nodeid)
        unwanted = self._files is not None and isinstance(collector, pytest.File) and node not in self._files
        if unwanted or node in self._instructions.broken:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        function = function_of(item.nodeid)
        self._positions[item] = self._cases[function]
        self._cases[function] += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        tests = self._selection.tests
        if tests is None:
            self._put_suspects_first(session.items)
        elif self._selection.census:
            session.items[:] = dict.fromkeys(_named(tests, session.items))
        elif self._selection.lead_in:
            self._find_again(tests, session.items)
            session.items[:] = self._with_lead_in(set(tests), session.items)
        else:
            session.items[:] = self._find_again(tests, session.items)
        return (yield)

    def positions(self, items: Sequence[pytest.Item]) -> tuple[int, ...]:
        """Of each item among the cases of its function."""
        return tuple(self._positions.get(item, 0) for item in items)

    def _find_again(self, tests: Sequence[str], items: Sequence[pytest.Item]) -> list[pytest.Item]:
        """Plugins that shuffle or split would now choose differently, so their choice is set aside."""
        by_name = {name_of(item): item for item in (*self._positions, *items)}
        known = self._instructions.positions
        # A case whose id is new has taken the place of the one that the first collection had there.
        strangers = {
            (function_of(name), self._positions.get(item)): item
            for name, item in by_name.items()
            if name not in known and "[" in name
        }
        for test in known.keys() - by_name.keys():
            if item := strangers.get((function_of(test), known[test])):
                rename(item, test)
                by_name[test] = item
        return [by_name[test] for test in tests if test in by_name]

    def _with_lead_in(self, tests: set[str], items: Sequence[pytest.Item]) -> list[pytest.Item]:
        files, without = set(self._selection.lead_in), set(self._selection.without)
        near = {item for item in items if file_of(name_of(item)) in files}
        if any(map(_depends_on_other_files, near)):
            near.update(item for item in items if item.get_closest_marker("dependency"))
        chosen = [item for item in items if item in near and name_of(item) not in without]
        while chosen and name_of(chosen[-1]) not in tests:
            chosen.pop()
        return chosen

    def _put_suspects_first(self, items: list[pytest.Item]) -> None:
        """A stable sort: nothing is dropped, and the rest keeps the order that pytest chose."""
        failed, changed = set(self._selection.recently_failed), self._selection.changed_files

        @cache
        def is_changed(file: str) -> bool:
            # Changed files are relative to the repository, and ids to pytest's root within it.
            return any(f"/{path}".endswith(f"/{file}") for path in changed)

        def rank(item: pytest.Item) -> tuple[bool, bool]:
            test = name_of(item)
            return test not in failed, not is_changed(file_of(test))

        if failed or changed:
            items.sort(key=rank)


def _named(nodes: Sequence[str], items: Sequence[pytest.Item]) -> Iterator[pytest.Item]:
    """The tests with these ids, and all those in the classes, files and folders among them."""
    by_name = {name_of(item): item for item in items}
    for node in nodes:
        if node in by_name:
            yield by_name[node]
        else:
            yield from (item for name, item in by_name.items() if name.startswith((f"{node}::", f"{node}/")))


def _depends_on_other_files(item: pytest.Item) -> bool:
    mark = item.get_closest_marker("dependency")
    return bool(mark and mark.kwargs.get("scope") in ("session", "package"))


def _lies_in(argument: str, places: list[Path]) -> bool:
    return any(Path(file_of(argument)).resolve().is_relative_to(place) for place in places)
