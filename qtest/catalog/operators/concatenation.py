"""Concatenation, which requantizes the pieces whose qparams differ from the output's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import (
    float32_error,
    moved,
    output_for,
    overload,
    reach,
    with_out,
)
from qtest.operators import Arguments, Draw, Operator, Quantized, Rounded
from qtest.reference import activation

VARIANTS: list[Arguments] = [
    *({"dim": dim} for dim in (0, 2, -1, -3)),
    *({"ndim": ndim, "dim": 0} for ndim in (1, 2)),
    {"ndim": 5},
    {"extras": (0,)},
    {"extras": (0, None, 1)},
    {"alike": True},
]
SPOILED: Arguments = {
    "no tensors": {"pieces": []},
    "dim out of range": {"dim": 4},
    "shapes differ": lambda good: {
        "pieces": [*good["pieces"], moved(good["pieces"][0], lambda values: values[..., 1:])]
    },
    "dtypes differ": lambda good: {"pieces": [*good["pieces"], replace(good["pieces"][0], dtype="qint32")]},
}


def pieces_sample(
    draw: Draw, ndim: int = 4, dim: int = 1, extras: tuple[int | None, ...] = (0, 3, 16), alike: bool = False
) -> Arguments:
    """Each piece is longer than the drawn shape by one of ``extras``; None makes it empty."""
    pieces = []
    for extra in extras:
        shape = list(draw.shape(ndim))
        shape[dim] = 0 if extra is None else shape[dim] + extra
        pieces.append(draw.quantized(tuple(shape)))
    if alike:
        pieces = [replace(piece, scale=pieces[0].scale, zero_point=pieces[0].zero_point) for piece in pieces]
    return {"pieces": pieces, "dim": dim}


def requantizing_sample(draw: Draw, omitted: str = "", **options: Any) -> Arguments:
    given = pieces_sample(draw, **options)
    output = output_for(draw, reference(False, **given).real)
    return {**given, **output, **dict.fromkeys(omitted.split())}


def reference(
    relu: bool, pieces: list[Quantized], dim: int, scale: float | None = None, zero_point: int | None = None
) -> Rounded:
    """Qparams that are not given are those of the first piece."""
    first, real = pieces[0], np.concatenate([piece.real for piece in pieces], dim)
    return Rounded(
        activation.relu(real) if relu else real,
        first.scale if scale is None else scale,
        first.zero_point if zero_point is None else zero_point,
        first.dtype,
        error=float32_error(max(map(reach, pieces))),
    )


def requantizing(name: str) -> list[Operator]:
    base = overload(
        name,
        "pieces, dim, scale, zero_point",
        sample=requantizing_sample,
        reference=partial(reference, name.endswith("relu")),
        variants=[*VARIANTS, {"omitted": "scale zero_point", "alike": True}, {"omitted": "zero_point"}],
        invalid=SPOILED,
    )
    return [base, with_out(base, f"{name}_out", "pieces, dim, out", keeps_qparams=True)]


CAT = overload(
    "aten::cat",
    "pieces, dim",
    sample=pieces_sample,
    reference=partial(reference, False),
    variants=VARIANTS,
    invalid=SPOILED,
)

OPERATORS = [
    *requantizing("quantized::cat"),
    *requantizing("quantized::cat_relu"),
    CAT,
    with_out(CAT, "aten::cat.out", "pieces, dim, out=out", keeps_qparams=True),
]
