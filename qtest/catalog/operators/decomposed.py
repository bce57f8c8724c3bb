"""The `quantized_decomposed` operators, which keep integers and their qparams in ordinary tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators import fake_quantize
from qtest.catalog.operators.builders.common import (
    call_of,
    dtype_name,
    float32_error,
    resized,
    storage_error,
    torch_dtype,
)
from qtest.operators import ROUNDING, Arguments, Array, Close, Draw, Operator, Rounded, Source, Tensor
from qtest.operators.draw import Shape, held_as
from qtest.operators.tensors import along, limits
from qtest.reference import observers, qparams

# Importing this module defines the operators.
REGISTER = "import torch.ao.quantization.fx._decomposed\n"
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32")
GROUP = 4


# The shape of the qparams for an input.

SCHEMES: dict[str, Callable[[Shape, int], Shape]] = {
    "tensor": lambda shape, axis: (),
    "channel": lambda shape, axis: (shape[axis],),
    "token": lambda shape, axis: (*shape[:-1], 1),
    "channel_group": lambda shape, axis: (shape[0], shape[1] // GROUP),
}


def spread(scheme: str, parameter: Any, x: Tensor, axis: int) -> Array:
    """A scale or zero point, shaped to broadcast against ``x``."""
    values = np.asarray(0.0 if parameter is None else parameter.real, np.float64)
    if scheme == "channel_group" and values.ndim:
        return np.repeat(values, GROUP, 1)
    return along(values, axis if scheme == "channel" else None, x.ndim)


def grid_sample(
    scheme: str, draw: Draw, ndim: int = 4, axis: int = 1, narrow: bool = False
) -> dict[str, Any]:
    """Integers ``x`` and their qparams. A ``narrow`` range is a part of the dtype's."""
    shape = (draw.shape(2)[0], draw.shape(2)[1] * GROUP) if scheme == "channel_group" else draw.shape(ndim)
    low, high = (
        bound // 16 if narrow else bound for bound in np.clip(limits(draw.dtype), -70_000, 70_000).tolist()
    )
    sizes = SCHEMES[scheme](shape, axis)
    return {
        "x": Tensor(draw.rng.integers(low, high + 1, shape), draw.dtype),
        "scale": draw.floats(sizes, 4 / (high - low), 12 / (high - low)),
        "zero_point": Tensor(draw.rng.integers(low, high + 1, sizes) // 2, "int64"),
        "axis": axis,
        "quant_min": low,
        "quant_max": high,
        "dtype": torch_dtype(draw.dtype),
    }


def quantize_sample(
    scheme: str, draw: Draw, real_dtype: str = "float32", huge: bool = False, **options: Any
) -> Arguments:
    given = grid_sample(scheme, draw, **options)
    values = draw.floats(given["x"].shape, -8, 8).values
    if huge:
        values.flat[::3] = (np.inf, -np.inf, 1e30, -1e30)
    return {**given, "x": held_as(values, real_dtype)}


def quantize_reference(
    scheme: str,
    x: Tensor,
    scale: Any,
    zero_point: Any,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: Source,
) -> Rounded:
    zero_points = spread(scheme, zero_point, x, axis)
    steps = np.clip(x.real / spread(scheme, scale, x, axis) + zero_points, quant_min, quant_max)
    return Rounded(steps, 1.0, 0, dtype_name(dtype), error=float32_error(np.abs(steps) + np.abs(zero_points)))


def dequantize_sample(
    scheme: str, draw: Draw, real_dtype: str = "float32", symmetric: bool = False, **options: Any
) -> Arguments:
    given = grid_sample(scheme, draw, **options)
    return {**given, "out_dtype": torch_dtype(real_dtype), **({"zero_point": None} if symmetric else {})}


def dequantize_reference(
    scheme: str, x: Tensor, scale: Any, zero_point: Any, axis: int, out_dtype: Source, **_: Any
) -> Close:
    """Each of three operations may round to the output's dtype."""
    real = (x.real - spread(scheme, zero_point, x, axis)) * spread(scheme, scale, x, axis)
    return Close(real, 3 * storage_error(real, dtype_name(out_dtype)), dtype_name(out_dtype))


def decomposed(name: str, arguments: str, **fields: Any) -> Operator:
    name = f"quantized_decomposed::{name}"
    return Operator(name=name, call=REGISTER + call_of(name, arguments), **fields)


BOUNDS = "quant_min, quant_max, dtype"
# Each scheme's overloads: the suffix, the arguments that both directions take, and dequantize's own.
OVERLOADS = [
    ("tensor", "", f"x, scale.item(), zero_point.item(), {BOUNDS}", "out_dtype=out_dtype"),
    ("tensor", ".tensor", f"x, scale, zero_point, {BOUNDS}", "out_dtype=out_dtype"),
    (
        "tensor",
        ".tensor2",
        "x, scale, zero_point, *torch.tensor([quant_min, quant_max]), dtype",
        "out_dtype=out_dtype",
    ),
    ("channel", "", f"x, scale, zero_point, axis, {BOUNDS}", "out_dtype=out_dtype"),
    ("token", "", f"x, scale, zero_point, {BOUNDS}", "out_dtype"),
    ("channel_group", "", f"x, scale, zero_point, {BOUNDS}, {GROUP}", "out_dtype"),
]
COMMON: list[Arguments] = [{"narrow": True}, {"real_dtype": "float16"}, {"real_dtype": "bfloat16"}]
FURTHER: dict[str, list[Arguments]] = {
    "tensor": [{"ndim": 1}],
    "channel": [{"axis": 0}, {"axis": 3}, {"axis": -2}, {"ndim": 2}],
    "token": [{"ndim": 2}],
    "channel_group": [],
}


def both_directions(scheme: str, suffix: str, arguments: str, out_dtype: str) -> list[Operator]:
    invalid = {} if scheme == "tensor" else {"a scale too many": resized("scale", 1, axis=0)}
    return [
        decomposed(
            f"quantize_per_{scheme}{suffix}",
            arguments,
            sample=partial(quantize_sample, scheme),
            reference=partial(quantize_reference, scheme),
            dtypes=INTEGERS,
            variants=[*COMMON, *FURTHER[scheme], {"huge": True}],
            invalid={**invalid, "bounds beyond the dtype": {"quant_max": 300}},
        ),
        decomposed(
            f"dequantize_per_{scheme}{suffix}",
            f"{arguments}, {out_dtype}",
            sample=partial(dequantize_sample, scheme),
            reference=partial(dequantize_reference, scheme),
            dtypes=INTEGERS,
            variants=[*COMMON, *FURTHER[scheme], *[{"symmetric": True}] * scheme.startswith("channel")],
            invalid=invalid,
        ),
    ]


def range_sample(
    draw: Draw, low: float = -1.0, high: float = 3.0, narrow: str = "", eps: float = 1e-7
) -> Arguments:
    """With ``narrow``, the bounds are a part of that dtype's."""
    dtype = narrow or draw.dtype
    quant_min, quant_max = (bound // 4 if narrow else bound for bound in limits(dtype))
    x = draw.floats(draw.shape(3), low, high)
    return {"x": x, "quant_min": quant_min, "quant_max": quant_max, "eps": eps, "dtype": torch_dtype(dtype)}


def affine(low: Array, high: Array, quant_min: int, quant_max: int, eps: float) -> list[Close]:
    scale, zero_point = qparams.affine(low, high, quant_min, quant_max, eps)
    return [Close(scale, float32_error(scale), "float64"), Close(zero_point, ROUNDING, "int64")]


def per_tensor_affine(x: Tensor, dtype: Source, **bounds: Any) -> list[Close]:
    return affine(x.real.min().reshape(1), x.real.max().reshape(1), **bounds)


def per_tensor_symmetric(x: Tensor, dtype: Source, **bounds: Any) -> list[Close | Tensor]:
    scale = observers.symmetric_scale(x.real.min(), x.real.max(), **bounds).reshape(1)
    middle = (bounds["quant_min"] + bounds["quant_max"] + 1) // 2
    return [Close(scale, float32_error(scale), "float64"), Tensor(np.array([middle]), "int64")]


def per_token_affine(x: Tensor, **_: Any) -> list[Close]:
    return affine(
        x.real.min(-1, keepdims=True), x.real.max(-1, keepdims=True), -128, 127, observers.FLOAT32_EPS
    )


def per_token_symmetric(x: Tensor, **_: Any) -> list[Close | Tensor]:
    scale = np.maximum(np.abs(x.real).max(-1, keepdims=True), 1e-5) / 127
    return [Close(scale, float32_error(scale)), Tensor(np.zeros_like(scale))]


def choosing(name: str, reference: Callable[..., Any]) -> Operator:
    ranges: list[Arguments] = [{"low": low, "high": high} for low, high in ((0.5, 3), (-3, -0.5), (-3, 1))]
    per_token = "per_token" in name
    return decomposed(
        name,
        "x, dtype" if per_token else "x, quant_min, quant_max, eps, dtype",
        sample=range_sample,
        reference=reference,
        dtypes=INTEGERS[:1] if per_token else INTEGERS[:3],
        variants=ranges
        if per_token
        else [*ranges, {"narrow": "int8"}, {"narrow": "uint8"}, {"eps": 0.5}, {"low": 0, "high": 0}],
        without=("empty",),
    )


FAKE_QUANT = "quantized_decomposed::fake_quant_per_channel"

OPERATORS = [
    *(record for overload in OVERLOADS for record in both_directions(*overload)),
    choosing("choose_qparams.tensor", per_tensor_affine),
    choosing("choose_qparams_symmetric.tensor", per_tensor_symmetric),
    choosing("choose_qparams_per_token", per_token_symmetric),
    choosing("choose_qparams_per_token_asymmetric", per_token_affine),
    choosing("_choose_qparams_per_token_asymmetric_impl", per_token_affine),
    Operator(
        name=FAKE_QUANT,
        call=REGISTER
        + fake_quantize.differentiated(FAKE_QUANT, "x, scale, zero_point, axis, quant_min, quant_max", "x"),
        sample=fake_quantize.with_gradient(partial(fake_quantize.sample, axis=1)),
        reference=fake_quantize.both_ways,
        dtypes=("float32",),
        variants=[{"axis": 0}, {"axis": 3}, *fake_quantize.INPUTS],
        invalid=fake_quantize.SPOILED_CHANNELS,
    ),
]

# Its first call loads the compiler, which takes seconds, so it runs with the compiler's tests.
CONVERSION = decomposed(
    "convert_element_type.no_fuse",
    "x, dtype",
    sample=lambda draw: {"x": draw.floats(draw.shape(4)), "dtype": torch_dtype(draw.dtype)},
    reference=lambda x, dtype: Close(x.real, storage_error(x.real, dtype_name(dtype)), dtype_name(dtype)),
    dtypes=("float16", "bfloat16", "float64"),
)
