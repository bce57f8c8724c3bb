"""Extremes, means, standard deviations and ordering."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    RANKS,
    float32_error,
    moved,
    on_grid_of,
    overload,
    per_channel,
    reach,
    sampler,
    shape_of,
    with_out,
)
from qtest.operators import Arguments, Depending, Draw, Operator, Quantized, Refused, Rounded, Tensor

LARGE = (1, 2, 180, 201)
BAD_DIM: Arguments = {"dim out of range": {"dim": 4}, "per-channel input": per_channel}
BAD_DIMS: Arguments = {
    "dim out of range": {"dim": [4]},
    "repeated dim": {"dim": [3, 3]},
    "per-channel input": per_channel,
}
REDUCED: list[Arguments] = [
    *({"dim": dim} for dim in ([3], [-2, -1], [0], [1], [0, 2], [1, 2, 3], None)),
    *({"dim": dim, "keepdim": True} for dim in ([2, 3], [1], None)),
    {"ndim": 2, "dim": [1]},
    {"ndim": 5, "dim": [2, 3, 4]},
    {"sizes": LARGE},
]


def inner_extreme_sample(draw: Draw, ndim: int = 4, last: int = 0) -> Arguments:
    """The extremes are not the dtype's own. With ``last``, one of them is the very last element."""
    x = moved(draw.quantized(shape_of(draw, ndim)), lambda values: values // 2 + 20)
    if last and x.values.size:
        x.values.flat[-1] = x.values.max() + 3 if last > 0 else x.values.min() - 3
    return {"x": x}


def extreme(name: str, pick: Callable[..., Any]) -> list[Operator]:
    def along_dim(x: Quantized, dim: int, keepdim: bool) -> list[Tensor] | Refused:
        if not x.shape[dim]:
            return Refused()
        values = pick(x.values, dim, keepdims=True)
        first = np.argmax(x.values == values, dim, keepdims=keepdim)
        return [moved(x, lambda _: values.reshape(np.shape(first))), Tensor(np.asarray(first), "int64")]

    whole = overload(
        f"aten::{name}",
        "x",
        sample=inner_extreme_sample,
        reference=lambda x: moved(x, pick) if x.values.size else Refused(),
        variants=[*RANKS, {"last": 1}, {"last": -1}],
        invalid={"per-channel input": per_channel},
    )
    return [
        whole,
        with_out(whole, f"aten::{name}.unary_out", "x, out=out"),
        overload(
            f"aten::{name}.dim",
            "x, dim, keepdim",
            sample=sampler(dim=1, keepdim=False),
            reference=along_dim,
            variants=[{"dim": 0}, {"dim": -1}, {"keepdim": True}, {"ndim": 2}, {"sizes": LARGE, "dim": 2}],
            invalid=BAD_DIM,
        ),
    ]


def axes(dim: list[int] | None) -> tuple[int, ...] | None:
    return None if dim is None else tuple(dim)


def count(x: Quantized, dim: list[int] | None) -> int:
    return x.values.size if dim is None else math.prod(x.shape[each] for each in dim)


def mean_reference(x: Quantized, dim: list[int] | None, keepdim: bool) -> Rounded:
    """The mean of no elements is NaN, for which any integer will do."""
    mean = x.real.sum(axes(dim), keepdims=keepdim) / max(count(x, dim), 1)
    return on_grid_of(x, mean, error=float32_error(reach(x), 16) if count(x, dim) else np.inf)


def std_reference(x: Quantized, dim: list[int] | None, correction: int | None, keepdim: bool) -> Rounded:
    """The kernel's variance is a difference of two means of squares, and keeps their absolute error."""
    squares = ((x.real - mean_reference(x, dim, keepdim=True).real) ** 2).sum(axes(dim), keepdims=keepdim)
    freedom = count(x, dim) - (1 if correction is None else correction)
    if freedom <= 0:
        return on_grid_of(x, squares, error=np.inf)
    variance, error = squares / freedom, float32_error(reach(x) ** 2) * count(x, dim) / freedom
    return on_grid_of(x, np.sqrt(variance), error=error / np.sqrt(np.maximum(variance, error) + 1e-30))


def sort_reference(x: Quantized, dim: int, descending: bool) -> list[Tensor]:
    order = np.argsort(-x.values if descending else x.values, dim, stable=True)
    return [moved(x, lambda values: np.take_along_axis(values, order, dim)), Tensor(order, "int64")]


def topk_sample(draw: Draw, share: float = 0.4, **options: Any) -> Arguments:
    given = sampler(dim=1, largest=True, ordered=True)(draw, **options)
    return {**given, "k": int(np.ceil(share * given["x"].shape[given["dim"]]))}


def topk_reference(x: Quantized, k: int, dim: int, largest: bool, ordered: bool) -> Depending:
    """Which of several equal elements is taken is left open, and so is the order unless it is asked for."""
    best = sort_reference(x, dim, largest)[0].values.take(range(k), dim)

    def expect(got: list[Tensor]) -> list[Tensor]:
        indices = got[1].values
        assert indices.shape == best.shape, f"the indices have the shape {indices.shape}, not {best.shape}"
        assert ((indices >= 0) & (indices < x.shape[dim])).all(), "an index is out of range"
        assert np.diff(np.sort(indices, dim), axis=dim).all(), "an index is repeated"
        taken = np.take_along_axis(x.values, indices, dim)
        same = taken == best if ordered else np.sort(taken, dim) == np.sort(best, dim)
        assert same.all(), "the indices are not those of the top elements"
        return [moved(x, lambda _: taken), Tensor(indices, "int64")]

    return Depending(expect)


MEAN = overload(
    "aten::mean.dim",
    "x, dim, keepdim",
    sample=sampler(dim=[2, 3], keepdim=False),
    reference=mean_reference,
    variants=REDUCED,
    invalid=BAD_DIMS,
)
STD = overload(
    "aten::std.correction",
    "x, dim, correction=correction, keepdim=keepdim",
    sample=sampler(dim=[2, 3], correction=None, keepdim=False),
    reference=std_reference,
    variants=[*REDUCED, *({"dim": dim, "correction": each} for dim in ([3], [1]) for each in (0, 3))],
    invalid=BAD_DIMS,
)

OPERATORS = [
    *extreme("max", np.max),
    *extreme("min", np.min),
    MEAN,
    with_out(MEAN, "aten::mean.out", "x, dim, keepdim, out=out"),
    STD,
    with_out(STD, "aten::std.correction_out", "x, dim, correction=correction, keepdim=keepdim, out=out"),
    overload(
        "aten::sort.stable",
        "x, stable=True, dim=dim, descending=descending",
        sample=sampler(dim=1, descending=False),
        reference=sort_reference,
        variants=[{"dim": -1}, {"dim": 0}, {"descending": True}, {"ndim": 1, "dim": 0, "descending": True}],
        invalid=BAD_DIM,
    ),
    overload(
        "aten::topk",
        "x, k, dim, largest, ordered",
        sample=topk_sample,
        reference=topk_reference,
        variants=[
            *({"share": share} for share in (0, 1)),
            {"dim": -1},
            {"largest": False},
            {"ordered": False},
            {"ndim": 1, "dim": 0, "share": 0.01},
        ],
        invalid={**BAD_DIM, "k too large": {"k": 20}, "negative k": {"k": -1}},
    ),
]
