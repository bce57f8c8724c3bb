"""Makes each test id mean one test, and the same test in every process."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import pytest

from qtest.triage.masking import learn_secrets
from qtest.triage.text import clean_id

SORTED_SETS = pytest.StashKey[bool]()
ALIAS = pytest.StashKey[str]()
"""The id of an item that runs under the name that an earlier session gave it."""
_NAME = pytest.StashKey[str]()

_stored_file = cache(clean_id)


def writable(text: str) -> str:
    """Lone surrogates, as in undecodable file names and output, have no UTF-8 form."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def stored_id(nodeid: str) -> str:
    """The id without secrets. Its file is cleaned apart, so that the tests of one file still share it."""
    file, separator, rest = writable(nodeid).partition("::")
    return _stored_file(file) + separator + clean_id(rest)


def name_of(item: pytest.Item) -> str:
    if _NAME not in item.stash:
        item.stash[_NAME] = stored_id(item.nodeid)
    return item.stash[_NAME]


def rename(item: pytest.Item, name: str) -> None:
    item.stash[ALIAS], item.stash[_NAME] = name_of(item), name


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Any:
    """Number repeated ids: a failure and a pass under one id would read as a flake."""
    learn_secrets()
    seen: Counter[str] = Counter()
    for item in items:
        name = stored_id(item.nodeid)
        seen[name] += 1
        item.stash[_NAME] = name if seen[name] == 1 else f"{name}[duplicate {seen[name]}]"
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
