"""Comparisons, which look at the real values and not at the stored integers."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    OUTPUT_QPARAMS,
    RANKS,
    moved,
    overload,
    resized,
    shape_of,
    with_out,
)
from qtest.operators import Arguments, Draw, Operator, Quantized, Tensor

RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def exact(draw: Draw, ndim: int, axis: int | None = None) -> Quantized:
    """With a power of two for its scale, so that float32 has the very values that float64 has."""
    x = draw.quantized(shape_of(draw, ndim), axis=axis)
    return replace(x, scale=2.0 ** np.round(np.log2(x.scale)))


def number_sample(draw: Draw, ndim: int = 4, axis: int | None = None, offset: float = 0.0) -> Arguments:
    """The number is one of the values, or ``offset`` steps from it."""
    x = exact(draw, ndim, axis)
    present = float(x.real.flat[-1]) if x.values.size else 0.0
    return {"x": x, "y": present + offset * float(np.max(x.scale, initial=0))}


def tensor_sample(draw: Draw, ndim: int = 4, axis: int | None = None, other: str = "finer") -> Arguments:
    """``y`` is within a step of ``x``, and often equal to it."""
    x = exact(draw, ndim, axis)
    near = np.asarray(x.values + draw.rng.integers(-1, 2, x.shape))
    y: Tensor = replace(x, values=near * 2, dtype="qint32", scale=x.scale / 2, zero_point=x.zero_point * 2)
    if other == "float":
        y = Tensor(y.real)
    elif other == "alike":
        y = moved(x, lambda values: near.clip(values.min(initial=0), values.max(initial=0)))
    elif other == "row":
        y = moved(x, lambda values: values.max((0, 1, 2), initial=0) // 2)
    return {"x": x, "y": y}


def relation(name: str) -> Iterator[Operator]:
    def reference(x: Quantized, y: Any) -> Tensor:
        return Tensor(np.asarray(getattr(operator, name)(x.real, y.real)), "bool")

    kinds: dict[str, Arguments] = {
        "Scalar": {
            "sample": number_sample,
            "variants": [*RANKS, {"axis": 1}, *({"offset": offset} for offset in (0.25, -0.25, 1e6))],
        },
        "Tensor": {
            "sample": tensor_sample,
            "variants": [*RANKS, {"axis": 1}, *({"other": other} for other in ("float", "alike", "row"))],
            "invalid": {"shapes differ": resized("y", 1)},
        },
    }
    for kind, fields in kinds.items():
        plain = overload(
            f"aten::{name}.{kind}", "x, y", reference=reference, without=OUTPUT_QPARAMS, **fields
        )
        yield from (plain, with_out(plain, f"{plain.name}_out", "x, y, out=out"))


DIFFERENCES: dict[str, Callable[[Quantized], Quantized]] = {
    "nothing": lambda x: x,
    "last element": lambda x: moved(
        x, lambda values: values ^ (np.arange(values.size) == values.size - 1).reshape(values.shape)
    ),
    "scale": lambda x: replace(x, scale=x.scale * 2),
    "zero point": lambda x: replace(x, zero_point=x.zero_point ^ 1),
    "shape": lambda x: moved(x, lambda values: values[..., None]),
    "dtype": lambda x: replace(x, dtype="qint32"),
}


def equal_sample(draw: Draw, differs: str = "nothing", axis: int | None = None) -> Arguments:
    x = exact(draw, 4, axis)
    return {"x": x, "y": DIFFERENCES[differs](x)}


def equal_reference(x: Quantized, y: Quantized) -> bool:
    """Unlike the elementwise comparisons, this one asks for the same representation."""
    fields = ("values", "dtype", "scale", "zero_point")
    return all(np.array_equal(getattr(x, name), getattr(y, name)) for name in fields)


OPERATORS = [
    *(record for name in RELATIONS for record in relation(name)),
    overload(
        "aten::equal",
        "x, y",
        sample=equal_sample,
        reference=equal_reference,
        variants=[{"differs": name, "axis": axis} for name in DIFFERENCES for axis in (None, 1)],
        without=OUTPUT_QPARAMS,
    ),
]
