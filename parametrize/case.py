"""A generated test, and the target that it was generated for."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from qtest.parametrization.isolation import isolated
from qtest.parametrization.template import Arguments, Axis, Site, parametrizers
from qtest.parametrization.wrapping import Test

# pytest's -k also matches the attribute names of a test, so this one holds no word that people search for.
CASE = "__qtest__"


@dataclass(frozen=True, slots=True)
class GeneratedTest:
    """What a generated test was made from. Calling it is the hook that starts that test."""

    arguments: Arguments
    target: "Target"
    unwanted: Collection[str]
    shared: Collection[str]

    def __call__(self, args: tuple[Any, ...], kwargs: Arguments) -> AbstractContextManager[None] | None:
        passed = {name: value for name, value in self.arguments.items() if name not in self.unwanted}
        kwargs.update(isolated(passed, self.shared))
        return self.target.context(self.arguments, args[0] if args else None)


def case_of(test: object) -> GeneratedTest | None:
    """None for a test that was not generated."""
    found = getattr(test, CASE, None)
    return found if isinstance(found, GeneratedTest) else None


def shared_signature(case: object) -> inspect.Signature | None:
    """What a generated test leaves for fixtures. Undecorated cases of one template share the object."""
    return getattr(getattr(case, "__wrapped__", None), "__signature__", None)


class Target:
    """What a class is instantiated for. This one adds nothing; devices and backends extend it."""

    device_type: str | None = None
    # Arguments that the target gives, but only to tests that take them.
    offered: frozenset[str] = frozenset()

    def wants(self, name: str, member: object) -> bool:
        """Whether a member of the class is a template."""
        return bool(parametrizers(member))

    def site(self, owner: type | None, name: str, function: Test) -> Site:
        return Site(owner, name, function, self.device_type)

    def axes(self, site: Site) -> list[Axis]:
        """Top first. The top axis comes first in a name and varies fastest."""
        return [parametrizer.axis(site) for parametrizer in parametrizers(site.function)]

    def names(self, site: Site, axes: Sequence[Axis]) -> list[str]:
        names = joined(site.name, (axis.names for axis in axes))
        if site.name in names:
            return [f"{name}_" if name == site.name else name for name in names]
        return names

    def context(self, arguments: Arguments, instance: object) -> AbstractContextManager[None] | None:
        """What a case is to run in."""
        return None


PLAIN = Target()


def joined(start: str, parts: Iterable[Sequence[str]]) -> list[str]:
    """``start`` followed by each choice of one part from every list, the first list varying fastest."""
    names = [start]
    for choices in parts:
        names = [f"{name}_{choice}" if choice else name for choice in choices for name in names]
    return names
