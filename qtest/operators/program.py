"""Writes a case as Python. The suite runs that source, and a failure prints it, so the two cannot differ."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from qtest.operators.layouts import LAYOUTS
from qtest.operators.record import Arguments, Case, Operator, tensors_in
from qtest.operators.tensors import STORAGE, Array, Quantized, Source, Tensor

Literal = Callable[[Any], str]


@dataclass(frozen=True)
class Program:
    """``inputs`` builds the arguments and ``body`` leaves ``result``.

    Data is kept out of the source, in ``constants``, so that most cases share their compiled code.
    ``watched`` names the arguments that must come out unchanged.
    """

    inputs: str
    body: str
    constants: list[Any]
    watched: list[str]


def program(operator: Operator, case: Case) -> Program:
    constants: list[Any] = []

    def by_reference(value: Any) -> str:
        constants.append(value)
        return f"constants[{len(constants) - 1}]"

    watched = [
        name for name, value in case.arguments.items() if tensors_in(value) and name not in operator.writes
    ]
    inputs = _assignments(case.arguments, by_reference)
    return Program(inputs, _body(operator, case, by_reference), constants, watched)


def script(operator: Operator, case: Case, engine: str, assertion: str, device: str = "cpu") -> str:
    """A program that needs only torch, and fails as the case did."""

    def in_full(value: Any) -> str:
        return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)

    body = _body(operator, case, in_full)
    header = f"from math import inf, nan\nimport torch\ntorch.backends.quantized.engine = {engine!r}"
    if device != "cpu":
        header += f"\ntorch.set_default_device({device!r})"
    return "\n".join(filter(None, [header, _assignments(case.arguments, in_full), body, assertion])) + "\n"


def _body(operator: Operator, case: Case, literal: Literal) -> str:
    lines = [f"torch.set_num_threads({case.threads})" if case.threads > 1 else "", operator.prepare]
    if case.earlier:
        changed = {*case.earlier.arguments, *operator.writes}
        restored = {name: value for name, value in case.arguments.items() if name in changed}
        lines += [
            _assignments(case.earlier.arguments, literal),
            case.earlier.call,
            _assignments(restored, literal),
        ]
    return "\n".join(filter(None, [*lines, _keeping_result(operator.call)]))


@cache
def _keeping_result(call: str) -> str:
    *statements, last = map(ast.unparse, ast.parse(call).body)
    return "\n".join([*statements, f"result = {last}"])


def _assignments(arguments: Arguments, literal: Literal) -> str:
    return "\n".join(f"{name} = {_expression(value, literal)}" for name, value in arguments.items())


def _expression(value: Any, literal: Literal) -> str:
    match value:
        case Source():
            return value.text
        case Tensor():
            layout = LAYOUTS[value.layout]
            stored, view = layout.store(value.values), layout.view.format(shape=value.shape)
            if isinstance(value, Quantized):
                return _quantized(value, stored, literal) + view
            return _dense(stored, value.dtype, literal) + view
        case list():
            return f"[{', '.join(_expression(each, literal) for each in value)}]"
        case tuple():
            return f"({''.join(f'{_expression(each, literal)}, ' for each in value)})"
    return literal(value.item() if isinstance(value, np.generic) else value)


def _dense(values: Array, dtype: str, literal: Literal) -> str:
    return f"torch.tensor({literal(values.ravel())}, dtype=torch.{dtype}).reshape({literal(values.shape)})"


def _quantized(tensor: Quantized, stored: Array, literal: Literal) -> str:
    storage = STORAGE[tensor.dtype]
    integers = _dense(stored.astype(storage), storage, literal)
    if tensor.axis is None:
        qparams = f"{literal(float(tensor.scale))}, {literal(int(tensor.zero_point))}"
        return f"torch._make_per_tensor_quantized_tensor({integers}, {qparams})"
    has_floats = tensor.zero_point.dtype.kind == "f"
    scales = _dense(tensor.scale, "float32" if has_floats else "float64", literal)
    zero_points = _dense(tensor.zero_point, "float32" if has_floats else "int64", literal)
    return f"torch._make_per_channel_quantized_tensor({integers}, {scales}, {zero_points}, {tensor.axis})"
