"""Max, average and adaptive pooling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    float32_error,
    on_grid_of,
    overload,
    per_channel,
    reach,
    with_out,
)
from qtest.operators import Arguments, Draw, Operator, Quantized, Rounded, Tensor
from qtest.reference import pooling

# Depth, height and width all differ, so that a kernel which mixes up two of them is seen.
KERNEL, STRIDE, PADDING = (2, 3, 4), (1, 2, 3), (1, 1, 2)
NONE, ONES = (0, 0, 0), (1, 1, 1)
LARGE = (3, 90, 101)

GEOMETRIES: list[Arguments] = [
    {"padding": NONE},
    {"stride": ()},
    {"ceil_mode": True},
    {"ceil_mode": True, "padding": NONE, "stride": (2, 3, 2)},
    {"kernel": (3, 3, 3), "stride": ONES, "padding": ONES},
    {"kernel": ONES, "padding": NONE},
    {"kernel": (1, 2, 1), "padding": NONE},
    {"kernel": LARGE, "padding": NONE},
    {"batched": False},
]


def image(draw: Draw, least: Sequence[int], batched: bool = True) -> Quantized:
    """An input with at least these spatial sizes. A large one has few channels, to stay quick."""
    batch, channels, *spatial = draw.shape(len(least) + 2)
    channels = min(channels, 2) if max(least) > 50 else channels
    return draw.quantized((*[batch] * batched, channels, *map(max, spatial, least)))


def window_sample(
    dims: int,
    draw: Draw,
    kernel: Sequence[int] = KERNEL,
    stride: Sequence[int] = STRIDE,
    padding: Sequence[int] = PADDING,
    ceil_mode: bool = False,
    batched: bool = True,
    dilation: Sequence[int] = ONES,
) -> dict[str, Any]:
    extents = [step * (size - 1) + 1 for size, step in zip(kernel, dilation, strict=True)]
    window = {"kernel": kernel, "stride": stride, "padding": padding}
    return {
        "x": image(draw, extents[-dims:], batched),
        **{name: list(sizes[-dims:]) for name, sizes in window.items()},
        "ceil_mode": ceil_mode,
    }


def max_sample(dims: int, draw: Draw, dilation: Sequence[int] = ONES, **window: Any) -> Arguments:
    return {**window_sample(dims, draw, dilation=dilation, **window), "dilation": list(dilation[-dims:])}


def max_reference(x: Tensor, kernel: list[int], stride: list[int], **window: Any) -> Tensor:
    largest = pooling.max_pool(x.values.astype(np.float64), kernel, stride or kernel, **window)
    return replace(x, values=largest)


def plain_max_sample(draw: Draw, **options: Any) -> Arguments:
    given = max_sample(2, draw, **options)
    return {**given, "x": Tensor(given["x"].values, draw.dtype)}


def average_sample(
    dims: int, draw: Draw, count_include_pad: bool = True, divisor_override: int | None = None, **window: Any
) -> Arguments:
    options = {"count_include_pad": count_include_pad, "divisor_override": divisor_override}
    return {**window_sample(dims, draw, **window), **options}


def average_reference(x: Quantized, kernel: list[int], stride: list[int], **window: Any) -> Rounded:
    real = pooling.avg_pool(x.real, kernel, stride or kernel, **window)
    return on_grid_of(x, real, error=float32_error(reach(x)))


def adaptive_sample(
    dims: int, draw: Draw, size: Sequence[int] | None = (2, 3, 4), **options: Any
) -> Arguments:
    """Without a ``size``, the output is as large as the input."""
    x = image(draw, options.get("least", ONES)[-dims:], options.get("batched", True))
    return {"x": x, "size": list((size or x.shape)[-dims:])}


def adaptive_reference(x: Quantized, size: list[int]) -> Rounded:
    return on_grid_of(x, pooling.adaptive_avg_pool(x.real, size), error=float32_error(reach(x)))


def spoiled_windows(dims: int) -> Arguments:
    return {
        "zero kernel": {"kernel": [0] * dims},
        "zero stride": {"stride": [0] * dims},
        "negative padding": {"padding": [-1] * dims},
        "padding beyond half the kernel": {"padding": [5] * dims},
        "kernel larger than the input": {"kernel": [40] * dims},
        "too few dimensions": lambda good: {"x": replace(good["x"], values=good["x"].values.ravel())},
    }


def max_pool(name: str, dims: int) -> Operator:
    return overload(
        name,
        "x, kernel, stride, padding, dilation, ceil_mode",
        sample=partial(max_sample, dims),
        reference=max_reference,
        variants=[*GEOMETRIES, {"dilation": (3, 1, 2)}, {"dilation": (1, 2, 3), "ceil_mode": True}],
        invalid={**spoiled_windows(dims), "zero dilation": {"dilation": [0] * dims}},
        backends=("x86", "fbgemm", "onednn") if dims == 3 else None,
    )


def average_pool(dims: int) -> Operator:
    return overload(
        f"aten::avg_pool{dims}d",
        "x, kernel, stride, padding, ceil_mode, count_include_pad, divisor_override",
        sample=partial(average_sample, dims),
        reference=average_reference,
        variants=[
            *GEOMETRIES,
            {"count_include_pad": False},
            {"count_include_pad": False, "ceil_mode": True},
            {"divisor_override": 5},
            {"divisor_override": 1, "ceil_mode": True},
        ],
        invalid={
            **spoiled_windows(dims),
            "zero divisor": {"divisor_override": 0},
            "per-channel": per_channel,
        },
    )


def adaptive_pool(dims: int) -> Operator:
    return overload(
        f"aten::_adaptive_avg_pool{dims}d",
        "x, size",
        sample=partial(adaptive_sample, dims),
        reference=adaptive_reference,
        variants=[
            {"size": ONES},
            {"size": None},
            {"size": (4, 7, 9)},
            {"size": (2, 3, 2), "least": (4, 6, 8)},
            {"size": ONES, "least": LARGE},
            {"batched": False},
        ],
        invalid={"negative size": {"size": [-1] * dims}, "per-channel": per_channel},
    )


OPERATORS = [
    *(max_pool(f"quantized::max_pool{dims}d", dims) for dims in (1, 2)),
    *(max_pool(f"aten::quantized_max_pool{dims}d", dims) for dims in (1, 2, 3)),
    replace(
        max_pool("quantized::max_pool2d", 2),
        name="quantized::max_pool2d.plain",
        sample=plain_max_sample,
        dtypes=("uint8",),
    ),
    *map(average_pool, (2, 3)),
    *map(adaptive_pool, (2, 3)),
    with_out(adaptive_pool(3), "aten::adaptive_avg_pool3d.out", "x, size, out=out"),
]
