"""Packing float embedding tables row by row, and unpacking them."""

from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, float32_error, resized, storage_error
from qtest.catalog.operators.embedding import NAMES, columns, fused_table, real_rows
from qtest.operators import Arguments, Array, Close, Depending, Draw, Operator, Rounded, Tensor
from qtest.reference import embedding

SPLIT = """\
packed = {call}
tail = 2 * torch.{dtype}.itemsize
codes = packed[..., :-tail, None] >> torch.arange(0, 8, {bits}, dtype=torch.uint8) & 2**{bits} - 1
codes.flatten(-2), *packed[..., -tail:].flatten().clone().view(torch.{dtype}).view(-1, 2).unbind(1)"""

# The search trims one of `nbins` bins at a time, from either end, until `ratio` of them are gone.
SEARCH: Arguments = {"optimized": True, "nbins": 50, "ratio": 0.8}
NO_SEARCH: Arguments = {"optimized": False, "nbins": 200, "ratio": 0.16}


def table_sample(
    bits: int, draw: Draw, offset: float = 0.0, spread: float = 1.0, **search: object
) -> Arguments:
    """Bell-shaped rows, which have tails worth trimming."""
    shape = (3 * draw.shape(2)[0], columns(draw, bits))
    table = Tensor((offset + spread * draw.rng.standard_normal(shape)).astype(draw.dtype), draw.dtype)
    return {"table": table, **({**NO_SEARCH, **search} if bits < 8 else {})}


def ranged_sample(bits: int, draw: Draw, margin: float = 0.2, **options: float) -> Arguments:
    """The ranges are wider than the rows by about ``margin`` times their own width, at each end."""
    given = table_sample(bits, draw, **options)
    rows = given["table"].real
    margins = margin * np.ptp(rows, 1, keepdims=True) * draw.rng.uniform(0.5, 1, (len(rows), 2)) * [-1, 1]
    ranges = np.stack([rows.min(1), rows.max(1)], 1) + margins
    return {**given, "ranges": Tensor(ranges.astype(draw.dtype), draw.dtype)}


def packed_reference(
    bits: int, table: Tensor, ranges: Tensor | None = None, optimized: bool = False, **search: Any
) -> Depending:
    """Codes are judged by the scale and bias that were stored, and those by the range of their row."""
    rows, dtype, levels = table.real, embedding.qparams_dtype(bits), 2**bits - 1

    def expect(got: list[Tensor]) -> list[Rounded | Close]:
        scale, bias = got[1].real, got[2].real
        assert len(scale) == len(rows), f"there are {len(scale)} packed rows, not {len(rows)}"
        low, high = (rows.min(1), rows.max(1)) if ranges is None else ranges.real.T
        if optimized:
            low, high = searched_ranges(rows, rows, bias, bias + scale * levels, bits, **search)
        codes = np.clip((rows - bias[:, None]) / np.where(scale > 0, scale, 1.0)[:, None], 0, levels)
        bias_error = storage_error(low, dtype) + optimized * float32_error(high - low, search.get("nbins", 0))
        # A row of one value has no scale of its own.
        scale_error = np.where(high > low, 3 * storage_error(scale, dtype) + bias_error / levels, np.inf)
        return [
            Rounded(codes, 1.0, 0, "uint8"),
            Close((high - low) / levels, scale_error, dtype),
            Close(low, bias_error, dtype),
        ]

    return Depending(expect)


def searched_ranges(
    rows: Array, spanned: Array, lower: Array, upper: Array, bits: int, nbins: int, ratio: float
) -> tuple[Array, Array]:
    """The nearest ranges that a search can end on: those of ``spanned``, less whole bins.

    The search is greedy, and a near tie sends it another way, so it is held to its promises and not replayed.
    """
    low, high = spanned.min(1), spanned.max(1)
    width = (high - low) / nbins
    below, above = np.rint([(lower - low) / width, (high - upper) / width]).clip(0)
    assert (below + above <= nbins * ratio + 1).all(), f"more than {ratio:.0%} of the bins are trimmed"
    worth_trimming = bits <= 2 and ratio > 0.5 and rows.size > 100
    assert (below + above).any() or not worth_trimming, "four levels cannot afford the tails that are kept"
    for row, start, stop, *ends in zip(rows, lower, upper, low, high, strict=True):
        searched = embedding.squared_error(row, start, stop, bits) ** 0.5
        whole = embedding.squared_error(row, ends[0], ends[1], bits) ** 0.5
        rounding = 4 * storage_error(np.abs(row).max(), "float16") * row.size**0.5
        assert searched <= whole + rounding, f"the searched range loses {searched:.4g}, the whole {whole:.4g}"
    return low + below * width, high - above * width


def prepack(bits: int, ranged: bool) -> Operator:
    name = f"quantized::embedding_bag_{NAMES[bits]}_prepack{'_with_rowwise_min_max' * ranged}"
    arguments = ", ".join(["table", *["ranges"] * ranged, *(NO_SEARCH if bits < 8 else ())])
    invalid = {"integer table": lambda good: {"table": Tensor(good["table"].values, "int32")}}
    return Operator(
        name=name,
        call=SPLIT.format(call=call_of(name, arguments), bits=bits, dtype=embedding.qparams_dtype(bits)),
        sample=partial(ranged_sample if ranged else table_sample, bits),
        reference=partial(packed_reference, bits),
        dtypes=("float32", "float16"),
        variants=[
            {"offset": 6.0},
            {"offset": 1.5, "spread": 0.0},
            {"spread": 300.0},
            *[{"margin": -0.3}] * ranged,
            *[SEARCH, {**SEARCH, "ratio": 0.0}] * (bits < 8 and not ranged),
        ],
        invalid={
            **invalid,
            **({"columns do not fill the bytes": resized("table", 1)} if bits < 8 else {}),
            **({"a range too few": resized("ranges", -1, axis=0)} if ranged else {}),
        },
    )


def unpack(bits: int) -> Operator:
    name = f"quantized::embedding_bag_{NAMES[bits]}_unpack"
    return Operator(
        name=name,
        call=call_of(name, "table"),
        sample=lambda draw, ndim=2: {
            "table": fused_table(draw, bits, (*[2] * (ndim - 2), 3 * draw.shape(2)[0]))
        },
        reference=lambda table: Close(*real_rows(table, bits)),
        dtypes=("uint8",),
        variants=[{"ndim": 3}] * (bits == 8),
        invalid={"rows too short": {"table": Tensor(np.zeros((2, 3)), "uint8")}},
    )


def search_sample(draw: Draw, bits: int = 2, nbins: int = 20, ratio: float = 0.8) -> Arguments:
    """The values after the first ``count`` are outliers, which must play no part."""
    row = np.concatenate([draw.rng.standard_normal(300), [-50, 50, 0]]).astype(np.float32)
    return {"row": Tensor(row), "count": 300, "nbins": nbins, "ratio": ratio, "bits": bits}


def search_reference(
    row: Tensor, count: int, nbins: int, ratio: float, bits: int, spanned: Tensor | None = None
) -> Depending:
    """The upper end comes first. The search starts from the range of ``spanned``, or the row's."""
    rows, start = row.real[None, :count], (spanned or row).real[None, :count]

    def expect(got: list[Tensor]) -> list[Close]:
        low, high = searched_ranges(rows, start, got[1].real, got[0].real, bits, nbins, ratio)
        return [Close(end.reshape(1), float32_error(np.ptp(rows), nbins)) for end in (high, low)]

    return Depending(expect)


OPERATORS = [
    *(prepack(bits, ranged) for bits in NAMES for ranged in (False, True)),
    *map(unpack, NAMES),
    Operator(
        name="aten::choose_qparams_optimized",
        call="torch.choose_qparams_optimized(row, count, nbins, ratio, bits)",
        sample=search_sample,
        reference=search_reference,
        dtypes=("float32",),
        variants=[{"bits": 4}, {"bits": 8}, {"nbins": 200, "ratio": 0.05}],
        invalid={"count beyond the row": {"count": 400}, "negative count": {"count": -1}},
    ),
]
