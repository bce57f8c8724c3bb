"""Makes each test id mean one test, and the same test in every process."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import pytest

SORTED_SETS = pytest.StashKey[bool]()
_NAME = pytest.StashKey[str]()


def writable(text: str) -> str:
    """Lone surrogates, as in undecodable file names and output, have no UTF-8 form."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def name_of(item: pytest.Item) -> str:
    return item.stash.get(_NAME, None) or writable(item.nodeid)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Any:
    """Number repeated ids: a failure and a pass under one id would read as a flake."""
    seen: Counter[str] = Counter()
    for item in items:
        nodeid = item.nodeid
        seen[nodeid] += 1
        if seen[nodeid] > 1:
            item.stash[_NAME] = f"{writable(nodeid)}[duplicate {seen[nodeid]}]"
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Sort parameters that come as a set: its order, and so what ``[x3]`` means, varies by process."""
    if any(mark.name == "parametrize" and _has_set(mark) for mark in metafunc.definition.iter_markers()):
        metafunc.config.stash[SORTED_SETS] = True
        metafunc.parametrize = _sorting(metafunc.parametrize)  # type: ignore[method-assign]


def _has_set(mark: pytest.Mark) -> bool:
    return any(isinstance(argument, set | frozenset) for argument in (*mark.args, *mark.kwargs.values()))


def _sorting(parametrize: Callable[..., None]) -> Callable[..., None]:
    def parametrize_sorted(argnames: Any, argvalues: Any, *args: Any, **kwargs: Any) -> None:
        values = sorted(argvalues, key=repr) if isinstance(argvalues, set | frozenset) else argvalues
        parametrize(argnames, values, *args, **kwargs)

    return parametrize_sorted
