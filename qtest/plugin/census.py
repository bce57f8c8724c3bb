"""Journals the collection: what is being imported, what failed, what the job owes and what was left out."""

import os
from collections.abc import Generator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from qtest.plugin import naming, sharding
from qtest.plugin.naming import name_of, stored_id
from qtest.plugin.ordering import Ordering
from qtest.plugin.pytest_internals import Place, is_builtin, requested_places
from qtest.plugin.tries import error_of, output_of, skip_reason
from qtest.protocol.instructions import Selection
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.model.ids import file_of
from qtest.triage.model.results import Outcome, Try


class CollectionJournal:
    def __init__(self, emit: Emit, process: str, *, reports_errors: bool) -> None:
        self._emit = emit
        self._process = process
        self._reports_errors = reports_errors
        self._node = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._enter(stored_id(file_of(collector.nodeid)), isinstance(collector, pytest.Directory))

    def _enter(self, node: str, is_folder: bool = False) -> None:
        if node != self._node:
            self._node = node
            self._emit(events.Collecting(self._process, node, is_folder))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed or not self._reports_errors:
            return
        if report.failed:
            result = Try(
                Outcome.FAILED, errors=(error_of(report, "collection"),), output=output_of(report.sections)
            )
        else:
            result = Try(Outcome.SKIPPED, reason=skip_reason(report))
        self._emit(events.Uncollected(stored_id(report.nodeid) or self._node or ".", result))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        self._enter("")
        return (yield)


class Census:
    """Runs in the one process whose collection stands for the job's."""

    def __init__(self, emit: Emit, selection: Selection, ordering: Ordering) -> None:
        self._emit = emit
        self._named = selection.tests
        self._ordering = ordering
        self._deselected: list[str] = []
        self._nightly: list[str] = []
        self._some_unnamed = False
        self._places: list[Place] = []
        self._complete = False

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._places = requested_places(collector.session)  # pytest forgets them when it is done.

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(
        self, collection_path: Path, config: pytest.Config
    ) -> Generator[None, bool | None, bool | None]:
        ignored = yield
        if ignored and _is_left_out(collection_path, config):
            self._deselected.append(_node_at(collection_path, config))
        return ignored

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        if self._complete:  # It is a shard that leaves tests to the others.
            return
        if all(isinstance(item, pytest.Item) for item in items):
            self._deselected += map(name_of, items)
            self._nightly += map(name_of, filter(_needs_nightly_tier, items))
        else:  # pytest-testmon says only how many.
            self._some_unnamed = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        before = list(items)
        yield
        if self._some_unnamed:
            kept = set(items)
            self._deselected += (name_of(item) for item in before if item not in kept)
        self._complete = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """pytest calls this after a collection that broke off, too."""
        if not self._complete:
            return
        config = session.config
        tests = tuple(map(name_of, session.items))
        partition = config.stash.get(sharding.PARTITION, None)
        gaps = sharding.mismatches(partition) if partition else []
        if not (partition.saw_tests if partition else tests):
            gaps.append("no test was selected" if self._deselected else "no test was collected")
        seen = {*tests, *self._deselected}
        absent = (test for test in self._named or () if test not in seen and "::" in test)
        collected = events.Collected(
            (*tests, *absent),
            partition.digest(config.option.keyword, config.option.markexpr) if partition else "",
            tuple(gaps),
            config.stash.get(naming.SORTED_SETS, False),
            self._ordering.positions(session.items),
            self._named or _scope(session, self._places),
            tuple(dict.fromkeys(self._deselected)),
            tuple(self._nightly),
        )
        self._emit(collected)


def _needs_nightly_tier(item: pytest.Item) -> bool:
    """A project that does not use our tiers may have a marker of that name too."""
    config = item.config
    has_tiers = config.pluginmanager.has_plugin("qtest.plugin.backends")
    return has_tiers and config.option.qtest_tier != "nightly" and bool(item.get_closest_marker("nightly"))


def _is_left_out(path: Path, config: pytest.Config) -> bool:
    """By an option or a selecting plugin. What a ``conftest.py`` or a setting hides may be a mistake."""
    if any(path == Path(os.path.abspath(each)) for each in config.option.ignore or ()):
        return True
    if any(fnmatch(str(path), os.path.abspath(each)) for each in config.option.ignore_glob or ()):
        return True
    arguments = {"collection_path": path, "config": config}
    return any(
        hook.function(*map(arguments.get, hook.argnames))
        for hook in config.pluginmanager.hook.pytest_ignore_collect.get_hookimpls()
        if not (hook.wrapper or hook.hookwrapper or is_builtin(hook.plugin))
        and not hook.plugin_name.endswith("conftest.py")
        and arguments.keys() >= set(hook.argnames)
    )


def _node_at(path: Path, config: pytest.Config) -> str:
    return stored_id(Path(os.path.relpath(path, config.rootpath)).as_posix())


def _scope(session: pytest.Session, places: Sequence[Place]) -> tuple[str, ...]:
    """What the user asked for, or nothing if that is the whole project."""
    config = session.config
    if config.getoption("lf", False):  # pytest does not even import the other files.
        return tuple(map(name_of, session.items))
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        return ()
    paths = [path for path, names in places if not names and path.is_relative_to(config.rootpath)]
    if config.rootpath in paths:
        return ()
    scope = [_node_at(path, config) for path in paths]
    if len(paths) < len(places):
        # A test that was named is there, or pytest has refused to run. Outside the root, ids are no paths.
        scope += map(name_of, session.items)
    return tuple(scope)
