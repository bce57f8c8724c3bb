"""Known defects of the embedding kernels."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qtest.catalog.defects.kernels.predictions import (
    as_dense,
    is_strided,
    unchecked_where,
)
from qtest.catalog.operators.builders.common import float32_error
from qtest.defects import ENGINES, X86, Accepts, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds, quantized
from qtest.operators import Case, Close, Depending
from qtest.operators.layouts import read_as_dense

BAGS = (
    "quantized::embedding_bag_*_rowwise_offsets",
    "quantized::embedding_bag_byte",
    "quantized::embedding_bag_4bit",
)


def _bags(offsets: list[int], **options: Any) -> Any:
    """Bags of the rows [1] and [3], in that order."""
    table = quantized.embedding_bag_byte_prepack(torch.tensor([[1.0], [3.0]]))
    return quantized.embedding_bag_byte_rowwise_offsets(
        table, torch.tensor([0, 1]), torch.tensor(offsets), **options
    )


@defect(
    op="quantized::embedding_bag_byte, 4bit and 2bit",
    backends=ENGINES,
    condition="The mode is mean, which is nn.EmbeddingBag's default, or max.",
    symptom=Wrong(as_if=lambda case: {"mode": 0}),
    workaround="For the mean, pass the reciprocal of each bag's length as per_sample_weights.",
    control_is_workaround=True,
    operators=(*BAGS, "*.EmbeddingBag"),
    when=lambda case: case["mode"] != 0,
)
def embedding_bag_ignores_mode(trigger: bool) -> None:
    """Embedding bags are always summed."""
    options = {"mode": 1} if trigger else {"per_sample_weights": torch.full((2,), 0.5)}
    assert_holds(_bags([0], **options), [2])


@defect(
    op="quantized::embedding_bag_byte, 4bit and 2bit",
    backends=ENGINES,
    condition="per_sample_weights or compressed_indices_mapping is not contiguous.",
    symptom=Wrong(as_if=lambda case: as_dense(case, "weights", "mapping")),
    workaround="Call `.contiguous()` on them.",
    control_is_workaround=True,
    operators=BAGS,
    when=lambda case: is_strided(case, "weights", "mapping"),
)
def embedding_bag_strided_weights(trigger: bool) -> None:
    """Embedding bags ignore the strides of their optional tensors."""
    weights = torch.tensor([1.0, 9.0, 2.0])[::2]
    assert_holds(_bags([0], per_sample_weights=weights if trigger else weights.contiguous()), [7])


@defect(
    op="quantized::embedding_bag_byte, 4bit and 2bit",
    backends=ENGINES,
    condition="There are fewer per_sample_weights than indices, or the offsets decrease.",
    symptom=Accepts(),
    operators=BAGS,
    when=lambda case: case.invalid in ("too few weights", "decreasing offsets"),
)
def embedding_bag_unchecked_lengths(trigger: bool) -> None:
    """Embedding bags read beyond their weights instead of refusing them."""
    with must_refuse(trigger):
        _bags([0], per_sample_weights=torch.ones(1 if trigger else 2))


def _within_float32(expected: Close, case: Case) -> Close:
    """Codes that are read as a scale can give a product that overflows."""
    overflowing = ~(np.asarray(expected.error) < float32_error(np.finfo(np.float32).max, 2))
    return replace(expected, error=np.where(overflowing, np.inf, expected.error))


@defect(
    op="quantized::embedding_bag_byte_unpack, 4bit_unpack and 2bit_unpack",
    backends=ENGINES,
    condition="The packed table is not contiguous.",
    symptom=Wrong(as_if=lambda case: as_dense(case, "table"), amend=_within_float32),
    workaround="Call `.contiguous()` on it.",
    control_is_workaround=True,
    operators=("quantized::embedding_bag_*_unpack",),
    when=lambda case: is_strided(case, "table"),
)
def embedding_unpack_strided(trigger: bool) -> None:
    """Unpacking ignores the strides of the table."""
    rows = quantized.embedding_bag_byte_prepack(torch.tensor([[1.0], [2.0], [3.0]]))[::2]
    assert_holds(quantized.embedding_bag_byte_unpack(rows if trigger else rows.contiguous()), [1, 3])


def _arbitrary_outside_range(expected: Depending, case: Case) -> Depending:
    rows, (low, high) = case["table"].real, case["ranges"].real.T[..., None]

    def expect(got: Any) -> list[Any]:
        codes, *qparams = expected.expect(got)
        return [unchecked_where((rows < low) | (rows > high), codes), *qparams]

    return Depending(expect)


@defect(
    op="quantized::embedding_bag_byte_prepack_with_rowwise_min_max",
    backends=ENGINES,
    condition="A value lies outside the range given for its row.",
    symptom=Wrong(amend=_arbitrary_outside_range),
    cpu=X86,
    workaround="Clamp the rows first.",
    control_is_workaround=True,
    operators=("quantized::embedding_bag_byte_prepack_with_rowwise_min_max",),
    when=lambda case: case.options.get("margin", 0) < 0,
)
def embedding_prepack_wraps(trigger: bool) -> None:
    """Packing with given ranges wraps around where the 4-bit and 2-bit kernels saturate."""
    row, bounds = torch.tensor([[0.0, 300.0 if trigger else 255.0]]), torch.tensor([[0.0, 255.0]])
    assert_holds(quantized.embedding_bag_byte_prepack_with_rowwise_min_max(row, bounds)[:, :2], [0, 255])


@defect(
    op="quantized::embedding_bag_unpack",
    backends=ENGINES,
    condition="The unpacked weight, as in a state dict, outlives the packed one.",
    symptom=Wrong("off by", unpredictable="The scales and zero points are freed memory."),
    workaround="Keep the module alive for as long as its state dict.",
    control_is_workaround=True,
    operators=("quantized::embedding_bag_unpack.outliving",),
    when=lambda case: True,
    corrupts=True,
)
def embedding_unpack_dangling_qparams(trigger: bool) -> None:
    """An unpacked embedding's scales and zero points lie in memory that the packed weight frees."""
    weight = torch.quantize_per_channel(torch.ones(8, 2), torch.ones(8), torch.zeros(8), 0, torch.quint8)
    packed = quantized.embedding_bag_prepack(weight)
    unpacked = quantized.embedding_bag_unpack(packed)
    if trigger:
        del packed
    assert_holds(unpacked.q_per_channel_scales(), [1] * 8)


@defect(
    op="aten::choose_qparams_optimized",
    backends=ENGINES,
    condition="The input is not contiguous.",
    symptom=Wrong(as_if=lambda case: {"spanned": read_as_dense(case["row"])}),
    workaround="Call `.contiguous()` on it.",
    control_is_workaround=True,
    operators=("aten::choose_qparams_optimized",),
    when=lambda case: is_strided(case, "row"),
)
def range_search_strided(trigger: bool) -> None:
    """The search for a row's best range starts from the range of the wrong memory."""
    row = torch.tensor([0.0, 9.0, 3.0])[::2]
    assert_holds(torch.choose_qparams_optimized(row if trigger else row.contiguous(), 2, 10, 0.0, 2)[0], [3])
