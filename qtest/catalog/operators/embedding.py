"""Look-ups and bags over embedding tables of 8, 4 and 2 bits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, float32_error, storage_error
from qtest.catalog.operators.builders.packed import MOST_SETTINGS
from qtest.defects import Raises
from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Array, Close, Draw, Limit, Operator, Quantized, Tensor
from qtest.operators.layouts import is_scattered
from qtest.reference import embedding

NAMES = {8: "byte", 4: "4bit", 2: "2bit"}
PREPACK, UNPACK = "quantized::embedding_bag_prepack", "quantized::embedding_bag_unpack"
# The kernels split their work by bags, whatever the number of elements.
MOST_BAG_GROUPS = 40
ROWS = 11
INDEX_DTYPES = ("int64", "int32")
BAG_ARGUMENTS = "indices, offsets, False, mode, mapping is not None, weights, mapping, include_last_offset"
BAGS: list[Arguments] = [
    {"weighted": False},
    {"include_last_offset": True},
    {"pruned": True},
    {"pruned": True, "weighted": False, "include_last_offset": True},
    {"square": True},
    {"square": True, "weighted": False},
    {"offset_dtype": "int32"},
    {"longest": 3000},
    {"mode": 1, "weighted": False},
    {"mode": 2, "weighted": False},
]
BAD_INDICES: Arguments = {
    "index out of range": lambda good: {
        "indices": replace(good["indices"], values=good["indices"].values + ROWS)
    },
    "negative index": lambda good: {
        "indices": replace(good["indices"], values=good["indices"].values - ROWS)
    },
    "float indices": lambda good: {"indices": Tensor(good["indices"].real)},
}
BAD_BAGS: Arguments = {
    **BAD_INDICES,
    "no offsets": {"offsets": None},
    "offset beyond the indices": {"offsets": Tensor(np.array([0, 500]), "int64")},
    "decreasing offsets": {"offsets": Tensor(np.array([0, 2, 1]), "int64")},
    "too few weights": {"weights": Tensor(np.ones(1))},
}
CONTIGUOUS_ONLY = Limit(
    "The kernels refuse a table, indices or offsets that are not contiguous.",
    Raises("Expect weight, indices, and offsets to be contiguous"),
    lambda case: any(is_scattered(case.get(name)) for name in ("table", "indices", "offsets")),
)


def columns(draw: Draw, bits: int) -> int:
    """The channels of the shape axis, rounded up to whole bytes."""
    return draw.shape(2)[1] + -draw.shape(2)[1] % (8 // bits)


def fused_table(draw: Draw, bits: int, rows: tuple[int, ...] = (ROWS,)) -> Tensor:
    codes = draw.rng.integers(0, 2**bits, (*rows, columns(draw, bits)))
    scales, biases = draw.rng.uniform(2, 8, rows) / 2**bits, draw.rng.uniform(-3, 1, rows)
    return Tensor(embedding.pack_table(codes, scales, biases, bits), "uint8")


def quantized_table(draw: Draw, bits: int) -> Quantized:
    """Four-bit codes are held in bytes here; the record's preparation narrows them."""
    codes = draw.rng.integers(0, 2**bits, (ROWS, columns(draw, bits)))
    scales, zero_points = draw.floats((ROWS,), 2 / 2**bits, 8 / 2**bits), draw.floats((ROWS,), -2, 2**bits)
    return Quantized(codes, scale=scales.values, zero_point=zero_points.values, axis=0)


def real_rows(table: Tensor, bits: int) -> tuple[Array, Array]:
    """The table's values, and the error of each once packed and computed as ``code * scale + bias``."""
    if not isinstance(table, Quantized):
        products, biases = embedding.unpack_table(table.values, bits)
        return products + biases, float32_error(np.abs(products) + np.abs(biases), 2)
    terms = (table.values + np.abs(table.zero_point[:, None])) * table.scale[:, None]
    return table.real, float32_error(terms, 3) + storage_error(terms, embedding.qparams_dtype(bits))


def bag_sample(
    table: Callable[[Draw], Tensor],
    draw: Draw,
    weighted: bool = True,
    include_last_offset: bool = False,
    pruned: bool = False,
    square: bool = False,
    offset_dtype: str | None = None,
    longest: int = 9,
    mode: int = 0,
) -> Arguments:
    """Bags of unequal lengths, an empty one among them; or ``square`` indices, whose rows are the bags."""
    lengths = [longest, 0, 1, 4, 2] * min(draw.shape(2)[0], MOST_BAG_GROUPS)
    bounds = np.cumsum([0, *lengths])
    indices = draw.rng.integers(0, ROWS, (len(lengths), 3) if square else bounds[-1])
    offsets = Tensor(bounds if include_last_offset else bounds[:-1], offset_dtype or draw.dtype)
    mapping = np.where(np.arange(ROWS) % 3, draw.rng.permutation(ROWS), -1)
    return {
        "table": table(draw),
        "indices": Tensor(indices, draw.dtype),
        "offsets": None if square else offsets,
        "mode": mode,
        "weights": draw.floats(indices.shape, -2, 2) if weighted else None,
        "mapping": Tensor(mapping, "int32") if pruned else None,
        "include_last_offset": include_last_offset,
    }


def _chosen_rows(table: Tensor, rows: Array) -> Tensor:
    """A real table is too large to dequantize whole."""
    if isinstance(table, Quantized):
        table = replace(table, scale=table.scale[rows], zero_point=table.zero_point[rows])
    return replace(table, values=table.values[rows])


def bag_reference(
    bits: int,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    mode: int,
    weights: Tensor | None,
    mapping: Tensor | None,
    include_last_offset: bool,
) -> Close:
    """A mapping renumbers the rows, and drops those that it sends to -1."""
    chosen = indices.values.ravel() if mapping is None else mapping.values[indices.values.ravel()]
    factors = ((chosen >= 0) * (1.0 if weights is None else weights.real.ravel()))[:, None]
    starts = range(0, chosen.size, indices.shape[1]) if offsets is None else offsets.values
    bounds = [*starts] if include_last_offset else [*starts, chosen.size]
    rows, errors = (each * factors for each in real_rows(_chosen_rows(table, chosen), bits))
    # Each row costs a product and two additions, which round sums no larger than these.
    magnitudes = embedding.bags(np.abs(rows), bounds, 0) * np.diff(bounds)[:, None]
    return Close(
        embedding.bags(rows, bounds, mode),
        embedding.bags(np.abs(errors), bounds, 0) + float32_error(magnitudes),
    )


def lookup_sample(bits: int, draw: Draw, ndim: int = 1) -> Arguments:
    shape = (*[3] * (ndim - 1), 7 * draw.shape(2)[0])
    return {
        "table": quantized_table(draw, bits),
        "indices": Tensor(draw.rng.integers(0, ROWS, shape), draw.dtype),
    }


def lookup_reference(bits: int, table: Quantized, indices: Tensor) -> Close:
    rows, errors = real_rows(_chosen_rows(table, indices.values.ravel()), bits)
    shape = (*indices.shape, rows.shape[-1])
    return Close(rows.reshape(shape), errors.reshape(shape))


def narrowed(bits: int) -> str:
    """Source for ``table`` in the dtype that has so many bits."""
    qparams = "table.q_per_channel_scales(), table.q_per_channel_zero_points()"
    return (
        "table"
        if bits == 8
        else f"torch.quantize_per_channel(table.dequantize(), {qparams}, 0, torch.quint4x2)"
    )


def on_packed(bits: int, name: str, arguments: str, **fields: Any) -> Operator:
    return Operator(
        name=name,
        prepare=f"packed = {call_of(PREPACK, narrowed(bits))}",
        call=call_of(name, f"packed{arguments}"),
        siblings=[call_of(UNPACK, "packed")],
        **{"dtypes": INDEX_DTYPES, "limits": [CONTIGUOUS_ONLY], **fields},
        # Torch cannot slice a tensor that has fractional zero points.
        without=("table:strided",),
    )


def unpack_record(bits: int) -> Operator:
    return replace(
        on_packed(
            bits,
            UNPACK,
            "",
            sample=lambda draw: {"table": quantized_table(draw, bits)},
            reference=lambda table: Close(*real_rows(table, bits)),
            dtypes=("quint8",),
        ),
        name=UNPACK if bits == 8 else f"{UNPACK}.4bit",
        call=f"{call_of(UNPACK, 'packed')}.dequantize()",
    )


def rowwise_bag(bits: int) -> Operator:
    name = f"quantized::embedding_bag_{NAMES[bits]}_rowwise_offsets"
    return Operator(
        name=name,
        call=call_of(name, f"table, {BAG_ARGUMENTS}"),
        sample=partial(bag_sample, partial(fused_table, bits=bits)),
        reference=partial(bag_reference, bits),
        dtypes=INDEX_DTYPES,
        variants=BAGS,
        limits=[CONTIGUOUS_ONLY],
        invalid={**BAD_BAGS, "float table": lambda good: {"table": Tensor(good["table"].real)}},
    )


def packed_bag(bits: int) -> Operator:
    return on_packed(
        bits,
        f"quantized::embedding_bag_{NAMES[bits]}",
        f", {BAG_ARGUMENTS}",
        sample=partial(bag_sample, partial(quantized_table, bits=bits)),
        reference=partial(bag_reference, bits),
        variants=BAGS,
        invalid=BAD_BAGS,
    )


def lookup(bits: int) -> Operator:
    return on_packed(
        bits,
        f"quantized::embedding_{NAMES[bits]}",
        ", indices",
        sample=partial(lookup_sample, bits),
        reference=partial(lookup_reference, bits),
        variants=[{"ndim": 2}],
        invalid=BAD_INDICES,
    )


OPERATORS = [
    *map(rowwise_bag, NAMES),
    *(record(bits) for record in (packed_bag, lookup, unpack_record) for bits in (8, 4)),
    replace(
        unpack_record(8),
        name=f"{UNPACK}.outliving",
        prepare="",
        siblings=(),
        call=f"{call_of(UNPACK, call_of(PREPACK, 'table'))}.dequantize()",
        without=(*MOST_SETTINGS, *UNUSUAL_LAYOUTS),
    ),
]
