"""Replaces the templates of a class, inherited ones included, by their cases."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from parametrize.family import Family, Target

C = TypeVar("C", bound=type)

PLAIN = Target()
_RECORD = "__qtest_record__"


class Pending:
    """Stands in a class for a case that nobody has asked for yet, at a fiftieth of a function's cost."""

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
        return getattr(self.member(), name)


@dataclass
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
    # A subclass of a class that runs on each backend or device does the same with its own tests.
    instantiate(generic_cls, next((record.target for _, record in records(generic_cls)), PLAIN))
    return generic_cls


def instantiate(cls: type, target: Target) -> None:
    """Expands what ``target`` wants and has not had yet. Doing it again changes nothing."""
    members = _visible_members(cls)
    templates = {
        name: member.template if isinstance(member, Expansion) else member
        for name, member in members.items()
        if _needs_expanding(name, member, target)
    }
    families = [Family(cls, name, template, target) for name, template in templates.items()]
    current = {id(member) for name, member in members.items() if name not in templates}
    superseded = {
        name
        for _, record in records(cls)
        for expansion in record.expansions.values()
        if id(expansion) not in current
        for name in expansion.names
    }
    retired = superseded.difference(
        *(_names_of(member) for member in members.values() if id(member) in current)
    )
    _remove(cls, [*templates, *(name for name in retired if name not in members)])
    for family in families:
        _publish(cls, family, Expansion(templates[family.site.name], target, family.names))
    if families or target is not PLAIN:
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


def _visible_members(cls: type) -> dict[str, Any]:
    """Members as their authors wrote them, by the rules of inheritance: a template, not its cases."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        record = vars(base).get(_RECORD) or Record()
        written = {name: member for name, member in vars(base).items() if name not in record.names}
        members |= written | record.expansions
        members |= {name: written[name] for name in record.expansions if written.get(name) is not None}
    return members


def _needs_expanding(name: str, member: object, target: Target) -> bool:
    if isinstance(member, Expansion):
        return target is not PLAIN and member.target is not target
    return target.wants(name, member)


def _names_of(member: object) -> Collection[str]:
    return member.names if isinstance(member, Expansion) else ()


def _remove(cls: type, names: Collection[str]) -> None:
    """Bases belong to other classes too, so what they define is covered with None, which no runner runs."""
    for name in names:
        if name in vars(cls):
            delattr(cls, name)
        if any(vars(base).get(name) is not None for base in cls.__mro__[1:]):
            setattr(cls, name, None)
    if _RECORD in vars(cls):
        _own_record(cls).names.difference_update(names)


def _publish(cls: type, family: Family, expansion: Expansion) -> None:
    for base in cls.__mro__:
        for name in vars(base).keys() & family.names:
            if getattr(cls, name) is not None:
                raise family.site.error(f"its case {name} would replace another test of that name")
    for index, name in enumerate(family.names):
        setattr(cls, name, Pending(family, index))
    record = _own_record(cls)
    record.expansions[family.site.name] = expansion
    record.names.update(family.names)
    _route_dotted_names(cls, record.names)


def _route_dotted_names(cls: type, names: Collection[str]) -> None:
    """Lets ``python -m unittest module.Class.test_v0.5`` find its test.

    unittest takes each dot for an attribute, and calls what it finds at the end to get a test. Only
    names on the command line get such a path, so that the class otherwise holds what torch's would.
    """
    for argument in sys.argv[1:]:
        name = argument.partition(f".{cls.__name__}.")[2] or argument.removeprefix(f"{cls.__name__}.")
        if "." not in name or name not in names:
            continue
        *steps, last = name.split(".")
        node: Any = cls
        for step in steps:
            if getattr(node, step, None) is None:
                setattr(node, step, SimpleNamespace())
            node = getattr(node, step)
        setattr(node, last, partial(cls, name))
