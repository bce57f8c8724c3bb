"""The cases of one template: all of their names at once, and each function only when it is asked for."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from parametrize.isolation import isolated
from parametrize.template import PARAMETRIZERS, Arguments, Axis, Row, Site, parametrizers
from parametrize.wrapping import Test, first_foreign, synchronous, wrap

# pytest's -k also matches the attribute names of a test, so this one holds no word that people search for.
_CASE = "__qtest__"


class Case(NamedTuple):
    """What a generated test was made from."""

    arguments: Arguments
    target: "Target"


def case_of(test: object) -> Case | None:
    """None for a test that was not generated."""
    found = getattr(test, _CASE, None)
    return found if isinstance(found, Case) else None


def shared_signature(case: object) -> inspect.Signature | None:
    """What a generated test leaves for fixtures. Like cases of one template share the object."""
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


PLAIN = Target()


def joined(start: str, parts: Iterable[Sequence[str]]) -> list[str]:
    """``start`` followed by each choice of one part from every list, the first list varying fastest."""
    names = [start]
    for choices in parts:
        names = [f"{name}_{choice}" if choice else name for choice in choices for name in names]
    return names


class Family:
    """Checks a template and names its cases. ``names[i]`` belongs to ``member(i)``."""

    def __init__(self, owner: type | None, name: str, template: Any, target: Target) -> None:
        self._binding = type(template) if isinstance(template, staticmethod | classmethod) else None
        self._target = target
        self._built: dict[int, Any] = {}
        self._signatures: dict[tuple[tuple[str, ...], int], inspect.Signature] = {}
        self.site = target.site(owner, name, template.__func__ if self._binding else template)
        self._check_function()
        self._axes = target.axes(self.site)
        self._check_arguments()
        self.names = target.names(self.site, self._axes)
        self._check_names()

    def member(self, index: int) -> Any:
        """The case as it stands in a class or module: a function, static method or class method."""
        if index not in self._built:
            try:
                case = self._build(index)
            except Exception as error:  # A predicate or decorator of the user's, long after its line ran.
                error.add_note(f"while building {self.names[index]}")
                raise
            self._built[index] = self._binding(case) if self._binding else case
        return self._built[index]

    def _check_function(self) -> None:
        function = self.site.function
        if inspect.isgeneratorfunction(self._body) or inspect.isasyncgenfunction(self._body):
            raise self.site.error("a test that yields never runs its body")
        if hasattr(function, "parametrize_fn") or hasattr(function, "dtypes"):
            raise self.site.error(
                "a parametrizer from torch.testing._internal would be ignored: import it from "
                "parametrize or qtest"
            )

    def _check_arguments(self) -> None:
        receiver = inspect.signature(first_foreign(self.site.function), follow_wrapped=False).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in receiver.values()):
            return
        if unknown := self._merge(self._rows(0)).keys() - receiver.keys() - self._target.offered:
            raise self.site.error(f"it is parametrized over {_listed(unknown)}, but takes no such argument")

    def _check_names(self) -> None:
        if len(set(self.names)) < len(self.names):
            name, count = Counter(self.names).most_common(1)[0]
            raise self.site.error(f"{count} cases would be named {name}. Name them with subtest or name_fn")
        if any(" at 0x" in "".join(axis.names) for axis in self._axes):
            name = next(name for name in self.names if " at 0x" in name)
            raise self.site.error(f"the name {name} holds an address, which differs in each process")

    @cached_property
    def _body(self) -> Test:
        body: Test = inspect.unwrap(self.site.function)
        return body

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.site.function)

    def _rows(self, index: int) -> list[Row]:
        """The rows that meet in a case, bottom first, which is the order in which decorators apply."""
        rows = []
        for axis in self._axes:
            index, position = divmod(index, len(axis.names))
            rows.append(axis.row(position))
        return rows[::-1]

    def _merge(self, rows: Sequence[Row]) -> Arguments:
        merged: Arguments = {}
        for row in rows:
            if twice := merged.keys() & row.arguments.keys():
                raise self.site.error(
                    f"{_listed(twice)} is set twice, by two parametrizers or by one and the device or backend"
                )
            merged |= row.arguments
        return merged

    def _build(self, index: int) -> Test:
        rows = self._rows(index)
        arguments = self._merge(rows)
        unwanted = self._target.offered.difference(self._signature.parameters)
        passed = {name: value for name, value in arguments.items() if name not in unwanted}
        shared = tuple(name for row in rows for name in row.shared)

        # Many decorators mark the function that they are given, so each case gives them a new one.
        decorated = wrap(self.site.function)
        vars(decorated).pop(PARAMETRIZERS, None)
        for row in rows:
            for decorator in row.decorators(arguments):
                decorated = self._decorate(decorated, decorator, index)

        case = wrap(decorated, lambda args, kwargs: kwargs.update(isolated(passed, shared)))
        # inspect finds the signature one step down, where -k does not match it against "sign".
        vars(case).pop("__signature__", None)
        vars(decorated)["__signature__"] = self._left_for_fixtures(tuple(passed), _mock_arguments(decorated))
        if inspect.iscoroutinefunction(self._body) and not self._is_awaited(case):
            case = synchronous(case)
            vars(case)["__wrapped__"] = decorated
        case.__name__ = self.names[index]
        setattr(case, _CASE, Case(arguments, self._target))
        return case

    def _decorate(self, test: Test, decorator: Any, index: int) -> Test:
        decorated: Test | None = decorator(test) if callable(decorator) else None
        if not callable(decorated) or parametrizers(decorated):
            raise self.site.error(f"the decorator {decorator!r} of {self.names[index]} did not give one test")
        return decorated

    def _is_awaited(self, case: Test) -> bool:
        """A plain TestCase calls a coroutine function and never awaits it."""
        unittest, owner = sys.modules.get("unittest"), self.site.owner
        if unittest and owner and issubclass(owner, unittest.TestCase):
            return issubclass(owner, unittest.IsolatedAsyncioTestCase) and inspect.iscoroutinefunction(case)
        return inspect.iscoroutinefunction(case)

    def _left_for_fixtures(self, passed: tuple[str, ...], mocks: int) -> inspect.Signature:
        """The signature without what the case and mock.patch supply. pytest fills the rest."""
        if (passed, mocks) not in self._signatures:
            left = [value for name, value in self._signature.parameters.items() if name not in passed]
            bound = int(self.site.owner is not None and self._binding is not staticmethod)
            del left[bound : bound + mocks]
            self._signatures[passed, mocks] = self._signature.replace(parameters=left)
        return self._signatures[passed, mocks]


def _mock_arguments(test: Test) -> int:
    """How many positional arguments the ``mock.patch`` decorators on a test add."""
    mock = sys.modules.get("unittest.mock")
    patches = set()
    layer: Test | None = test
    while mock and layer:
        patches |= {
            id(patch)
            for patch in getattr(layer, "patchings", ())
            if patch.new is mock.DEFAULT and not patch.attribute_name
        }
        layer = getattr(layer, "__wrapped__", None)
    return len(patches)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
