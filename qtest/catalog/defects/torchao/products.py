"""Known defects of the aten products beneath torchao. They are torch's own."""

import math
from dataclasses import replace
from typing import Any

import torch

from qtest.catalog.defects.kernels.predictions import as_dense, is_strided
from qtest.defects import ARM, Crashes, Wrong, defect
from qtest.defects.tensors import assert_holds
from qtest.operators.layouts import is_scattered, read_as_dense

_DYNAMIC = "aten::_dyn_quant_matmul_4bit"
_READS_PAST_ROWS = (
    Crashes("SIGSEGV"),
    Wrong(unpredictable="It reads past the end of each row, and of the tensor."),
)


def _sums_in_4_bits(x: torch.Tensor) -> torch.Tensor:
    """The product with one output whose two weights are 1."""
    packed = torch._dyn_quant_pack_4bit_weight(torch.tensor([[0x99]]).byte(), torch.ones(1, 1), None, 2, 2, 1)
    return torch._dyn_quant_matmul_4bit(x, packed, 2, 2, 1).round()


def _first_rows(case: Any) -> dict[str, Any]:
    x = read_as_dense(case["x"])
    return {"x": replace(x, values=x.values.reshape(-1, x.shape[-1])[: x.shape[0]])}


@defect(
    op="aten::_weight_int8pack_mm",
    condition="The input is bfloat16, and its width is no multiple of 8 (of 16 with AVX-512).",
    cpu="x86 with AVX2 or AVX-512.",
    symptom=_READS_PAST_ROWS,
    workaround="Pad the width to a multiple of 16.",
    control_is_workaround=True,
    operators=("aten::_weight_int8pack_mm",),
    when=lambda case: case["x"].dtype == "bfloat16" and case["x"].shape[-1] % 16,
)
def int8pack_mm_bfloat16_tail(trigger: bool) -> None:
    """_weight_int8pack_mm crashes or sums too much on a bfloat16 row that ends inside a vector."""
    width = 20 if trigger else 32
    x, weight = torch.ones(3, width, dtype=torch.bfloat16), torch.ones(5, width, dtype=torch.int8)
    assert_holds(torch._weight_int8pack_mm(x, weight, torch.ones(5, dtype=x.dtype)), [width] * 15)


@defect(
    op="aten::_weight_int8pack_mm",
    condition="The input's width is no multiple of 8, in any dtype.",
    cpu=ARM,
    symptom=_READS_PAST_ROWS,
    workaround="Pad the width to a multiple of 8.",
    control_is_workaround=True,
    operators=("aten::_weight_int8pack_mm",),
    when=lambda case: case["x"].shape[-1] % 8,
)
def arm_int8pack_mm_tail(trigger: bool) -> None:
    """_weight_int8pack_mm sums too much on a row that ends inside a vector."""
    width = 20 if trigger else 24
    x, weight = torch.ones(3, width), torch.ones(5, width, dtype=torch.int8)
    assert_holds(torch._weight_int8pack_mm(x, weight, torch.ones(5)), [width] * 15)


def _has_rows_closer_than_their_length(case: Any) -> bool:
    if case.invalid:
        return False
    if "a" in case.arguments:
        return any(
            each.layout == "expanded" or (each.layout == "transposed" and len(each.values) == 1)
            for each in (case["a"], case["b"])
        )
    if "gradient" in case.arguments:  # Its three products transpose each of the sizes.
        return 1 in (*case["weight"].shape, math.prod(case["x"].shape[:-1]))
    return bool(case["weight"].shape[1] == 1)


@defect(
    op="aten::_int_mm",
    condition="An operand is expanded, or is one row made by transposing a column. torchao's int8 layers "
    "meet that with one input feature, and in training with a batch of one row.",
    cpu="With AVX-512 VNNI.",
    symptom=Wrong("off by", unpredictable="oneDNN refuses the strides, and the result is uninitialized."),
    workaround="Pass `x.clone(memory_format=torch.contiguous_format)`.",
    control_is_workaround=True,
    operators=("aten::_int_mm", "Int8*ActivationInt8WeightConfig.*", "Int8MixedPrecisionTrainingConfig.*"),
    when=_has_rows_closer_than_their_length,
)
def int_mm_leaves_result_unwritten(trigger: bool) -> None:
    """_int_mm returns garbage if the rows of an operand lie closer together than their length."""
    row = torch.tensor([[3], [5], [7]], dtype=torch.int8).T
    given = row if trigger else row.clone(memory_format=torch.contiguous_format)
    assert_holds(torch._int_mm(torch.tensor([[1], [11]], dtype=torch.int8), given), [3, 5, 7, 33, 55, 77])


@defect(
    op="aten::_weight_int8pack_mm, aten::_weight_int4pack_mm_for_cpu",
    condition="The scales are not contiguous.",
    symptom=Wrong(
        as_if=lambda case: {name: read_as_dense(case[name]) for name in case.arguments if "scales" in name}
    ),
    workaround="Call `.contiguous()` on the scales.",
    control_is_workaround=True,
    operators=("aten::_weight_int?pack_mm*",),
    when=lambda case: is_scattered(case.get("scales") or case["scales_and_offsets"]),
)
def packed_mm_ignores_scale_strides(trigger: bool) -> None:
    """The products with packed weights read their scales as if those were contiguous."""
    scales = torch.tensor([1.0, 100, 2, 100])[::2]
    x, weight = torch.ones(1, 16), torch.ones(2, 16, dtype=torch.int8)
    assert_holds(torch._weight_int8pack_mm(x, weight, scales if trigger else scales.contiguous()), [16, 32])


@defect(
    op=_DYNAMIC,
    condition="The input is not contiguous.",
    symptom=Wrong(as_if=lambda case: {"x": read_as_dense(case["x"])}),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=(_DYNAMIC,),
    when=lambda case: is_scattered(case["x"]),
)
def dynamic_4bit_ignores_strides(trigger: bool) -> None:
    """_dyn_quant_matmul_4bit reads its input as if that were contiguous."""
    x = torch.tensor([[1.0, 2], [10, 20]]).T
    assert_holds(_sums_in_4_bits(x if trigger else x.contiguous()), [11, 22])


@defect(
    op="aten::_dyn_quant_pack_4bit_weight",
    condition="The scales or the bias are not contiguous.",
    cpu=ARM,
    symptom=Wrong(as_if=lambda case: as_dense(case, "scales", "bias")),
    workaround="Call `.contiguous()` on them.",
    control_is_workaround=True,
    operators=(_DYNAMIC,),
    when=lambda case: is_strided(case, "scales", "bias"),
)
def arm_4bit_packing_ignores_strides(trigger: bool) -> None:
    """_dyn_quant_pack_4bit_weight reads its scales and bias as if those were contiguous."""
    weight, scales = torch.full((2, 1), 0x99).byte(), torch.tensor([[1.0, 100], [2, 100]])[:, :1]
    packed = torch._dyn_quant_pack_4bit_weight(
        weight, scales if trigger else scales.contiguous(), None, 2, 2, 2
    )
    assert_holds(torch._dyn_quant_matmul_4bit(torch.ones(1, 2), packed, 2, 2, 2).round(), [2, 4])


@defect(
    op=_DYNAMIC,
    condition="The input has three dimensions. If its matrices are empty, the kernel crashes.",
    symptom=(Wrong(as_if=_first_rows), Crashes("SIGSEGV")),
    workaround="Flatten the input to two dimensions.",
    control_is_workaround=True,
    operators=(_DYNAMIC,),
    when=lambda case: case["x"].ndim == 3,
)
def dynamic_4bit_drops_rows(trigger: bool) -> None:
    """_dyn_quant_matmul_4bit takes a batch of matrices, and returns one row for each."""
    x = torch.ones(2, 3, 2)
    assert_holds(_sums_in_4_bits(x if trigger else x.flatten(0, 1)), [2] * 6)
