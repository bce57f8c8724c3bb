"""Sums and products of a quantized tensor with another or with a number."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from qtest.catalog.operators.builders.common import (
    OUTPUT_QPARAMS,
    RANKS,
    as_float,
    call_of,
    float32_error,
    moved,
    output_for,
    overload,
    per_channel,
    reach,
    renamed,
    resized,
    shape_of,
    with_out,
)
from qtest.operators import Arguments, Array, Draw, Operator, Quantized, Rounded, Tensor, float32
from qtest.operators.draw import Shape
from qtest.operators.tensors import limits
from qtest.reference import activation, qparams

BROADCASTS: dict[str, Callable[[Shape], tuple[Shape, Shape]]] = {
    "none": lambda shape: (shape, shape),
    "per_channel": lambda shape: (shape, (shape[1], 1, 1)),
    "left_row": lambda shape: (shape[-1:], shape),
    "both_sides": lambda shape: ((*shape[:-1], 1), (1, *shape[1:])),
    "one_value": lambda shape: (shape, ()),
}
COMBINE = {"add": np.add, "mul": np.multiply}


def rectified(real: Array, relu: bool) -> Array:
    return activation.relu(real) if relu else real


def pair_sample(
    kind: str, draw: Draw, ndim: int = 4, broadcast: str = "none", wide: bool = False
) -> Arguments:
    """``wide`` operands are of 32 bits, and too large for their product to be."""
    left, right = BROADCASTS[broadcast](shape_of(draw, ndim))
    dtype = "qint32" if wide else draw.dtype
    x, y = draw.quantized(left, dtype), draw.quantized(right, dtype, span=5.0)
    if wide:
        x = moved(x, lambda values: values * 64)
    return {"x": x, "y": y, **output_for(draw, COMBINE[kind](x.real, y.real), dtype)}


def pair_reference(
    kind: str, relu: bool, x: Quantized, y: Quantized, scale: float, zero_point: int
) -> Rounded:
    """A sum is taken of dequantized values, which may cancel. A product is taken of the integers."""
    real = rectified(COMBINE[kind](x.real, y.real), relu)
    error = float32_error(reach(x) + reach(y) if kind == "add" else real)
    return Rounded(real, scale, zero_point, x.dtype, error=error, steady_ties=True)


def pair(kind: str, relu: bool) -> Operator:
    return overload(
        f"quantized::{kind}{'_relu' * relu}",
        "x, y, scale, zero_point",
        sample=partial(pair_sample, kind),
        reference=partial(pair_reference, kind, relu),
        variants=[*RANKS, {"wide": True}, *({"broadcast": name} for name in BROADCASTS if name != "none")],
        invalid={
            "shapes differ": resized("y", 1),
            "dtypes differ": lambda good: {"y": replace(good["y"], dtype="qint32")},
            "float operand": as_float("y"),
            "per-channel operand": per_channel,
        },
    )


def number_sample(draw: Draw, ndim: int = 4, number: float = 0.7, boxed: bool = False) -> Arguments:
    """A float is varied a little, so that it falls anywhere between two steps."""
    x = draw.quantized(shape_of(draw, ndim))
    if isinstance(number, float):
        number = float32(number * draw.rng.uniform(0.8, 1.2) * draw.qparams.magnitude)
    return {"x": x, "number": Tensor(np.array(number)) if boxed else number}


def add_number(relu: bool, x: Quantized, number: float | Tensor) -> Rounded:
    """The number is rounded to whole steps of ``x`` before it is added."""
    steps = round(_unboxed(number) / x.scale)
    scale, zero_point = qparams.shifted(x.scale, x.zero_point - steps, *limits(x.dtype))
    return Rounded(rectified(x.real + steps * x.scale, relu), scale, zero_point, x.dtype)


def mul_number(relu: bool, x: Quantized, number: float | Tensor) -> Rounded:
    factor = _unboxed(number)
    scale, zero_point = qparams.scaled(x.scale, x.zero_point, factor, *limits(x.dtype))
    return Rounded(rectified(x.real * factor, relu), scale, zero_point, x.dtype)


def _unboxed(number: float | Tensor) -> float:
    return float(number.real) if isinstance(number, Tensor) else number


def with_number(kind: str, relu: bool, name: str, boxed: bool = False) -> Operator:
    return overload(
        name,
        "x, number",
        sample=partial(number_sample, boxed=boxed),
        reference=partial(add_number if kind == "add" else mul_number, relu),
        variants=[*RANKS, *({"number": number} for number in (-0.7, 12.0, -12.0, 3e4, 0, 3))],
        invalid={"per-channel operand": per_channel},
        without=OUTPUT_QPARAMS,
    )


def overloads(kind: str, relu: bool) -> Iterator[Operator]:
    """Torch has each operation under an overloaded name, and under older names of its own."""
    tensors = pair(kind, relu)
    stem, legacy = tensors.name, f"quantized::{kind}_scalar{'_relu' * relu}"
    number = with_number(kind, relu, f"{stem}.Scalar")
    boxed = with_number(kind, relu, f"{legacy}.Tensor", boxed=True)
    yield from (tensors, number, boxed)
    yield with_out(tensors, f"{stem}.out", "x, y, out", keeps_qparams=True)
    yield with_out(tensors, f"{stem}_out", "x, y, out", keeps_qparams=True)
    yield renamed(number, f"{stem}.Scalar2", "number, x")
    yield renamed(number, legacy, "x, number")
    yield with_out(number, f"{stem}.Scalar_out", "x, number, out")
    yield with_out(number, f"{legacy}_out", "x, number, out")
    yield with_out(boxed, f"{legacy}_out.Tensor", "x, number, out")


def into_operand(kind: str) -> Operator:
    """``out`` is the first operand itself, as in ``x += y``."""
    return replace(
        pair(kind, relu=False),
        name=f"quantized::{kind}.out.aliased",
        call=f"{call_of(f'quantized::{kind}.out', 'x, y, x')}, x",
        reference=lambda x, y, **_: [pair_reference(kind, False, x, y, x.scale, x.zero_point)] * 2,
        variants=RANKS,
        writes=("x",),
    )


OPERATORS = [
    *(record for kind in COMBINE for relu in (False, True) for record in overloads(kind, relu)),
    *map(into_operand, COMBINE),
    renamed(pair("add", relu=False), "_quantized::add", "x, y, scale, zero_point"),
]
