"""Activations, which keep their input's qparams, are given others, or have fixed ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    RANKS,
    float32_error,
    in_place,
    moved,
    on_grid_of,
    output_for,
    overload,
    per_channel,
    reach,
    renamed,
    resized,
    sampler,
    shape_of,
    with_out,
)
from qtest.operators import Arguments, Array, Draw, Operator, Quantized, Rounded, float32
from qtest.operators.tensors import limits
from qtest.reference import activation

Function = Callable[..., Array]

# Dequantizing, an exponential or error function good to a few last places, and quantizing.
ROUNDINGS = 16


def pointwise(
    name: str,
    function: Function,
    parameters: Arguments | None = None,
    variants: Sequence[Arguments] = (),
    *,
    arguments: str = "",
    fixed_range: tuple[int, int] | None = None,
    **fields: Any,
) -> Operator:
    """The record of ``function(x, **parameters)``, whose ``variants`` replace some parameters.

    The output has the qparams passed if ``arguments`` names a scale; failing that, those that spread the
    dtype over ``fixed_range``; failing that, the input's.
    """
    usual = parameters or {}

    def sample(draw: Draw, ndim: int = 4, **changed: Any) -> Arguments:
        x, chosen = draw.quantized(shape_of(draw, ndim), span=12.0), {**usual, **changed}
        if "scale" not in arguments.split(", "):
            return {"x": x, **chosen}
        return {"x": x, **chosen, **output_for(draw, function(x.real, **chosen))}

    def reference(x: Quantized, scale: float | None = None, zero_point: int = 0, **chosen: Any) -> Rounded:
        real = np.asarray(function(x.real, **chosen))
        if scale is None:
            scale, zero_point = spread_over(*fixed_range, x.dtype) if fixed_range else (x.scale, x.zero_point)
        error = float32_error(reach(x) + np.abs(real) + 1, ROUNDINGS)
        return Rounded(real, scale, zero_point, x.dtype, error=error)

    return overload(
        name,
        arguments or ", ".join(["x", *usual]),
        sample=sample,
        reference=reference,
        variants=[*RANKS, *variants],
        **{"invalid": {"per-channel input": per_channel}, **fields},
    )


def spread_over(low: int, high: int, dtype: str) -> tuple[float, int]:
    quant_min, quant_max = limits(dtype)
    scale = (high - low) / (quant_max - quant_min + 1)
    return scale, quant_min - round(low / scale)


def prelu_sample(draw: Draw, ndim: int = 4, slopes: str = "per_channel", span: float = 5.0) -> Arguments:
    """With the usual ``span`` the weight's qparams can hold 1.0, as a trained PReLU's seldom can."""
    x = draw.quantized(draw.shape(ndim))
    count = x.shape[1] if slopes == "per_channel" and ndim > 1 else 1
    weight = replace(draw.quantized((count,)), scale=float32(span / (40_000 if x.dtype == "qint32" else 255)))
    return {"x": x, "weight": weight, **output_for(draw, prelu(x, weight))}


def prelu(x: Quantized, weight: Quantized) -> Array:
    return activation.leaky_relu(x.real, weight.real.reshape(-1, *[1] * (x.ndim - 2)))


def prelu_reference(x: Quantized, weight: Quantized, scale: float, zero_point: int) -> Rounded:
    error = float32_error(reach(x) * (1 + reach(weight)))
    return Rounded(prelu(x, weight), scale, zero_point, x.dtype, error=error)


def broadcast_prelu_sample(draw: Draw, **options: Any) -> Arguments:
    """The aten kernel takes a weight that is already shaped to broadcast, and keeps the input's qparams."""
    given = prelu_sample(draw, **options)
    x, weight = given["x"], given["weight"]
    return {"x": x, "weight": replace(weight, values=weight.values.reshape(-1, *[1] * (x.ndim - 2)))}


def probabilities(draw: Draw, real: Array, fitted: bool) -> Arguments:
    """Output qparams. qnnpack's own kernels take only those that spread quint8 over 0 to 1."""
    return output_for(draw, real) if fitted else {"scale": 1 / 256, "zero_point": 0}


def sigmoid_sample(draw: Draw, ndim: int = 4, fitted: bool = False) -> Arguments:
    x = draw.quantized(shape_of(draw, ndim), span=12.0)
    return {"x": x, **probabilities(draw, activation.sigmoid(x.real), fitted)}


def softmax_sample(
    draw: Draw, ndim: int = 4, dim: int = 1, fitted: bool = False, batch: int | None = None
) -> Arguments:
    x = moved(draw.quantized(draw.shape(ndim)), lambda values: values[:batch])
    return {"x": x, "dim": dim, **probabilities(draw, activation.softmax(x.real, dim), fitted)}


def softmax_reference(x: Quantized, dim: int, scale: float, zero_point: int) -> Rounded:
    """An absolute error in the input is a relative one in the output."""
    real = activation.softmax(x.real, dim)
    error = float32_error(real * (1 + reach(x)), ROUNDINGS)
    return Rounded(real, scale, zero_point, x.dtype, error=error)


BOUNDS = {"low": -1.3, "high": 2.1}
OTHER_BOUNDS: list[Arguments] = [
    {"low": 0.4},
    {"high": -0.4},
    {"low": -1e9, "high": 1e9},
    {"low": 0, "high": 6},
    {"low": 2.1},
]
SLOPES: list[Arguments] = [{"slope": slope} for slope in (0.01, 0, -0.6, 2.5)]
PRELUS: list[Arguments] = [
    {"ndim": 1},
    {"ndim": 2},
    {"ndim": 3},
    {"ndim": 5},
    {"slopes": "one"},
    {"span": 0.5},
]

RELU = pointwise("aten::relu", activation.relu)
RELU6 = pointwise("quantized::relu6", lambda x: activation.clamp(x, 0, 6))
HARDTANH = pointwise("aten::hardtanh", activation.clamp, BOUNDS, OTHER_BOUNDS)
CLAMP = pointwise(
    "aten::clamp",
    activation.clamp,
    BOUNDS,
    [*OTHER_BOUNDS, {"low": None}, {"high": None}, {"low": 3.0}, {"low": -np.inf, "high": np.inf}],
    invalid={"per-channel input": per_channel, "no bound": {"low": None, "high": None}},
)
THRESHOLD = pointwise(
    "aten::threshold",
    activation.threshold,
    {"limit": 0.75, "value": -2.2},
    [{"limit": -1.5}, {"limit": 0, "value": 0}, {"value": 1e3}, {"limit": 1e9}],
)
LEAKY_RELU = pointwise("aten::leaky_relu", activation.leaky_relu, {"slope": 0.25}, SLOPES)
GELU = pointwise(
    "aten::gelu",
    activation.gelu,
    {"approximate": "none"},
    [{"approximate": "tanh"}],
    arguments="x, approximate=approximate",
    invalid={"per-channel input": per_channel, "unknown approximation": {"approximate": "cubic"}},
)
HARDSIGMOID = pointwise("aten::hardsigmoid", activation.hardsigmoid, fixed_range=(0, 1))

OPERATORS = [
    RELU,
    in_place(RELU, "aten::relu_", "x"),
    RELU6,
    replace(in_place(RELU6, "quantized::relu6", "x, True"), name="quantized::relu6.inplace"),
    HARDTANH,
    in_place(HARDTANH, "aten::hardtanh_", "x, low, high"),
    with_out(HARDTANH, "aten::hardtanh.out", "x, low, high, out=out"),
    CLAMP,
    renamed(CLAMP, "quantized::clamp", "x, low, high"),
    THRESHOLD,
    renamed(THRESHOLD, "quantized::threshold", "x, limit, value"),
    LEAKY_RELU,
    in_place(LEAKY_RELU, "aten::leaky_relu_", "x, slope"),
    with_out(LEAKY_RELU, "aten::leaky_relu.out", "x, slope, out=out", keeps_qparams=True),
    pointwise(
        "quantized::leaky_relu",
        activation.leaky_relu,
        {"slope": 0.25},
        SLOPES,
        arguments="x, slope, False, scale, zero_point",
    ),
    GELU,
    in_place(GELU, "aten::gelu_", "x, approximate=approximate"),
    HARDSIGMOID,
    with_out(HARDSIGMOID, "aten::hardsigmoid.out", "x, out=out"),
    pointwise("aten::sigmoid", activation.sigmoid, fixed_range=(0, 1)),
    pointwise("aten::tanh", np.tanh, fixed_range=(-1, 1)),
    replace(
        pointwise(
            "quantized::sigmoid",
            activation.sigmoid,
            None,
            [{"fitted": True}],
            arguments="x, scale, zero_point",
        ),
        sample=sigmoid_sample,
    ),
    pointwise("quantized::hardswish", activation.hardswish, arguments="x, scale, zero_point"),
    pointwise(
        "quantized::elu",
        activation.elu,
        {"alpha": 1.7, "gain": 0.8, "input_scale": 0.6},
        [{"alpha": 1, "gain": 1, "input_scale": 1}, {"alpha": -0.5}],
        arguments="x, scale, zero_point, alpha, gain, input_scale",
    ),
    pointwise(
        "quantized::celu",
        activation.celu,
        {"alpha": 1.7},
        [{"alpha": 1}, {"alpha": 0.3}],
        arguments="x, scale, zero_point, alpha",
        invalid={"per-channel input": per_channel, "zero alpha": {"alpha": 0}},
    ),
    overload(
        "quantized::prelu",
        "x, weight, scale, zero_point",
        sample=prelu_sample,
        reference=prelu_reference,
        variants=PRELUS,
        invalid={"a slope too many": resized("weight", 1), "per-channel input": per_channel},
    ),
    overload(
        "aten::_prelu_kernel",
        "x, weight",
        sample=broadcast_prelu_sample,
        reference=lambda x, weight: prelu_reference(x, weight, x.scale, x.zero_point),
        variants=PRELUS,
        invalid={"a slope too many": resized("weight", 1, axis=0)},
    ),
    overload(
        "quantized::softmax",
        "x, dim, scale, zero_point",
        sample=softmax_sample,
        reference=softmax_reference,
        variants=[
            *({"dim": dim, "fitted": fitted} for dim in (0, -2, 3, -1) for fitted in (False, True)),
            *({"ndim": ndim, "dim": ndim - 1} for ndim in (1, 2, 5)),
            *({"ndim": ndim, "dim": ndim - 2} for ndim in (2, 3)),
            {"dim": 0, "batch": 0},
        ],
        invalid={"dim out of range": {"dim": 4}},
    ),
    overload(
        "quantized::dropout",
        "x, 0.5, 3, 0.3, False",
        sample=sampler(),
        reference=lambda x: on_grid_of(x, x.real),
        variants=RANKS,
    ),
]
