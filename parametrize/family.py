"""The cases of one template: all of their names at once, and each function only when it is asked for."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from qtest.parametrization.case import CASE, GeneratedTest, Target
from qtest.parametrization.template import PARAMETRIZERS, Arguments, Row, parametrizers
from qtest.parametrization.wrapping import Test, first_foreign, synchronous, without_mocks, wrap


class Family:
    """Checks a template and names its cases. ``names[i]`` belongs to ``member(i)``."""

    def __init__(self, owner: type | None, name: str, template: Any, target: Target) -> None:
        self._binding = type(template) if isinstance(template, staticmethod | classmethod) else None
        self._target = target
        self._built: dict[int, Any] = {}
        self._plain: dict[tuple[str, ...], Test] = {}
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
        body = inspect.unwrap(function)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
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
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.site.function)

    @cached_property
    def _unwanted(self) -> frozenset[str]:
        return self._target.offered.difference(self._signature.parameters)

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
        decorators = [decorator for row in rows for decorator in row.decorators(arguments)]
        passed = tuple(name for name in arguments if name not in self._unwanted)
        decorated = self._decorated(passed, decorators, index) if decorators else self._undecorated(passed)
        shared = tuple(name for row in rows for name in row.shared)
        record = GeneratedTest(arguments, self._target, self._unwanted, shared)

        case = wrap(decorated, record)
        if inspect.iscoroutinefunction(case) and self._drops_coroutines():
            case = synchronous(case)
        # inspect finds the signature one step down, where -k does not match it against "sign".
        del vars(case)["__signature__"]
        vars(case).update({"__wrapped__": decorated, CASE: record})
        case.__name__ = self.names[index]
        return case

    def _undecorated(self, passed: tuple[str, ...]) -> Test:
        if passed not in self._plain:
            self._plain[passed] = self._decorated(passed, [], 0)
        return self._plain[passed]

    def _decorated(self, passed: tuple[str, ...], decorators: Iterable[Any], index: int) -> Test:
        """Many decorators mark the function that they are given, so each case gives them a new one."""
        test = wrap(self.site.function)
        vars(test).pop(PARAMETRIZERS, None)
        for decorator in decorators:
            result: Test | None = decorator(test) if callable(decorator) else None
            if not callable(result) or parametrizers(result):
                raise self.site.error(
                    f"the decorator {decorator!r} of {self.names[index]} did not give one test"
                )
            test = result
        vars(test)["__signature__"] = self._left_for_fixtures(passed, _patches_on(test))
        return test

    def _drops_coroutines(self) -> bool:
        """A plain TestCase calls a coroutine function and never awaits it."""
        unittest, owner = sys.modules.get("unittest"), self.site.owner
        if not (unittest and owner and issubclass(owner, unittest.TestCase)):
            return False
        return not issubclass(owner, unittest.IsolatedAsyncioTestCase)

    def _left_for_fixtures(self, passed: tuple[str, ...], patches: list[Any]) -> inspect.Signature:
        """The signature without what the case and mock.patch supply. pytest fills the rest."""
        left = [value for name, value in self._signature.parameters.items() if name not in passed]
        bound = int(self.site.owner is not None and self._binding is not staticmethod)
        left[bound:] = without_mocks(left[bound:], patches)
        return self._signature.replace(parameters=left)


def _patches_on(test: Test) -> list[Any]:
    """The ``mock.patch`` decorators in all layers of a test. Other people's layers repeat the list below."""
    patches: dict[int, Any] = {}
    layer: Test | None = test
    while layer:
        patches |= {id(patch): patch for patch in getattr(layer, "patchings", ())}
        layer = getattr(layer, "__wrapped__", None)
    return list(patches.values())


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
