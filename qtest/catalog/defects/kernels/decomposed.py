"""Known defects of the `quantized_decomposed` operators."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import torch

from qtest.defects import ENGINES, Accepts, Raises, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds
from qtest.operators import Case, Close, Tensor

DECOMPOSED = "torch.ao.quantization.fx._decomposed"


def _operators() -> Any:
    import_module(DECOMPOSED)
    return torch.ops.quantized_decomposed


def _rounded_before_subtracting(expected: Close, case: Case) -> Close:
    """Integers beyond the largest float16 become infinite, and then any result is possible."""
    magnitude = np.abs(case["x"].real) + np.abs(case["zero_point"].real)
    if expected.dtype == "float16" and magnitude.max(initial=0) > 65504:
        return replace(expected, error=np.inf)
    return replace(expected, error=expected.error + magnitude * case["scale"].real * 2.0**-7)


@defect(
    op="quantized_decomposed::dequantize_per_tensor",
    backends=ENGINES,
    condition="The integers have 16 bits or more, and out_dtype is float16 or bfloat16.",
    symptom=Wrong(amend=_rounded_before_subtracting),
    needs=DECOMPOSED,
    workaround="Dequantize to float32 and convert the result.",
    control_is_workaround=True,
    operators=("quantized_decomposed::dequantize_per_tensor*",),
    when=lambda case: "8" not in case["x"].dtype and "16" in case["out_dtype"].text,
)
def decomposed_dequantize_to_half(trigger: bool) -> None:
    """dequantize_per_tensor rounds the integers to the output's dtype before it subtracts the zero point."""
    x, out_dtype = torch.tensor([20_001], dtype=torch.int16), torch.float16 if trigger else torch.float32
    assert_holds(
        _operators().dequantize_per_tensor(x, 1.0, 20_000, 0, 32_767, x.dtype, out_dtype=out_dtype), [1]
    )


@defect(
    op="quantized_decomposed::dequantize_per_channel, per_token and per_channel_group",
    backends=ENGINES,
    condition="The dtype is uint16, which the matching quantize operators produce.",
    symptom=Raises("Promotion for uint16|not implemented for 'UInt16'"),
    needs=DECOMPOSED,
    workaround="Convert the integers to int32 first.",
    control_is_workaround=True,
    operators=("quantized_decomposed::dequantize_per_channel*", "quantized_decomposed::dequantize_per_token"),
    when=lambda case: case["x"].dtype == "uint16",
)
def decomposed_dequantize_uint16(trigger: bool) -> None:
    """The per-channel dequantize operators cannot subtract a zero point from uint16."""
    x = torch.tensor([3], dtype=torch.uint16 if trigger else torch.int32)
    assert_holds(
        _operators().dequantize_per_channel(x, torch.ones(1), torch.tensor([1]), 0, 0, 9, x.dtype), [2]
    )


@defect(
    op="quantized_decomposed::quantize_per_channel_group",
    backends=ENGINES,
    condition="quant_min or quant_max is beyond the dtype's range.",
    symptom=Accepts(),
    needs=DECOMPOSED,
    operators=("quantized_decomposed::quantize_per_channel_group",),
    when=lambda case: case.invalid == "bounds beyond the dtype",
)
def decomposed_group_bounds_unchecked(trigger: bool) -> None:
    """quantize_per_channel_group takes bounds that its siblings refuse, and then wraps around."""
    x, one = torch.ones(1, 2), torch.ones(1, 1)
    with must_refuse(trigger):
        _operators().quantize_per_channel_group(x, one, one, 0, 300 if trigger else 127, torch.int8, 2)


@defect(
    op="quantized_decomposed::choose_qparams_symmetric",
    backends=ENGINES,
    condition="The dtype is uint8, and the bounds are not 0 and 255.",
    symptom=Wrong(amend=lambda expected, case: [expected[0], Tensor(np.array([128]), "int64")]),
    needs=DECOMPOSED,
    operators=("quantized_decomposed::choose_qparams_symmetric.tensor",),
    when=lambda case: case["quant_min"] == 0 and case["quant_max"] != 255,
)
def decomposed_symmetric_zero_point(trigger: bool) -> None:
    """The symmetric zero point ignores the bounds, and may lie outside them."""
    quant_max = 63 if trigger else 255
    _, zero_point = _operators().choose_qparams_symmetric.tensor(
        torch.ones(1), 0, quant_max, 1e-7, torch.uint8
    )
    assert_holds(zero_point, [(quant_max + 1) // 2])
