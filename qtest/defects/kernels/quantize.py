"""Known defects of quantizing, dequantizing and fake quantization."""

from dataclasses import replace

import numpy as np
import torch

from qtest.defects import ENGINES, Accepts, Crashes, Raises, Wrong, defect, must_refuse
from qtest.defects.kernels.models import is_strided, overflows
from qtest.defects.tensors import assert_holds
from qtest.operators import Anything, Case, Tensor

LEARNABLE = ("aten::_fake_quantize_learnable_*",)


def _fractional(dtype: torch.dtype = torch.quint8) -> torch.Tensor:
    """Ones, quantized per channel with zero points that are floats."""
    return torch.quantize_per_channel(torch.ones(2, 2), torch.ones(2), torch.zeros(2), 0, dtype)


@defect(
    op="aten::quantize_per_channel, aten::dequantize",
    backends=ENGINES,
    condition="The dtype is qint32, and the zero points are floats.",
    symptom=Crashes("SIGILL|SIGFPE"),
    workaround="Use integer zero points.",
    operators=("aten::quantize_per_channel", "aten::dequantize.self"),
    when=lambda case: case.setting.dtype == "qint32" and case.options.get("fractional"),
)
def qint32_float_zero_points(trigger: bool) -> None:
    """Per-channel quantization divides by the number of 32-bit elements in a byte."""
    assert_holds(_fractional(torch.qint32 if trigger else torch.qint8), [1] * 4)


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
    condition="The dtype is quint4x2 or quint2x4, and the tensor must be copied, as a channels-last one must.",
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


def _huge_as_lowest(case: Case) -> dict[str, Tensor]:
    x = case["x"]
    return {"x": replace(x, values=np.where(x.real > 1e30, -np.inf, x.values))}


@defect(
    op="aten::fake_quantize_per_channel_affine",
    backends=ENGINES,
    condition="A value is more than 2**63 steps above zero, or infinite.",
    symptom=Wrong(as_if=_huge_as_lowest),
    workaround="Clamp the input first.",
    operators=("aten::fake_quantize_per_channel_affine*",),
    when=lambda case: (case["x"].real > 1e30).any(),
)
def fake_quantize_per_channel_infinity(trigger: bool) -> None:
    """Per-channel fake quantization turns a huge value into the lowest one."""
    x, zero_point = torch.tensor([torch.inf if trigger else 1e9]), torch.zeros(1, dtype=torch.int32)
    assert_holds(torch.fake_quantize_per_channel_affine(x, torch.ones(1), zero_point, 0, 0, 7), [7])


def _learned_gradients(x: list[float], zero_point: float) -> tuple[torch.Tensor, ...]:
    """By the input, the scale and the zero point, for a scale of 1 and integers from -8 to 7."""
    leaves = [torch.tensor(values, requires_grad=True) for values in (x, [1.0], [zero_point])]
    output = torch._fake_quantize_learnable_per_tensor_affine(leaves[0], leaves[1], leaves[2], -8, 7)
    return torch.autograd.grad(output.sum(), leaves)


ONLY_GRADIENTS = Wrong(amend=lambda expected, case: [expected[0], *[Anything()] * 3])


@defect(
    op="aten::_fake_quantize_learnable_per_tensor_affine",
    backends=ENGINES,
    condition="The zero point is negative.",
    symptom=ONLY_GRADIENTS,
    workaround="Use an unsigned range, or a zero point of 0.",
    operators=("aten::_fake_quantize_learnable_per_tensor_affine",),
    when=lambda case: case["zero_point"].values.item() < -0.5,
)
def learnable_negative_zero_point(trigger: bool) -> None:
    """The backward pass takes the zero point for one higher than the forward pass did."""
    zero_point = -2.0 if trigger else 2.0
    assert_holds(_learned_gradients([-9 - zero_point, 7 - zero_point], zero_point)[0], [0, 1])


@defect(
    op="aten::_fake_quantize_learnable_per_tensor_affine and per_channel_affine",
    backends=ENGINES,
    condition="A value lies exactly between two steps, and the zero point is odd.",
    symptom=ONLY_GRADIENTS,
    operators=LEARNABLE,
    when=lambda case: case.setting.qparams == "ties",
)
def learnable_tie_gradient(trigger: bool) -> None:
    """The backward pass rounds a tie the other way than the forward pass did."""
    assert_holds(_learned_gradients([0.5], 1.0 if trigger else 2.0)[1], [-0.5])


@defect(
    op="aten::_fake_quantize_learnable_per_tensor_affine and per_channel_affine",
    backends=ENGINES,
    condition="The input is empty.",
    symptom=Wrong(amend=lambda expected, case: [*expected[:2], case["scale"], case["zero_point"]]),
    workaround="Skip the training step for an empty batch.",
    operators=LEARNABLE,
    when=lambda case: not case["x"].values.size,
)
def learnable_empty_gradient(trigger: bool) -> None:
    """The gradients of the scale and the zero point are their own values instead of zeros."""
    assert_holds(_learned_gradients([] if trigger else [0.0], 2.0)[2], [0])


@defect(
    op="aten::_fake_quantize_learnable_per_channel_affine",
    backends=ENGINES,
    condition="The input has one dimension, as a bias has.",
    symptom=Raises("returned an invalid gradient at index 1"),
    workaround="Add a dimension of size 1.",
    operators=("aten::_fake_quantize_learnable_per_channel_affine",),
    when=lambda case: case["x"].ndim == 1,
)
def learnable_per_channel_vector(trigger: bool) -> None:
    """The backward pass sums the gradients of all channels into one."""
    x, scale = torch.zeros((2,) if trigger else (2, 1)), torch.ones(2, requires_grad=True)
    output = torch._fake_quantize_learnable_per_channel_affine(x, scale, torch.zeros(2), 0, 0, 7)
    assert_holds(torch.autograd.grad(output.sum(), scale)[0], [0, 0])


@defect(
    op="aten::fused_moving_avg_obs_fake_quant",
    backends=ENGINES,
    condition="The running minimum or maximum of a per-channel observer is not contiguous.",
    symptom=Wrong("off by"),
    workaround="Keep them in buffers of their own.",
    operators=("aten::fused_moving_avg_obs_fake_quant",),
    when=lambda case: case["per_row"] and is_strided(case, "running_min", "running_max"),
)
def fused_observer_strided_state(trigger: bool) -> None:
    """The fused observer ignores the strides of its state."""
    on, low = torch.tensor([1]), torch.zeros(3)[::2] if trigger else torch.zeros(2)
    state = low, torch.ones(2), torch.ones(2), torch.zeros(2, dtype=torch.int32)
    torch.fused_moving_avg_obs_fake_quant(
        torch.tensor([[-1.0], [-2.0]]), on, on, *state, 1.0, 0, 255, 0, True
    )
    assert_holds(low, [-1, -2])


@defect(
    op="aten::fake_quantize_per_channel_affine",
    backends=ENGINES,
    condition="There are no channels.",
    symptom=Raises(r"min\(\): Expected reduction dim"),
    operators=("aten::*fake_quantize*_per_channel_affine*",),
    when=lambda case: not case["scale"].values.size,
)
def fake_quantize_no_channels(trigger: bool) -> None:
    """The check of the zero points fails when there are none."""
    x = torch.ones(0 if trigger else 1)
    assert torch.fake_quantize_per_channel_affine(x, x, x.int(), 0, 0, 7).shape == x.shape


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
