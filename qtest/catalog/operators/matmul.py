"""The product of two quantized activations."""

import numpy as np

from qtest.catalog.operators.builders.common import (
    EIGHT_BIT,
    as_float,
    float32_error,
    output_for,
    overload,
    resized,
)
from qtest.operators import Arguments, Draw, Quantized, Rounded


def sample(draw: Draw, columns: int = 11, ndim: int = 3, broadcast: bool = False) -> Arguments:
    a = draw.quantized(draw.shape(ndim))
    b = draw.quantized((*(() if broadcast else a.shape[:-2]), a.shape[-1], columns))
    return {"a": a, "b": b, **output_for(draw, a.real @ b.real)}


def reference(a: Quantized, b: Quantized, scale: float, zero_point: int) -> Rounded:
    error = float32_error(np.abs(a.real) @ np.abs(b.real), roundings=16)
    return Rounded(a.real @ b.real, scale, zero_point, a.dtype, error=error)


OPERATORS = [
    overload(
        "quantized::matmul",
        "a, b, scale, zero_point",
        sample=sample,
        reference=reference,
        dtypes=EIGHT_BIT,
        variants=[{"ndim": 2}, {"ndim": 4}, {"columns": 1}, {"columns": 67}, {"broadcast": True}],
        invalid={"inner sizes differ": resized("a", 1), "float operand": as_float("b")},
    )
]
