"""Known defects of quantizing and dequantizing."""

from typing import Any

import numpy as np
import torch

from qtest.catalog.defects.kernels.predictions import (
    beyond_32_bits,
    overflows,
    wrapping_on_one_side,
)
from qtest.catalog.operators.builders.common import dtype_name, float32_error
from qtest.catalog.operators.sub_byte import BITS, codes_and_values
from qtest.defects import ENGINES, Accepts, Crashes, Raises, Severity, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds
from qtest.operators import Case, Close


def _is_fractional_qint32(case: Case) -> bool:
    return case.setting.dtype == "qint32" and bool(case.options.get("fractional"))


@defect(
    op="aten::quantize_per_tensor, quantized::matmul",
    backends=ENGINES,
    condition=(
        "A value is infinite, or more than 2**31 steps from zero: upwards with a zero point of 128 or more, "
        "or downwards with a negative one."
    ),
    symptom=Wrong(amend=wrapping_on_one_side),
    workaround="Clamp the input first.",
    since="2.14",
    operators=(
        "aten::quantize_per_tensor",
        "aten::quantize_per_tensor.tensor*",
        "requantize",
        "Tensor.copy_",
        "quantized::matmul",
    ),
    when=lambda case: (
        (overflows(case) or case.options.get("extremes")) and not case.options.get("channel_axis")
    ),
)
def quantize_infinity_wraps(trigger: bool, workaround: bool = False) -> None:
    """quantize_per_tensor turns a huge value into the opposite end of the range, at the end of matmul too."""
    x = torch.full((256,), torch.inf)
    given = x.clamp(-1e6, 1e6) if workaround else x
    assert_holds(torch.quantize_per_tensor(given, 1.0, 128 if trigger else 127, torch.quint8), [255] * 256)


@defect(
    op="aten::quantize_per_channel",
    backends=ENGINES,
    condition="The dtype is qint32, and the zero points are floats.",
    symptom=Crashes("SIGILL|SIGFPE|SIGTRAP"),
    workaround="Use integer zero points.",
    fixed_in="2.14",
    operators=("aten::quantize_per_channel",),
    when=_is_fractional_qint32,
)
def qint32_float_zero_points(trigger: bool, workaround: bool = False) -> None:
    """Quantizing divides by the number of 32-bit elements in a byte."""
    zero_points = torch.zeros(2, dtype=torch.int64 if workaround else torch.float32)
    dtype = torch.qint32 if trigger else torch.qint8
    assert_holds(torch.quantize_per_channel(torch.ones(2, 2), torch.ones(2), zero_points, 0, dtype), [1] * 4)


@defect(
    op="aten::dequantize",
    backends=ENGINES,
    condition="The dtype is qint32, and the zero points are floats.",
    symptom=Crashes("SIGILL|SIGFPE|SIGTRAP"),
    workaround="Use integer zero points.",
    operators=("aten::dequantize.self",),
    when=_is_fractional_qint32,
)
def dequantize_qint32_float_zero_points(trigger: bool, workaround: bool = False) -> None:
    """Dequantizing divides by the number of 32-bit elements in a byte."""
    integers = torch.ones(2, dtype=torch.int32 if trigger else torch.int8)
    zero_points = torch.zeros(2, dtype=torch.int64 if workaround else torch.float32)
    x = torch._make_per_channel_quantized_tensor(integers, torch.ones(2), zero_points, 0)
    assert_holds(x.dequantize(), [1, 1])


@defect(
    op="aten::clone, contiguous and slicing",
    backends=ENGINES,
    condition="The tensor is quantized per channel with float zero points, as an embedding's weight is.",
    symptom=Raises("clone for quantized Tensor only works for|Setting strides is possible only"),
    severity=Severity.LIMIT,
    workaround="Dequantize it first.",
    control_is_workaround=True,
    operators=("aten::dequantize.self",),
    when=lambda case: case.options.get("fractional") and case["x"].layout != "contiguous",
)
def float_zero_points_clone(trigger: bool) -> None:
    """A tensor with float zero points cannot be cloned or sliced."""
    x = torch.quantize_per_channel(torch.ones(2, 2), torch.ones(2), torch.zeros(2), 0, torch.quint8)
    assert_holds((x if trigger else x.dequantize()).clone(), [1] * 4)


@defect(
    op="aten::quantize_per_tensor under torch.compile",
    backends=("x86",),
    condition="The input is not contiguous.",
    symptom=Raises("^AssertionError: expected size"),
    slow=True,
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    report="https://github.com/pytorch/pytorch/issues/198307",
    operators=("aten::quantize_per_tensor.compiled",),
    when=lambda case: case["x"].layout in ("transposed", "strided", "channels_last"),
)
def compile_quantize_strides(trigger: bool) -> None:
    """torch.compile mispredicts the strides of a quantized result."""
    x = torch.ones(2, 3).t() if trigger else torch.ones(3, 2)
    compiled = torch.compile(lambda values: torch.quantize_per_tensor(values, 1.0, 0, torch.quint8))
    assert_holds(compiled(x), [1] * 6)


def _offset_counted_in_bytes(**given: Any) -> Close:
    """The elements beyond the tensor's end are arbitrary."""
    values = codes_and_values(**given)[1]
    start = values[0].size * 8 // BITS[dtype_name(given["dtype"])]
    places = start + np.arange(values[1:].size).reshape(values[1:].shape)
    seen = values.ravel().take(places, mode="clip")
    return Close(seen, np.where(places < values.size, float32_error(seen), np.inf))


@defect(
    op="aten::slice",
    backends=ENGINES,
    condition="The dtype is quint4x2 or quint2x4, and the slice does not start at the first element.",
    symptom=Wrong(like=_offset_counted_in_bytes),
    workaround="Slice after dequantizing.",
    operators=("sub_byte.slice",),
    when=lambda case: case["x"].shape[0] > 1,
)
def quint4x2_slice(trigger: bool, workaround: bool = False) -> None:
    """Slicing a sub-byte tensor counts its offset in bytes instead of elements."""
    x = torch.quantize_per_tensor(torch.arange(8.0), 1.0, 0, torch.quint4x2 if trigger else torch.quint8)
    assert_holds(x.dequantize()[2:4] if workaround else x[2:4].dequantize(), [2, 3])


@defect(
    op="aten::int_repr, clone, contiguous and copy_",
    backends=ENGINES,
    condition="The dtype is quint4x2 or quint2x4, and the tensor is channels-last.",
    symptom=Raises('"copy_kernel" not implemented|required rank 4 tensor'),
    workaround="Quantize a contiguous tensor.",
    control_is_workaround=True,
    operators=("sub_byte.*",),
    when=lambda case: case["x"].layout == "channels_last",
)
def sub_byte_channels_last(trigger: bool) -> None:
    """A channels-last sub-byte tensor can be made, but not read back."""
    x = torch.ones(1, 2, 2, 1).contiguous(
        memory_format=torch.channels_last if trigger else torch.contiguous_format
    )
    assert_holds(torch.quantize_per_tensor(x, 1.0, 0, torch.quint4x2).int_repr(), [0x11] * 2)


@defect(
    op="aten::quantize_per_tensor",
    backends=ENGINES,
    condition="The zero point fits a byte, but not the 4 or 2 bits of the dtype.",
    symptom=Accepts(),
    operators=("sub_byte.*",),
    when=lambda case: case.invalid == "zero point too high",
)
def sub_byte_zero_point_unchecked(trigger: bool) -> None:
    """A sub-byte tensor takes a zero point that it cannot hold."""
    with must_refuse(trigger):
        torch.quantize_per_tensor(torch.ones(2), 1.0, 16 if trigger else 15, torch.quint4x2)


@defect(
    op="aten::quantize_per_channel",
    backends=ENGINES,
    condition="The zero points are floats, and a value is more than 2**31 steps from zero.",
    symptom=Wrong(amend=beyond_32_bits),
    workaround="Clamp the input first.",
    control_is_workaround=True,
    operators=("aten::quantize_per_channel",),
    when=lambda case: case.options.get("fractional") and overflows(case),
)
def float_zero_points_overflow(trigger: bool) -> None:
    """Quantizing with float zero points wraps around where it should saturate."""
    x = torch.tensor([3e9 if trigger else 1e9])
    assert_holds(torch.quantize_per_channel(x, torch.ones(1), torch.zeros(1), 0, torch.quint8), [255])
