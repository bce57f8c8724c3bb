"""Shows pytest only the selected cases, since it spends time on every member of a module or class."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from qtest.parametrization import ParametrizeError
from qtest.parametrization.case import PLAIN
from qtest.parametrization.family import Family
from qtest.parametrization.instantiate import Pending, Record, records
from qtest.plugin.selection import selected

_TEMPLATE_OF = pytest.StashKey[dict[str, str]]()


def function_cases(module: pytest.Module, name: str, template: object) -> Iterator[tuple[str, object]]:
    """The selected cases of a function. Each is in the module, where pytest looks, until the next comes."""
    family = Family(None, name, template, PLAIN)
    positions = {_node_name(case): index for index, case in enumerate(family.names)}
    if len(positions) < len(family.names):
        raise family.site.error(
            "two of its cases differ only in '::' and '__', so they would share a node id"
        )
    template_of = module.stash.setdefault(_TEMPLATE_OF, {})
    taken = [case for case in positions.keys() & template_of.keys() if template_of[case] != name]
    if clashes := taken or positions.keys() & vars(module.obj).keys():
        raise family.site.error(f"its case {min(clashes)} would replace another test of that name")
    template_of |= dict.fromkeys(positions, name)
    for case in selected(module, positions):
        setattr(module.obj, case, function := family.member(positions[case]))
        try:
            yield case, function
        finally:
            delattr(module.obj, case)


@contextmanager
def selected_cases_only(collector: pytest.Class) -> Iterator[None]:
    """Builds the selected cases of a class, and takes the others out of it and its bases for a while."""
    cls = collector.obj
    generated = list(records(cls))
    for base, record in generated:
        _respell(base, record)
    wanted = set(
        selected(collector, (name for base, record in generated for name in _cases(cls, base, record)))
    )
    hidden: list[tuple[type, dict[str, Any]]] = []
    try:
        for base, record in generated:
            hidden.append((base, _take_out(base, record.names - wanted)))
            for name, member in list(vars(base).items()):
                if isinstance(member, Pending):
                    setattr(base, name, member.member())
        yield
    finally:
        for base, members in hidden:
            for name, member in members.items():
                setattr(base, name, member)


def _take_out(cls: type, names: set[str]) -> dict[str, Any]:
    members = {name: member for name, member in vars(cls).items() if name in names and member is not None}
    for name in members:
        delattr(cls, name)
    return members


def _cases(cls: type, base: type, record: Record) -> list[str]:
    """The generated names of ``base`` that still stand for a test in ``cls``."""
    covered = set[str]().union(*map(vars, cls.__mro__[: cls.__mro__.index(base)]))
    return [
        name
        for name, member in vars(base).items()
        if name in record.names and member is not None and name not in covered
    ]


def _node_name(name: str) -> str:
    """``::`` separates the parts of a node id, so a name that holds it could not be selected."""
    return name.replace("::", "__")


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
