"""Turns a real call into a case of an operator record.

A record's `call` is source such as ``torch.ops.quantized.add(x, y, scale, zero_point)``. Laid over a real
call of that overload, it gives each argument the name under which the record's reference expects it.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from qtest.catalog.operators import all_operators
from qtest.checking.moves import move_case
from qtest.checking.packed import packed_arguments, recurrent_arguments
from qtest.checking.torchao_layers import torchao_case
from qtest.graph.calls import Call
from qtest.operators import Arguments, Case, Operator, Quantized, Source, Tensor
from qtest.operators.draw import Setting
from qtest.operators.execution import describe

_WITHOUT_EFFECT = {
    "quantized::dropout": ("output_scale", "output_zero_point", "p"),
    "quantized::leaky_relu": ("inplace",),
}
_SUB_BYTE = (torch.quint4x2, torch.quint2x4)
_LEFT_OUT = {"axis": None, "out_dtype": torch.float32}
"""What a reference gets for an argument that the overload lacks, or that the call leaves to the kernel."""


@dataclass(frozen=True)
class Bound:
    """`given` are the real arguments by the record's names. Its result ends with those in `returned`."""

    operator: Operator
    case: Case
    given: dict[str, Any]
    returned: Sequence[str] = ()

    def described(self, result: Any) -> Any:
        """The result as the record's own call would have returned it."""
        return describe([result, *(self.given[name] for name in self.returned)] if self.returned else result)


class Records:
    """The user's own records, and after them the catalog's."""

    def __init__(self, own: Sequence[Operator]) -> None:
        self._by_name, catalog = _catalog()
        self._by_overload: dict[str, list[_Pattern]] = defaultdict(list)
        for pattern in (*filter(None, map(_Pattern.of, own)), *catalog):
            self._by_overload[pattern.overload].append(pattern)

    def bind(self, call: Call) -> Bound | None:
        """The case that the call is, or None if no record has one like it. It must come before the call."""
        if call.takes_torchao:
            return _bound(*case) if (case := torchao_case(call)) else None
        if any(getattr(each, "dtype", each) is dtype for each in call.args for dtype in _SUB_BYTE):
            return None
        if recurrent := recurrent_arguments(call):
            return _bound(self._by_name[recurrent[0]], recurrent[1])
        for pattern in () if call.function.is_view else self._by_overload[call.name]:
            if (given := pattern.match(call)) is not None:
                return _bound(pattern.operator, given, returned=pattern.returned)
        return _bound(*move) if (move := move_case(call)) else None


@cache
def _catalog() -> tuple[dict[str, Operator], list["_Pattern"]]:
    operators = all_operators()
    return {each.name: each for each in operators}, list(filter(None, map(_Pattern.of, operators)))


def _bound(
    operator: Operator, given: dict[str, Any], options: Arguments | None = None, returned: Sequence[str] = ()
) -> Bound:
    arguments = {name: _as_argument(value) for name, value in given.items()}
    dtypes = (each.dtype for each in arguments.values() if isinstance(each, Quantized))
    setting = Setting(next(dtypes, operator.dtypes[0]))
    return Bound(
        operator, Case(operator.name, "a model's call", arguments, setting, options or {}), given, returned
    )


def _as_argument(value: Any) -> Any:
    """A description that owns its values, with integers wide enough for a reference's arithmetic."""
    if isinstance(value, list | tuple):
        return [_as_argument(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, Tensor | Source) else describe(value)
    tensor: Tensor = describe(value)
    is_byte = tensor.values.dtype in (np.uint8, np.int8) and (value.is_quantized or value.ndim != 2)
    values = tensor.values.astype(np.int32 if is_byte else tensor.values.dtype, order="C")
    return replace(tensor, values=values, layout=_layout(value))


def _layout(tensor: torch.Tensor) -> str:
    """The nearest of the layouts that records know."""
    if tensor.is_contiguous():
        return "contiguous"
    for layout in ("channels_last", "channels_last_3d"):
        if tensor.is_contiguous(memory_format=getattr(torch, layout)):
            return layout
    return "transposed" if tensor.ndim > 1 and tensor.stride(-2) < tensor.stride(-1) else "strided"


@dataclass(frozen=True)
class _Pattern:
    operator: Operator
    overload: str
    args: Sequence[ast.expr]
    keywords: dict[str, ast.expr]
    returned: Sequence[str]

    @classmethod
    def of(cls, operator: Operator) -> "_Pattern | None":
        """Only of a record whose source is one call of an overload or of a tensor's method."""
        *before, last = ast.parse(operator.call).body
        assert isinstance(last, ast.Expr)
        call, *returned = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        if not isinstance(call, ast.Call) or not all(isinstance(each, ast.Import) for each in before):
            return None
        names = [each.id for each in returned if isinstance(each, ast.Name)]
        keywords = {str(each.arg): each.value for each in call.keywords}
        match ast.unparse(call.func).split("."):
            case _ if len(names) < len(returned):
                return None
            case ["torch", "ops", namespace, *name]:
                overload = f"{namespace}::{'.'.join(name)}".removesuffix(".default")
                return cls(operator, overload, call.args, keywords, names)
            case ["torch", _]:
                return cls(operator, operator.name, call.args, keywords, names)
            case ["x", _]:
                overload = operator.name.replace("Tensor.", "aten::")
                return cls(operator, overload, [ast.Name("x"), *call.args], keywords, names)
        return None

    def match(self, call: Call) -> dict[str, Any] | None:
        formals = {formal.name: formal for formal in call.function._schema.arguments}
        if len(self.args) > len(formals):  # A method that takes its sizes one by one.
            return None
        actual = {name: _spelled_out(formals[name], value) for name, value in call.named().items()}
        given: dict[str, Any] = {}
        fixed: list[tuple[ast.expr, Any]] = []
        for expression, names in self._positions(list(actual)):
            values = [actual.pop(name) for name in names]
            match expression:
                case ast.Starred(ast.Name(name)):
                    given[name] = values
                case ast.Name(name):
                    given[name] = values[0]
                case ast.Call(ast.Attribute(ast.Name(name), "item")):
                    given[name] = torch.tensor(values[0], dtype=_boxed_dtype(values[0]))
                case ast.Call(ast.Attribute(ast.Name("torch"), "tensor"), [ast.Name(name)]):
                    given[name] = values[0].item()
                case ast.Starred():
                    return None
                case _ if names[0] not in _WITHOUT_EFFECT.get(call.name, ()):
                    fixed.append((expression, values[0]))
        is_usual = all(_same(value, formals[name].default_value) for name, value in actual.items())
        if not is_usual or not all(_evaluates_to(*each, given) for each in fixed):
            return None
        return self._completed(given)

    def _positions(self, names: list[str]) -> Iterator[tuple[ast.expr, list[str]]]:
        """Each expression with the arguments that it stands for. A starred one takes all that are spare."""
        spare = len(names) - len(self.keywords) - len(self.args)
        for expression in self.args:
            count = 1 + spare if isinstance(expression, ast.Starred) else 1
            yield expression, names[:count]
            names = names[count:]
        yield from ((expression, [name]) for name, expression in self.keywords.items())

    def _completed(self, given: dict[str, Any]) -> dict[str, Any]:
        if "packed" in given:
            given |= packed_arguments(self.operator, given.pop("packed"))
        wanted = inspect.signature(self.operator.reference).parameters
        for name, usual in _LEFT_OUT.items():
            if name in wanted and given.get(name) is None:
                given[name] = usual
        return given


def _spelled_out(formal: Any, value: Any) -> Any:
    """One size may stand for every dimension's."""
    return value * formal.N if formal.N and isinstance(value, list) and len(value) == 1 else value


def _boxed_dtype(number: float) -> torch.dtype:
    return torch.float64 if isinstance(number, float) else torch.int64


def _same(actual: Any, expected: Any) -> bool:
    """An absent option has several spellings."""
    if isinstance(actual, torch.Tensor):
        return False
    return bool(actual == expected) or (actual in (None, "", "none") and expected in (None, "", "none"))


def _evaluates_to(expression: ast.expr, actual: Any, given: dict[str, Any]) -> bool:
    try:
        return _same(actual, eval(ast.unparse(expression), {"torch": torch}, given))
    except NameError:  # It uses an argument that the call has no place for.
        return False
