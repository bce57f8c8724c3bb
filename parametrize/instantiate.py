"""Replaces the templates of a class, inherited ones included, by their cases."""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from qtest.parametrization.bulk import collector_paused
from qtest.parametrization.case import PLAIN, Target
from qtest.parametrization.errors import ParametrizeError
from qtest.parametrization.family import Family

C = TypeVar("C", bound=type)

_RECORD = "__qtest_record__"


class Pending:
    """Stands in a class for a case, and builds its function when somebody first asks for it."""

    __slots__ = ("_family", "_index")

    def __init__(self, family: Family, index: int) -> None:
        self._family = family
        self._index = index

    def member(self) -> Any:
        return self._family.member(self._index)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.member().__get__(instance, owner)

    # Helpers that copy tests between classes take them straight from __dict__.
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.member()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:  # copy and pickle look at an empty instance.
            raise AttributeError(name)
        return getattr(self.member(), name)


@dataclass(eq=False)
class Expansion:
    """A template that has left its class, and the names that stand for it there."""

    template: Any
    target: Target
    names: list[str]


@dataclass
class Record:
    """What instantiation did to one class, which its subclasses need in order to override or redo it."""

    target: Target = PLAIN
    expansions: dict[str, Expansion] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)


def instantiate_parametrized_tests(generic_cls: C) -> C:
    """Expands the parametrized tests of a class in place. Works as a class decorator too."""
    if not isinstance(generic_cls, type):
        raise ParametrizeError(f"instantiate_parametrized_tests wants a class, but got {generic_cls!r}")
    # A subclass of a class that runs on each backend or device does the same with its own tests.
    targets = (record.target for _, record in records(generic_cls) if record.target is not PLAIN)
    instantiate(generic_cls, next(targets, PLAIN))
    return generic_cls


def instantiate(cls: type, target: Target) -> None:
    """Expands what ``target`` wants and has not had yet. Doing it again changes nothing."""
    members = _written_members(cls)
    templates = dict(_templates(cls, members, target))
    families = [Family(cls, name, template, target) for name, template in templates.items()]
    kept = {name: member for name, member in members.items() if name not in templates}
    _remove(cls, [*templates, *_superseded_names(cls, kept)])
    for family in families:
        _publish(cls, family, Expansion(templates[family.site.name], target, family.names))
    if target is not PLAIN:
        _own_record(cls).target = target


def set_aside(cls: type, target: Target) -> None:
    """Takes a class's own templates out of it, so that they appear only where it is instantiated anew."""
    record = _own_record(cls)
    for name, member in list(vars(cls).items()):
        if name in record.names:
            delattr(cls, name)
        elif target.wants(name, member):
            record.expansions[name] = Expansion(member, PLAIN, [])
            delattr(cls, name)
    record.names.clear()
    for expansion in record.expansions.values():
        expansion.names = []


def records(cls: type) -> Iterator[tuple[type, Record]]:
    """The instantiated classes among ``cls`` and its bases, nearest first."""
    return ((base, vars(base)[_RECORD]) for base in cls.__mro__ if _RECORD in vars(base))


def _own_record(cls: type) -> Record:
    if _RECORD not in vars(cls):
        setattr(cls, _RECORD, Record())
    record: Record = vars(cls)[_RECORD]
    return record


def _written_members(cls: type) -> dict[str, Any]:
    """Members as their authors wrote them, by the rules of inheritance: a template, not its cases."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        record = vars(base).get(_RECORD) or Record()
        members |= record.expansions
        members |= {
            name: member
            for name, member in vars(base).items()
            if name not in record.names and not (member is None and name in record.expansions)
        }
    return members


def _templates(cls: type, members: dict[str, Any], target: Target) -> Iterator[tuple[str, Any]]:
    for name, member in members.items():
        if not isinstance(member, Expansion):
            if target.wants(name, member):
                yield name, member
        elif target not in (PLAIN, member.target):
            if type(member.target) not in (Target, type(target)):
                raise ParametrizeError(
                    f"{cls.__name__}.{name}: a test runs on backends or on devices, not both"
                )
            yield name, member.template


def _superseded_names(cls: type, kept: dict[str, Any]) -> set[str]:
    """The cases of templates that ``cls`` overrides, or that are about to be expanded again."""
    current = [member for member in kept.values() if isinstance(member, Expansion)]
    old = {expansion for _, record in records(cls) for expansion in record.expansions.values()}
    names = {name for expansion in old.difference(current) for name in expansion.names}
    return names and names.difference(kept, *(expansion.names for expansion in current))


def _remove(cls: type, names: Collection[str]) -> None:
    """Bases belong to other classes too, so what they define is covered with None, which no runner runs."""
    for name in names:
        if name in vars(cls):
            delattr(cls, name)
        if _is_defined(cls.__mro__[1:], name):
            setattr(cls, name, None)
    if _RECORD in vars(cls):
        _own_record(cls).names.difference_update(names)


def _is_defined(classes: Iterable[type], name: str) -> bool:
    return next((vars(base)[name] for base in classes if name in vars(base)), None) is not None


def _publish(cls: type, family: Family, expansion: Expansion) -> None:
    names = set(family.names)
    for base in cls.__mro__:
        for name in vars(base).keys() & names:
            if _is_defined(cls.__mro__, name):
                raise family.site.error(f"its case {name} would replace another test of that name")
    with collector_paused():
        for index, name in enumerate(family.names):
            setattr(cls, name, Pending(family, index))
    record = _own_record(cls)
    record.expansions[family.site.name] = expansion
    record.names |= names
    _route_dotted_names(cls, names)


def _route_dotted_names(cls: type, names: Collection[str]) -> None:
    """Lets ``python -m unittest module.Class.test_v0.5`` find its test.

    unittest takes each dot for an attribute, and calls what it finds at the end to get a test. Only
    names on the command line get such a path, so that the class otherwise holds what torch's would.
    """
    for argument in sys.argv[1:]:
        name = f".{argument}".partition(f".{cls.__name__}.")[2]
        if "." not in name or name not in names:
            continue
        *steps, last = name.split(".")
        node: Any = cls
        for step in steps:
            if getattr(node, step, None) is None:
                setattr(node, step, SimpleNamespace())
            node = getattr(node, step)
        setattr(node, last, partial(cls, name))
