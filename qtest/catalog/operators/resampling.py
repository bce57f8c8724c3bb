"""Upsampling, grid sampling and padding."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from qtest.catalog.operators.builders.common import (
    float32_error,
    moved,
    on_grid_of,
    overload,
    per_channel,
    reach,
    resized,
    sampler,
    with_out,
)
from qtest.operators import Arguments, Array, Draw, Operator, Quantized, Rounded, Tensor
from qtest.reference import resampling

PADDING_MODES = ("zeros", "border", "reflection")
RESIZES: list[Arguments] = [
    {"factors": (1, 1, 1)},
    {"factors": (2, 2, 2)},
    {"factors": (0.7, 0.5, 0.6)},
    {"factors": (0.01, 0.01, 0.01)},
    {"pass_factors": True},
    {"pass_factors": True, "factors": (0.7, 0.9, 0.55)},
    {"pass_factors": True, "factors": (1.1, 1.15, 1.125)},
]
BAD_SIZES = {
    "zero size": lambda good: {"size": [0] * len(good["size"])},
    "per-channel input": per_channel,
    "too few dimensions": lambda good: {"x": moved(good["x"], lambda values: values[0, 0])},
}


def resize_sample(
    dims: int, draw: Draw, factors: Sequence[float] = (1.6, 1.7, 2.3), pass_factors: bool = False
) -> Arguments:
    """Factors that are passed take the place of the ratio of sizes, from which rounding sets them apart."""
    x, factors = draw.quantized(draw.shape(dims + 2)), factors[-dims:]
    size = [max(1, int(length * factor)) for length, factor in zip(x.shape[2:], factors, strict=True)]
    return {"x": x, "size": size, "scales": [float(factor) if pass_factors else None for factor in factors]}


def effective(x: Quantized, size: list[int], scales: list[float | None]) -> Sequence[float | None]:
    """An image that keeps its size is copied, whatever the factors."""
    return [None] * len(size) if tuple(size) == x.shape[2:] else scales


def nearest(name: str, dims: int) -> Operator:
    def reference(x: Quantized, size: list[int], scales: list[float | None]) -> Quantized:
        return moved(
            x, lambda values: resampling.nearest(values, size, effective(x, size, scales), "exact" in name)
        )

    return overload(
        f"{name}{dims}d",
        "x, size, *scales",
        sample=partial(resize_sample, dims),
        reference=reference,
        variants=RESIZES,
        invalid=BAD_SIZES,
    )


def interpolation_error(x: Quantized) -> Array:
    """A position is a float32 as large as the image, and its error shifts weight between two pixels."""
    return float32_error(reach(x) * (2 + sum(x.shape[2:])), 8)


def bilinear_reference(
    x: Quantized, size: list[int], align_corners: bool, scales: list[float | None]
) -> Rounded:
    real = resampling.bilinear(x.real, size, align_corners, effective(x, size, scales))
    return on_grid_of(x, real, error=interpolation_error(x))


def grid_sample(draw: Draw, padding_mode: int = 0, align_corners: bool = False) -> Arguments:
    x = draw.quantized(draw.shape(4))
    grid = draw.floats((x.shape[0], 3, 11, 2), -1.4, 1.4)
    return {"x": x, "grid": grid, "padding_mode": padding_mode, "align_corners": align_corners}


def grid_reference(x: Quantized, grid: Tensor, padding_mode: int, align_corners: bool) -> Rounded:
    real = resampling.grid_sample(x.real, grid.real, PADDING_MODES[padding_mode], align_corners)
    return on_grid_of(x, real, error=interpolation_error(x))


def reflection(dims: int) -> Operator:
    def sample(draw: Draw, padding: Sequence[int] = (2, 3, 1, 2), batched: bool = True) -> Arguments:
        return {
            "x": draw.quantized(draw.shape(dims + 2, least=4)[not batched :]),
            "padding": padding[: 2 * dims],
        }

    return overload(
        f"aten::reflection_pad{dims}d",
        "x, padding",
        sample=sample,
        reference=lambda x, padding: moved(x, lambda values: resampling.reflection_pad(values, padding)),
        variants=[{"padding": (0, 0, 0, 0)}, {"padding": (-1, 2, 3, -1)}, {"batched": False}],
        invalid={"padding as wide as the input": {"padding": [7] * 2 * dims}},
    )


def constant_pad_reference(x: Quantized, value: float) -> Rounded:
    return on_grid_of(x, np.pad(x.real, [(0, 0), (0, 0), (3, 0), (1, 2)], constant_values=value))


OPERATORS = [
    *(
        nearest(name, dims)
        for name in ("aten::upsample_nearest", "aten::_upsample_nearest_exact")
        for dims in (2, 3)
    ),
    overload(
        "aten::upsample_bilinear2d",
        "x, size, align_corners, *scales",
        sample=lambda draw, align_corners=False, **options: {
            **resize_sample(2, draw, **options),
            "align_corners": align_corners,
        },
        reference=bilinear_reference,
        variants=[*RESIZES, *({"align_corners": True, **options} for options in ({}, *RESIZES[2:5]))],
        invalid=BAD_SIZES,
    ),
    overload(
        "aten::grid_sampler_2d",
        "x, grid, 0, padding_mode, align_corners",
        sample=grid_sample,
        reference=grid_reference,
        dtypes=("quint8",),
        variants=[
            {"padding_mode": mode, "align_corners": align} for mode in range(3) for align in (False, True)
        ],
        invalid={"three coordinates": resized("grid", 1), "another batch": resized("grid", 1, axis=0)},
    ),
    reflection(1),
    with_out(reflection(1), "aten::reflection_pad1d.out", "x, padding, out=out"),
    reflection(2),
    with_out(reflection(2), "aten::reflection_pad2d.out", "x, padding, out=out"),
    overload(
        "aten::constant_pad_nd",
        "x, [1, 2, 3, 0], value",
        sample=sampler(value=1.3),
        reference=constant_pad_reference,
        variants=[{"value": 0}, {"value": -100.0}],
    ),
]
