"""``parametrize``, ``subtest``, ``reparametrize`` and ``decorateIf``."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from qtest.parametrization.naming import default_names
from qtest.parametrization.template import Arguments, Axis, Parametrizer, Row, Site
from qtest.parametrization.wrapping import Decorator

Adapter = Callable[[str, Arguments], Iterable[tuple[str, Arguments] | None] | None]


class subtest:
    """One entry of a ``parametrize`` list, with a name or decorators of its own."""

    __slots__ = ("arg_values", "decorators", "name")

    def __init__(
        self, arg_values: Any, name: str | None = None, decorators: Iterable[Decorator] | None = None
    ) -> None:
        self.arg_values = arg_values
        self.name = name
        self.decorators = list(decorators or ())


class parametrize(Parametrizer):
    """Makes one test for each entry of ``arg_values``.

    ``arg_str`` names the arguments: ``"x"``, ``"x,y"`` or ``["x", "y"]``. With several, each entry is
    a tuple. A case is named by its ``subtest``, else by ``name_fn(*values)``, else after its values.
    """

    def __init__(
        self,
        arg_str: str | Sequence[str],
        arg_values: Iterable[Any],
        name_fn: Callable[..., object] | None = None,
    ) -> None:
        names = arg_str.split(",") if isinstance(arg_str, str) else arg_str
        self.arg_names = [name.strip() for name in names if name.strip()]
        # Read now: an iterator can be read only once, and a list may be changed for the next test.
        keep = isinstance(arg_values, str | bytes | frozenset) or not isinstance(arg_values, Iterable)
        self.arg_values = arg_values if keep else _snapshot(arg_values)
        self.name_fn = name_fn

    def axis(self, site: Site) -> Axis:
        if not self.arg_names:
            return Axis.of([("", Row({}))])
        try:
            return self._axis
        except _Unusable as problem:
            raise site.error(f"parametrize({','.join(self.arg_names)!r}) {problem}") from None

    @cached_property
    def _axis(self) -> Axis:
        if len(set(self.arg_names)) < len(self.arg_names):
            raise _Unusable("names an argument twice")
        values = _in_order(self.arg_values)
        subtests = self._take_subtests(values)
        columns = self._columns(values)

        def row(index: int) -> Row:
            arguments = {name: column[index] for name, column in zip(self.arg_names, columns, strict=True)}
            return Row(arguments, lambda _: subtests[index].decorators if index in subtests else ())

        explicit = {index: str(entry.name) for index, entry in subtests.items() if entry.name}
        return Axis(self._names(columns, explicit), row)

    def _take_subtests(self, values: list[Any]) -> dict[int, subtest]:
        """Replaces each ``subtest`` and ``pytest.param`` by its values, and returns them by position."""
        kinds = set(filter(_is_entry, set(map(type, values))))
        if not kinds:
            return {}
        subtests = {
            index: self._as_subtest(value) for index, value in enumerate(values) if type(value) in kinds
        }
        for index, entry in subtests.items():
            values[index] = entry.arg_values
        return subtests

    def _as_subtest(self, entry: Any) -> subtest:
        if isinstance(entry, subtest):
            return entry
        single = len(self.arg_names) == len(entry.values) == 1
        return subtest(entry.values[0] if single else entry.values, entry.id, entry.marks)

    def _columns(self, values: list[Any]) -> Sequence[Sequence[Any]]:
        width = len(self.arg_names)
        if width == 1:
            return [values]
        if not set(map(type, values)) <= {tuple, list} or set(map(len, values)) != {width}:
            values = [_as_tuple(value, width) for value in values]
        columns = [[value[position] for value in values] for position in range(width)]
        if any(_is_entry(kind) for column in columns for kind in set(map(type, column))):
            raise _Unusable("has a subtest inside a tuple, where it has no effect: put the tuple inside it")
        return columns

    def _names(self, columns: Sequence[Sequence[Any]], explicit: dict[int, str]) -> list[str]:
        if name_fn := self.name_fn:
            rows = enumerate(zip(*columns, strict=True))
            return [explicit.get(index) or f"{name_fn(*values)}" for index, values in rows]
        names = default_names(self.arg_names, columns)
        for index, name in explicit.items():
            names[index] = name
        return names


class reparametrize(Parametrizer):
    """Renames, changes, multiplies or drops the cases of another parametrizer.

    ``adapter_fn(name, arguments)`` yields ``(name, arguments)`` pairs. None stands for no case.
    """

    def __init__(self, parametrizer: Parametrizer, adapter_fn: Adapter) -> None:
        self.parametrizer = parametrizer
        self.adapter_fn = adapter_fn

    def axis(self, site: Site) -> Axis:
        inner = self.parametrizer.axis(site)
        adapted = []
        for index, name in enumerate(inner.names):
            row = inner.row(index)
            for new_name, arguments in filter(None, self.adapter_fn(name, dict(row.arguments)) or ()):
                adapted.append((f"{new_name}", row._replace(arguments=dict(arguments))))
        if not adapted:
            raise site.error("reparametrize excluded every case")
        return Axis.of(adapted)


class decorateIf(Parametrizer):
    """Applies ``decorator`` to those cases, and only those, whose arguments satisfy ``predicate_fn``."""

    def __init__(self, decorator: Decorator, predicate_fn: Callable[[Arguments], object]) -> None:
        self.decorator = decorator
        self.predicate_fn = predicate_fn

    def axis(self, site: Site) -> Axis:
        return Axis.of([("", Row({}, lambda given: [self.decorator] if self.predicate_fn(given) else []))])


class _Unusable(Exception):
    """What is wrong with a list of values, before it is known which test it is for."""


def _snapshot(values: Iterable[Any]) -> Iterable[Any]:
    return frozenset(values) if isinstance(values, set) else list(values)


def _is_entry(kind: type) -> bool:
    return issubclass(kind, subtest) or (kind.__name__ == "ParameterSet" and "pytest" in kind.__module__)


def _in_order(values: object) -> list[Any]:
    """The values, in an order that is the same in every process."""
    if not isinstance(values, list | frozenset):
        raise _Unusable(f"wants a list of values, but got the {type(values).__name__} {values!r}")
    if not values:
        raise _Unusable("got an empty list of values. Was a generator used up by an earlier test?")
    if isinstance(values, list):
        return list(values)
    by_text = {repr(value): value for value in values}
    if len(by_text) < len(values) or any(" at 0x" in text or "frozenset(" in text for text in by_text):
        raise _Unusable("got a set whose order would differ from one process to the next: use a list")
    return [by_text[text] for text in sorted(by_text)]


def _as_tuple(value: Any, width: int) -> tuple[Any, ...]:
    ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | set | frozenset)
    if not ordered or len(values := tuple(value)) != width:
        raise _Unusable(f"wants {width} values in a tuple for each case, but got {value!r}")
    return values
