"""Known defects of quantizing and dequantizing."""

import torch

from qtest.catalog.defects.kernels.models import overflows, wrapping_on_one_side
from qtest.defects import ENGINES, Accepts, Crashes, Raises, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds
from qtest.operators import Case


def _is_fractional_qint32(case: Case) -> bool:
    return case.setting.dtype == "qint32" and bool(case.options.get("fractional"))


def _fractional(dtype: torch.dtype = torch.quint8) -> torch.Tensor:
    """Ones, quantized per channel with zero points that are floats."""
    return torch.quantize_per_channel(torch.ones(2, 2), torch.ones(2), torch.zeros(2), 0, dtype)


@defect(
    op="aten::quantize_per_tensor",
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
    ),
    when=lambda case: (
        (overflows(case) or case.options.get("extremes")) and not case.options.get("channel_axis")
    ),
)
def quantize_infinity_wraps(trigger: bool) -> None:
    """quantize_per_tensor turns a huge value into the opposite end of the range."""
    x = torch.full((256,), torch.inf)
    assert_holds(torch.quantize_per_tensor(x, 1.0, 128 if trigger else 127, torch.quint8), [255] * 256)


@defect(
    op="aten::quantize_per_channel",
    backends=ENGINES,
    condition="The dtype is qint32, and the zero points are floats.",
    symptom=Crashes("SIGILL|SIGFPE"),
    workaround="Use integer zero points.",
    fixed_in="2.14",
    operators=("aten::quantize_per_channel",),
    when=_is_fractional_qint32,
)
def qint32_float_zero_points(trigger: bool) -> None:
    """Quantizing divides by the number of 32-bit elements in a byte."""
    assert_holds(_fractional(torch.qint32 if trigger else torch.qint8), [1] * 4)


@defect(
    op="aten::dequantize",
    backends=ENGINES,
    condition="The dtype is qint32, and the zero points are floats.",
    symptom=Crashes("SIGILL|SIGFPE"),
    workaround="Use integer zero points.",
    operators=("aten::dequantize.self",),
    when=_is_fractional_qint32,
)
def dequantize_qint32_float_zero_points(trigger: bool) -> None:
    """Dequantizing divides by the number of 32-bit elements in a byte."""
    integers = torch.ones(2, dtype=torch.int32 if trigger else torch.int8)
    x = torch._make_per_channel_quantized_tensor(integers, torch.ones(2), torch.zeros(2), 0)
    assert_holds(x.dequantize(), [1, 1])


@defect(
    op="aten::clone, contiguous and slicing",
    backends=ENGINES,
    condition="The tensor is quantized per channel with float zero points, as an embedding's weight is.",
    symptom=Raises("clone for quantized Tensor only works for|Setting strides is possible only"),
    workaround="Dequantize it first.",
    operators=("aten::dequantize.self",),
    when=lambda case: case.options.get("fractional") and case["x"].layout != "contiguous",
)
def float_zero_points_clone(trigger: bool) -> None:
    """A tensor with float zero points cannot be cloned or sliced."""
    assert_holds((_fractional() if trigger else _fractional().dequantize()).clone(), [1] * 4)


@defect(
    op="aten::quantize_per_tensor under torch.compile",
    backends=("x86",),
    condition="The input is not contiguous.",
    symptom=(Wrong("expected size"), Raises("^AssertionError: expected size")),
    workaround="Call `.contiguous()` on the input.",
    report="https://github.com/pytorch/pytorch/issues/198307",
    operators=("aten::quantize_per_tensor.compiled",),
    when=lambda case: case["x"].layout in ("transposed", "strided", "channels_last"),
)
def compile_quantize_strides(trigger: bool) -> None:
    """torch.compile mispredicts the strides of a quantized result."""
    x = torch.ones(2, 3).t() if trigger else torch.ones(3, 2)
    compiled = torch.compile(lambda values: torch.quantize_per_tensor(values, 1.0, 0, torch.quint8))
    assert_holds(compiled(x), [1] * 6)


@defect(
    op="aten::slice",
    backends=ENGINES,
    condition="The dtype is quint4x2 or quint2x4, and the slice does not start at the first element.",
    symptom=Wrong("off by"),
    workaround="Slice before quantizing, or after dequantizing.",
    operators=("sub_byte.slice",),
    when=lambda case: case["x"].shape[0] > 1,
)
def quint4x2_slice(trigger: bool) -> None:
    """Slicing a sub-byte tensor counts its offset in bytes instead of elements."""
    x = torch.quantize_per_tensor(torch.arange(8.0), 1.0, 0, torch.quint4x2 if trigger else torch.quint8)
    assert_holds(x[2:4].dequantize(), [2, 3])


@defect(
    op="aten::int_repr, clone, contiguous and copy_",
    backends=ENGINES,
    condition="The dtype is quint4x2 or quint2x4, and the tensor is channels-last.",
    symptom=Raises('"copy_kernel" not implemented|required rank 4 tensor'),
    workaround="Quantize a contiguous tensor.",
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
    symptom=Wrong("int_repr"),
    workaround="Clamp the input first.",
    operators=("aten::quantize_per_channel",),
    when=lambda case: case.options.get("fractional") and overflows(case),
)
def float_zero_points_overflow(trigger: bool) -> None:
    """Quantizing with float zero points wraps around where it should saturate."""
    x = torch.tensor([3e9 if trigger else 1e9])
    assert_holds(torch.quantize_per_channel(x, torch.ones(1), torch.zeros(1), 0, torch.quint8), [255])
