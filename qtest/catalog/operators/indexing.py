"""Reading and writing chosen elements. What is written is a real value, quantized as the tensor is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    OUTPUT_QPARAMS,
    QUANTIZED,
    RANKS,
    float32_error,
    moved,
    moving,
    on_grid_of,
    per_channel,
    reach,
    resized,
    sampler,
    with_out,
)
from qtest.operators import Arguments, Array, Draw, Operator, Quantized, Rounded, Tensor, float32

Indices = list[Tensor | None]


def positions(draw: Draw, size: int, count: int, distinct: bool = False) -> Tensor:
    chosen = (
        draw.rng.permutation(size)[:count]
        if distinct
        else draw.rng.integers(0, size or 1, count * bool(size))
    )
    return Tensor(chosen, "int64")


INDEXINGS: dict[str, Callable[[Draw, tuple[int, ...]], Indices]] = {
    "channels": lambda draw, shape: [None, positions(draw, shape[1], 5, distinct=True)],
    "batch": lambda draw, shape: [positions(draw, shape[0], 1)],
    "negative": lambda draw, shape: [None, None, None, Tensor(np.array([[-1]]), "int64")],
    "apart": lambda draw, shape: [
        None,
        positions(draw, shape[1], 4, distinct=True),
        None,
        positions(draw, shape[3], 1),
    ],
    "mask": lambda draw, shape: [Tensor(draw.rng.random(shape[:2]) < 0.5, "bool")],
}
BY: list[Arguments] = [{"by": name} for name in INDEXINGS if name != "channels"]
BAD_INDICES: Arguments = {
    "index out of range": {"indices": [None, Tensor(np.array([0, 1, 2, 3, 19]), "int64")]},
    "float indices": {"indices": [None, Tensor(np.zeros(5))]},
    "per-channel input": per_channel,
}


def key(indices: Indices) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index.values for index in indices)


def index_sample(draw: Draw, by: str = "channels") -> Arguments:
    x = draw.quantized(draw.shape(4))
    return {"x": x, "indices": INDEXINGS[by](draw, x.shape)}


def select_sample(
    draw: Draw, ndim: int = 4, dim: int = 1, count: int = 23, index_dtype: str = "int64"
) -> Arguments:
    x = draw.quantized(draw.shape(ndim))
    return {"x": x, "dim": dim, "index": Tensor(positions(draw, x.shape[dim], count).values, index_dtype)}


def written(x: Quantized, real: Array) -> list[Rounded]:
    """What the call returns, and ``x`` itself afterwards."""
    return [on_grid_of(x, real, error=float32_error(reach(x)))] * 2


def real_values(draw: Draw, shape: tuple[int, ...]) -> Tensor:
    """Most are within the range of a drawn tensor, and some beyond it."""
    return draw.floats(shape, -6 * draw.qparams.magnitude, 6 * draw.qparams.magnitude)


def put_sample(draw: Draw, by: str = "channels", one_value: bool = False) -> Arguments:
    given = index_sample(draw, by)
    return {
        **given,
        "accumulate": False,
        "values": real_values(draw, () if one_value else given["x"].values[key(given["indices"])].shape),
    }


def put_reference(x: Quantized, indices: Indices, values: Tensor, accumulate: bool) -> list[Rounded]:
    real = x.real
    real[key(indices)] = values.real + accumulate * real[key(indices)]
    return written(x, real)


def filling(name: str, masked: bool) -> Operator:
    def sample(draw: Draw, value: float = 1.3, mask_dims: int = 4, **options: Any) -> Arguments:
        x = sampler()(draw, **options)["x"]
        number = float32(value * draw.qparams.magnitude * draw.rng.uniform(0.8, 1.2))
        mask = (
            {"mask": Tensor(np.asarray(draw.rng.random(x.shape[-mask_dims:]) < 0.5), "bool")}
            if masked
            else {}
        )
        return {"x": x, **mask, "value": Tensor(np.array(number)) if name.endswith("Tensor") else number}

    def reference(x: Quantized, value: Any, mask: Tensor | None = None) -> list[Rounded]:
        return written(x, np.where(mask.values if mask else True, value.real, x.real))

    return Operator(
        name=name,
        call="x.masked_fill_(mask, value), x" if masked else "x.fill_(value), x",
        sample=sample,
        reference=reference,
        dtypes=QUANTIZED,
        variants=[
            *RANKS,
            *({"value": value} for value in (-1.3, 0, 50, -50)),
            {"mask_dims": 1} if masked else {"channel_axis": 1},
        ],
        invalid={"mask of another shape": resized("mask", 1), "per-channel input": per_channel}
        if masked
        else {},
        writes=("x",),
        without=OUTPUT_QPARAMS,
    )


INDEX_SELECT = moving(
    "aten::index_select",
    "x.index_select(dim, index)",
    lambda x, dim, index: moved(x, lambda values: values.take(index.values, dim)),
    sample=select_sample,
    variants=[
        {"dim": 0},
        {"dim": -1},
        {"ndim": 1, "dim": 0},
        {"ndim": 2},
        {"count": 0},
        {"index_dtype": "int32"},
    ],
    invalid={
        "index out of range": {"index": Tensor(np.array([19]), "int64")},
        "negative index": {"index": Tensor(np.array([-1]), "int64")},
        "dim out of range": {"dim": 4},
        "per-channel input": per_channel,
    },
)

OPERATORS = [
    moving(
        "aten::index.Tensor",
        "torch.ops.aten.index.Tensor(x, indices)",
        lambda x, indices: moved(x, lambda values: values[key(indices)]),
        sample=index_sample,
        variants=BY,
        invalid=BAD_INDICES,
    ),
    INDEX_SELECT,
    with_out(INDEX_SELECT, "aten::index_select.out", "x, dim, index, out=out"),
    Operator(
        name="aten::_index_put_impl_",
        call="torch.ops.aten._index_put_impl_(x, indices, values, accumulate), x",
        sample=put_sample,
        reference=put_reference,
        dtypes=QUANTIZED,
        variants=[*BY, {"one_value": True}],
        invalid={
            **BAD_INDICES,
            "values of another shape": resized("values", 1),
            "accumulating": {"accumulate": True},
        },
        writes=("x",),
        without=OUTPUT_QPARAMS,
    ),
    *(filling(f"aten::fill_.{kind}", masked=False) for kind in ("Scalar", "Tensor")),
    *(filling(f"aten::masked_fill_.{kind}", masked=True) for kind in ("Scalar", "Tensor")),
]
