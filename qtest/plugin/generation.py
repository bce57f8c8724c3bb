"""Turns templates into pytest items, building only the cases that the run has selected."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from parametrize import ParametrizeError, instantiate_parametrized_tests
from parametrize.family import Family, case_of
from parametrize.instantiate import PLAIN, Pending, Record, records
from parametrize.template import parametrizers
from parametrize.wrapping import synchronous, wrap
from qtest.plugin.selection import selected

Nodes = list[pytest.Item | pytest.Collector]

_FAMILIES = pytest.StashKey[dict[str, str]]()
_FIXTURES = pytest.StashKey[list[str]]()


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> Nodes | None:
    if not (
        isinstance(collector, pytest.Module) and parametrizers(obj) and collector.istestfunction(obj, name)
    ):
        return None
    with _as_collection_error():
        return list(_function_items(collector, Family(None, name, obj, PLAIN)))


def pytest_collectstart(collector: pytest.Collector) -> None:
    # No hook runs inside a class's collect(), where an error becomes that class's collection error.
    if isinstance(collector, pytest.Class) and "collect" not in vars(collector):
        vars(collector)["collect"] = partial(_collect_class, collector, collector.collect)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Gives a TestCase what only plain tests have, and the other way round."""
    if not isinstance(item, pytest.Function) or not case_of(item.obj):
        return
    if getattr(item, "nofuncargs", False):
        item.stash[_FIXTURES] = fixtures = _required_arguments(item.obj)
        item.fixturenames.extend(name for name in fixtures if name not in item.fixturenames)
    elif getattr(item.obj, "__unittest_skip__", False):
        item.add_marker(pytest.mark.skip(reason=item.obj.__unittest_skip_why__))
    elif getattr(item.obj, "__unittest_expecting_failure__", False):
        item.add_marker(pytest.mark.xfail(reason="expected failure", strict=True))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and (names := item.stash.get(_FIXTURES, None)):
        fixtures = {name: item.funcargs[name] for name in names}
        item.obj = wrap(item.obj, lambda args, kwargs: kwargs.update(fixtures))
        setattr(item.instance, item.name, item.obj)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Runs an async case that no async plugin has taken by now."""
    if case_of(pyfuncitem.obj) and inspect.iscoroutinefunction(pyfuncitem.obj):
        pyfuncitem.obj = synchronous(pyfuncitem.obj)


@contextmanager
def _as_collection_error() -> Iterator[None]:
    """The message says it all, so it comes without a traceback through qtest."""
    try:
        yield
    except ParametrizeError as error:
        raise pytest.Collector.CollectError(f"ParametrizeError: {error}") from error


def _node_name(name: str) -> str:
    """``::`` separates the parts of a node id, so a name that holds it could not be selected."""
    return name.replace("::", "__")


def _function_items(module: pytest.Module, family: Family) -> Iterator[pytest.Item | pytest.Collector]:
    positions = {_node_name(name): index for index, name in enumerate(family.names)}
    _claim_names(module, family, positions)
    for name in selected(module, positions):
        # pytest looks a test up in its module while it makes the item, and not again.
        setattr(module.obj, name, case := family.member(positions[name]))
        try:
            made = module.ihook.pytest_pycollect_makeitem(collector=module, name=name, obj=case)
        finally:
            delattr(module.obj, name)
        yield from made if isinstance(made, list) else filter(None, [made])


def _claim_names(module: pytest.Module, family: Family, names: dict[str, int]) -> None:
    owners = module.stash.setdefault(_FAMILIES, {})
    taken = [name for name in names.keys() & owners.keys() if owners[name] != family.site.name]
    if len(names) < len(family.names):
        raise family.site.error("two of its cases differ only in '::' and '__'")
    if clashes := taken or names.keys() & vars(module.obj).keys():
        raise family.site.error(f"its case {min(clashes)} would replace another test of that name")
    owners |= dict.fromkeys(names, family.site.name)


def _collect_class(collector: pytest.Class, collect: Callable[[], Iterable[Any]]) -> Nodes:
    with _as_collection_error():
        cls = instantiate_parametrized_tests(collector.obj)
        generated = list(records(cls))
        for base, record in generated:
            _respell(base, record)
        names = dict.fromkeys(name for base, record in generated for name in _cases(cls, base, record))
        with _showing_only(set(selected(collector, names)), generated):
            return list(collect())


def _cases(cls: type, base: type, record: Record) -> Iterable[str]:
    """The generated names of ``base`` that still stand for a test in ``cls``."""
    members = vars(base)
    covered = {name for nearer in cls.__mro__[: cls.__mro__.index(base)] for name in vars(nearer)}
    return [
        name
        for expansion in record.expansions.values()
        for name in expansion.names
        if name not in covered and members.get(name) is not None
    ]


def _respell(cls: type, record: Record) -> None:
    for expansion in record.expansions.values():
        if "::" not in "".join(expansion.names):
            continue
        for index, name in enumerate(expansion.names):
            if (new_name := _node_name(name)) != name and name in vars(cls):
                if new_name in vars(cls):
                    raise ParametrizeError(f"{cls.__name__}: {name} and {new_name} would share a node id")
                setattr(cls, new_name, vars(cls)[name])
                delattr(cls, name)
                expansion.names[index] = new_name
                record.names ^= {name, new_name}


@contextmanager
def _showing_only(wanted: set[str], generated: list[tuple[type, Record]]) -> Iterator[None]:
    """Builds the wanted cases, and hides the others while pytest walks over every member of the class."""
    hidden = []
    try:
        for cls, record in generated:
            members = vars(cls)
            unwanted = {
                name: member
                for name, member in members.items()
                if name in record.names and name not in wanted and member is not None
            }
            hidden.append((cls, unwanted))
            for name in unwanted:
                delattr(cls, name)
            for name, member in list(members.items()):
                if isinstance(member, Pending):
                    setattr(cls, name, member.member())
        yield
    finally:
        for cls, unwanted in hidden:
            for name, member in unwanted.items():
                setattr(cls, name, member)


def _required_arguments(method: Callable[..., object]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
