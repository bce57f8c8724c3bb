"""Fake quantization forwards and backwards: plain, learnable, and fused with its observer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    FLOAT_PRECISION,
    RANKS,
    call_of,
    float32_error,
    resized,
    storage_error,
)
from qtest.catalog.operators.quantize import CHANNEL_AXES, unquantized
from qtest.operators import Arguments, Array, Close, Draw, Operator, Tensor
from qtest.operators.draw import held_as
from qtest.operators.tensors import along
from qtest.reference import fake_quantize

FLOATS = tuple(FLOAT_PRECISION)
BOUNDS: list[Arguments] = [{"bounds": (-128, 127)}, {"bounds": (0, 127)}, {"bounds": (-8, 7)}]
SPOILED_BOUNDS: Arguments = {"bounds reversed": {"quant_min": 255, "quant_max": 0}}
SPOILED_CHANNELS: Arguments = {"a scale too few": resized("scale", -1), "axis out of range": {"axis": 4}}

# The kernels multiply by a float32 reciprocal, which may send a value this near a tie either way.
NEAR_TIE = 1e-3


def near_tie(steps: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(steps % 1 - 0.5) < NEAR_TIE)


def sample(
    draw: Draw,
    axis: int | None = None,
    bounds: tuple[int, int] = (0, 255),
    shift: float = 0.0,
    **options: Any,
) -> dict[str, Any]:
    """Qparams as tensors. ``shift`` is the fractional part of the zero points.

    No value is near a tie unless its scale is a power of two, which makes the arithmetic exact.
    """
    x, grid = unquantized(draw, axis=axis, dtype="quint8", **options)
    narrowing = 256 // (bounds[1] - bounds[0] + 1)
    scale = np.atleast_1d(grid.scale) * narrowing
    zero_point = np.minimum(np.atleast_1d(grid.zero_point) // narrowing + bounds[0] + shift, bounds[1])
    x = held_as(x.values, draw.dtype)
    scales = shaped(Tensor(scale), axis, x)
    steps = x.real / scales
    unsure = (near_tie(steps) | near_tie(steps + shift)) & (np.log2(scales) % 1 != 0)
    return {
        "x": replace(x, values=np.where(unsure, 0, x.values)),
        "scale": Tensor(scale),
        "zero_point": Tensor(zero_point.astype(np.float32), "float32" if shift else "int32"),
        **({} if axis is None else {"axis": axis}),
        "quant_min": bounds[0],
        "quant_max": bounds[1],
    }


def number_sample(draw: Draw, **options: Any) -> Arguments:
    given = sample(draw, **options)
    return {
        **given,
        "scale": given["scale"].values.item(),
        "zero_point": int(given["zero_point"].values.item()),
    }


def shaped(parameter: Tensor | float, axis: int | None, x: Tensor) -> Array:
    if not isinstance(parameter, Tensor):
        return np.asarray(parameter, np.float64)
    return parameter.real.reshape(()) if axis is None else along(parameter.real, axis, x.ndim)


def forward(
    x: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int, axis: int | None = None
) -> tuple[Close, Tensor]:
    """The output and the mask. The kernels compute in float32, whatever they store."""
    scales, zero_points = shaped(scale, axis, x), shaped(zero_point, axis, x)
    output, inside = fake_quantize.forward(x.real, scales, zero_points, quant_min, quant_max)
    error = float32_error(np.abs(output) + np.abs(zero_points) * scales) + storage_error(output, x.dtype)
    return Close(output, error, x.dtype), Tensor(inside, "bool")


def with_gradient(sampler: Callable[..., Arguments]) -> Callable[..., Arguments]:
    def sample(draw: Draw, **options: Any) -> Arguments:
        given = sampler(draw, **options)
        return {**given, "grad": draw.floats(given["x"].shape, dtype=given["x"].dtype)}

    return sample


def both_ways(grad: Tensor, **given: Any) -> list[Close | Tensor]:
    output, inside = forward(**given)
    return [output, replace(grad, values=grad.values * inside.values)]


def differentiated(name: str, arguments: str, *inputs: str) -> str:
    """Source for the output, followed by the gradients of ``inputs`` for the output's gradient ``grad``."""
    leaves = f"[{', '.join(inputs)}]"
    return (
        f"leaves = [each.requires_grad_() for each in {leaves}]\n"
        f"y = {call_of(name, arguments)}\n"
        "y, *torch.autograd.grad((y * grad).sum(), leaves)"
    )


def plain(
    name: str, masked: str, arguments: str, sampler: Callable[..., Arguments], **fields: Any
) -> list[Operator]:
    """The public operator through autograd, and the kernel beneath it with the mask that it saves."""
    fields = {"dtypes": FLOATS, **fields}
    arguments = f"{arguments}, quant_min, quant_max"
    return [
        Operator(
            name=name,
            call=differentiated(name, arguments.replace("torch.tensor([1]), ", ""), "x"),
            sample=with_gradient(sampler),
            reference=both_ways,
            **fields,
        ),
        Operator(name=masked, call=call_of(masked, arguments), sample=sampler, reference=forward, **fields),
    ]


def learnable_sample(draw: Draw, grad_factor: float = 0.4, stray: float = 0.3, **options: Any) -> Arguments:
    """A learned zero point has strayed from its integer, to which the operator rounds it."""
    given = with_gradient(sample)(draw, **options)
    return {
        **given,
        "zero_point": Tensor(given["zero_point"].values + np.float32(stray)),
        "grad_factor": grad_factor,
    }


def learnable_reference(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    grad: Tensor,
    grad_factor: float,
    axis: int | None = None,
    **bounds: int,
) -> list[Close | Tensor]:
    whole = Tensor(np.clip(np.rint(zero_point.real), bounds["quant_min"], bounds["quant_max"]))
    _, by_scale, by_zero_point = fake_quantize.derivatives(
        x.real, shaped(scale, axis, x), shaped(whole, axis, x), **bounds
    )
    others = tuple(dim for dim in range(x.ndim) if dim != axis)

    def total(terms: Array) -> Array:
        return np.ravel(terms.sum(others) * grad_factor)

    # A derivative by the scale is a difference of two numbers as large as the integer range.
    levels = bounds["quant_max"] - bounds["quant_min"]
    return [
        *both_ways(grad, x=x, scale=scale, zero_point=whole, axis=axis, **bounds),
        Close(total(grad.real * by_scale), float32_error(total(np.abs(grad.real)) * levels, 8)),
        Close(total(grad.real * by_zero_point), float32_error(total(np.abs(grad.real * by_zero_point)), 16)),
    ]


def learnable(scheme: str, axis: int | None, variants: list[Arguments], invalid: Arguments) -> Operator:
    name = f"aten::_fake_quantize_learnable_{scheme}_affine"
    arguments = f"x, scale, zero_point, {'' if axis is None else 'axis, '}quant_min, quant_max, grad_factor"
    return Operator(
        name=name,
        call=differentiated(name, arguments, "x", "scale", "zero_point"),
        sample=partial(learnable_sample, axis=axis),
        reference=learnable_reference,
        dtypes=("float32",),
        variants=[
            *variants,
            *BOUNDS,
            {"even_ties": True},
            {"grad_factor": 1.0},
            {"stray": -0.3},
            {"stray": 300.0},
        ],
        invalid={**SPOILED_BOUNDS, **invalid},
    )


INPUTS: list[Arguments] = [*BOUNDS, {"even_ties": True}, {"extremes": True}]

OPERATORS = [
    *plain(
        "aten::fake_quantize_per_tensor_affine",
        "aten::fake_quantize_per_tensor_affine_cachemask",
        "x, scale, zero_point",
        number_sample,
        variants=[*RANKS, *INPUTS],
        invalid={**SPOILED_BOUNDS, "zero point out of bounds": {"zero_point": 256}},
    ),
    *plain(
        "aten::fake_quantize_per_tensor_affine.tensor_qparams",
        "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
        "x, scale, zero_point, torch.tensor([1])",
        sample,
        variants=[*RANKS, *INPUTS],
        invalid={**SPOILED_BOUNDS, "two scales": resized("scale", 1)},
    ),
    *plain(
        "aten::fake_quantize_per_channel_affine",
        "aten::fake_quantize_per_channel_affine_cachemask",
        "x, scale, zero_point, axis",
        partial(sample, axis=1),
        variants=[*CHANNEL_AXES, *INPUTS, {"shift": 0.25}],
        invalid={**SPOILED_BOUNDS, **SPOILED_CHANNELS, "zero point out of bounds": {"quant_max": 1}},
    ),
    learnable("per_tensor", None, RANKS[1:], {}),
    learnable("per_channel", 1, CHANNEL_AXES, SPOILED_CHANNELS),
]
