"""Known defects of the aten products beneath torchao. They are torch's own."""

from dataclasses import replace
from typing import Any

import torch

from qtest.defects import Crashes, Wrong, defect
from qtest.defects.tensors import assert_holds
from qtest.operators.layouts import is_scattered, read_as_dense

_DYNAMIC = "aten::_dyn_quant_matmul_4bit"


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
    symptom=(
        Crashes("SIGSEGV"),
        Wrong(unpredictable="It reads past the end of each row, and of the tensor."),
    ),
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
    op=_DYNAMIC,
    condition="The input has three dimensions.",
    symptom=Wrong(as_if=_first_rows),
    workaround="Flatten the input to two dimensions.",
    control_is_workaround=True,
    operators=(_DYNAMIC,),
    when=lambda case: case["x"].ndim == 3,
)
def dynamic_4bit_drops_rows(trigger: bool) -> None:
    """_dyn_quant_matmul_4bit takes a batch of matrices, and returns one row for each."""
    x = torch.ones(2, 3, 2)
    assert_holds(_sums_in_4_bits(x if trigger else x.flatten(0, 1)), [2] * 6)
