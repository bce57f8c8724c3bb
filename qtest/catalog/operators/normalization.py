"""Batch, layer, group and instance normalization."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    float32_error,
    output_for,
    overload,
    per_channel,
    reach,
    resized,
)
from qtest.defects import Raises
from qtest.operators import Arguments, Array, Draw, Limit, Operator, Quantized, Rounded, Tensor, float32
from qtest.reference import activation, normalization

AFFINE: list[Arguments] = [{"absent": names} for names in ("weight", "bias", "weight bias")]
SPOILED = {"short weight": resized("weight", -1), "short bias": resized("bias", -1)}


@dataclass(frozen=True)
class Normalized:
    """The real result, and how far float32 arithmetic may stray from it."""

    real: Array
    error: Array

    def rounded(self, x: Quantized, scale: float, zero_point: int) -> Rounded:
        return Rounded(self.real, scale, zero_point, x.dtype, error=self.error)


def normalized(
    x: Quantized, mean: Array, variance: Array, eps: float, weight: Array, bias: Array
) -> Normalized:
    """The kernels fold all of this into ``a * x + b``, whose two terms may cancel."""
    real = normalization.standardize(x.real, mean, variance, eps) * weight + bias
    terms = (reach(x) + np.abs(mean)) * np.abs(weight) / np.sqrt(variance + eps) + np.abs(bias)
    return Normalized(real, float32_error(terms, 8))


def affine_sample(draw: Draw, shape: tuple[int, ...], absent: str, eps: float) -> dict[str, Any]:
    """The usual ``eps`` is large enough to matter."""
    affine = {"weight": draw.floats(shape, -2, 2), "bias": draw.floats(shape, -1, 1)}
    return {**affine, **dict.fromkeys(absent.split()), "eps": float32(eps * draw.qparams.magnitude**2)}


def spread(parameter: Tensor | None, neutral: float, trailing: int = 0) -> Array:
    """A parameter shaped to broadcast against an input that has ``trailing`` more dimensions after it."""
    if parameter is None:
        return np.array(neutral)
    return parameter.real.reshape(parameter.shape + (1,) * trailing)


def batch_norm(
    x: Quantized, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, eps: float
) -> Normalized:
    by_channel = partial(spread, trailing=x.ndim - 2)
    return normalized(
        x, by_channel(mean, 0), by_channel(var, 1), eps, by_channel(weight, 1), by_channel(bias, 0)
    )


def batch_norm_relu(**given: Any) -> Normalized:
    result = batch_norm(**given)
    return replace(result, real=activation.relu(result.real))


def batch_sample(draw: Draw, ndim: int, absent: str = "", eps: float = 0.3) -> Arguments:
    x, size = draw.quantized(draw.shape(ndim)), draw.qparams.magnitude
    channels = x.shape[1:2]
    statistics = {
        "mean": draw.floats(channels, -size, size),
        "var": draw.floats(channels, size**2, 4 * size**2),
    }
    return {"x": x, **affine_sample(draw, channels, absent, eps), **statistics}


def by_own_moments(x: Quantized, size: int, eps: float, weight: Array, bias: Array) -> Normalized:
    """The variance is the difference of two float32 means of squares, and keeps their absolute error.

    The roundings of a long sum add up as a random walk does.
    """
    mean, variance = normalization.moments(x.real, size)
    result = normalized(x, mean, variance, eps, weight, bias)
    relative = float32_error(reach(x) ** 2, 4 + math.sqrt(size)) / (variance + eps) / 2
    return replace(result, error=result.error + relative * np.abs(result.real - bias))


def layer_norm(
    x: Quantized, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Normalized:
    return by_own_moments(x, math.prod(shape), eps, spread(weight, 1), spread(bias, 0))


def layer_sample(
    draw: Draw, ndim: int = 4, dims: int = 3, absent: str = "", eps: float = 0.3, width: int = 0
) -> Arguments:
    x = draw.quantized((2, width) if width else draw.shape(ndim))
    shape = x.shape[-min(dims, x.ndim - 1) :]
    return {"x": x, "shape": list(shape), **affine_sample(draw, shape, absent, eps)}


def group_norm(
    x: Quantized, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Normalized:
    size = math.prod(x.shape[1:]) // groups
    return by_own_moments(x, size, eps, spread(weight, 1, x.ndim - 2), spread(bias, 0, x.ndim - 2))


def instance_norm(x: Quantized, **given: Any) -> Normalized:
    return group_norm(x, x.shape[1], **given)


def instance_sample(
    draw: Draw, ndim: int = 4, absent: str = "", eps: float = 0.3, width: int = 0, repeats: int = 1
) -> Arguments:
    batch, channels, *spatial = (1, 2, 3, width) if width else draw.shape(ndim)
    x = draw.quantized((batch, channels * repeats, *spatial))
    return {"x": x, **affine_sample(draw, x.shape[1:2], absent, eps)}


def group_sample(draw: Draw, groups: int = 2, **options: Any) -> Arguments:
    return {**instance_sample(draw, repeats=groups, **options), "groups": groups}


def record(
    name: str,
    arguments: str,
    inputs: Callable[..., Arguments],
    norm: Callable[..., Normalized],
    variants: list[Arguments],
    invalid: Arguments,
    limits: Sequence[Limit] = (),
) -> Operator:
    def sample(draw: Draw, **options: Any) -> Arguments:
        given = inputs(draw, **options)
        # Fitted to the result before any ReLU, so that the zero point leaves room for a lost one to show.
        unrectified = batch_norm if norm is batch_norm_relu else norm
        return {**given, **output_for(draw, unrectified(**given).real)}

    return overload(
        name,
        f"{arguments}, eps, scale, zero_point",
        sample=sample,
        reference=lambda scale, zero_point, **given: norm(**given).rounded(given["x"], scale, zero_point),
        variants=[*variants, *AFFINE, {"eps": 1e-5}],
        invalid={**SPOILED, "per-channel input": per_channel, **invalid},
        limits=limits,
    )


def batch_record(name: str, *ranks: int) -> Operator:
    def inputs(draw: Draw, ndim: int = ranks[0], **options: Any) -> Arguments:
        return batch_sample(draw, ndim, **options)

    return record(
        name,
        "x, weight, bias, mean, var",
        inputs,
        batch_norm_relu if name.endswith("relu") else batch_norm,
        [{"ndim": ndim} for ndim in ranks[1:]],
        {"short mean": resized("mean", -1), "short variance": resized("var", -1)},
        [
            Limit(
                "The schema makes the weight and the bias optional, but the kernel needs both.",
                Raises("must be provided"),
                lambda case: None in (case["weight"], case["bias"]),
            )
        ],
    )


BATCH_RANKS = {"": (4, 2, 3, 5), "1d": (3, 2), "2d": (4,), "3d": (5,)}
LARGE: Arguments = {"width": 12_000}

OPERATORS = [
    *(
        batch_record(f"quantized::batch_norm{suffix}{relu}", *ranks)
        for suffix, ranks in BATCH_RANKS.items()
        for relu in ("", "_relu")
    ),
    batch_record("aten::quantized_batch_norm", 4),
    record(
        "quantized::layer_norm",
        "x, shape, weight, bias",
        layer_sample,
        layer_norm,
        [{"dims": 1}, {"dims": 2}, {"ndim": 2}, {"ndim": 5}, LARGE],
        {"another shape": {"shape": [3]}},
    ),
    record(
        "quantized::group_norm",
        "x, groups, weight, bias",
        group_sample,
        group_norm,
        [{"groups": 1}, {"groups": 3}, {"ndim": 3}, {"ndim": 5}, LARGE],
        {"groups do not divide the channels": {"groups": 5}, "no groups": {"groups": 0}},
    ),
    record(
        "quantized::instance_norm",
        "x, weight, bias",
        instance_sample,
        instance_norm,
        [{"ndim": 3}, {"ndim": 5}, LARGE],
        {},
    ),
]
