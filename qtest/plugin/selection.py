"""Decides which generated cases get a pytest item. An item costs a hundred times as much as a name."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pytest

from qtest.plugin.pytest_internals import Place, requested_places

Filter = Callable[[str], bool]

_FILTERS = pytest.StashKey[list[Filter]]()
_REQUESTS = pytest.StashKey[tuple[object, "Requests"]]()


def add_filter(config: pytest.Config, keep: Filter) -> None:
    """Has ``keep(nodeid)`` asked for each generated case, before its item exists.

    The id has no ``[...]`` yet where pytest goes on to parametrize the case. Tests that were not
    generated, and cases that the command line names one by one, are not asked about: they get items,
    which the caller can deselect. (pytest calls it a usage error if a named test has none.)
    """
    config.stash.setdefault(_FILTERS, []).append(keep)


class Requests:
    """The command line's paths and node ids, indexed because there can be thousands."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._whole = set(places)
        self._named: dict[Place, set[str]] = defaultdict(set)
        for path, parts in self._whole:
            if parts:
                self._named[path, parts[:-1]].add(parts[-1].split("[")[0])

    def covers(self, collector: pytest.Collector) -> bool:
        """Whether all of a module or class is wanted."""
        path, parts = _place(collector)
        around = [(path, parts[:depth]) for depth in range(len(parts) + 1)]
        return not self._whole.isdisjoint(around + [(folder, ()) for folder in path.parents])

    def named_in(self, collector: pytest.Collector) -> set[str]:
        return self._named.get(_place(collector), set())


def requests(session: pytest.Session) -> Requests:
    places = requested_places(session)
    known = session.stash.get(_REQUESTS, None)
    if known is None or known[0] is not places:
        known = places, Requests(places)
        session.stash[_REQUESTS] = known
    return known[1]


def selected(collector: pytest.Collector, names: Iterable[str]) -> list[str]:
    """Those of a module's or class's generated names that this run wants."""
    asked = requests(collector.session)
    if not asked.covers(collector):
        named = asked.named_in(collector)
        return [name for name in names if name in named or ("[" in name and name.split("[")[0] in named)]
    prefix = f"{collector.nodeid}::"
    for keep in collector.config.stash.get(_FILTERS, []):
        names = [name for name in names if keep(prefix + name)]
    return list(names)


def _place(collector: pytest.Collector) -> Place:
    return collector.path, tuple(
        node.name for node in collector.listchain() if isinstance(node, pytest.Class)
    )
