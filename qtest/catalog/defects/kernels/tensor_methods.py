"""Known defects of the methods of quantized tensors."""

from dataclasses import replace

import torch

from qtest.defects import ENGINES, Accepts, Crashes, Raises, Severity, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_equal, assert_holds, counting, qint8, quint8
from qtest.operators import Case


def _per_channel(axis: int) -> torch.Tensor:
    """Two rows of two fours, with another scale for each channel."""
    scales, zero_points = torch.tensor([1.0, 2.0]), torch.tensor([0, 0])
    return torch.quantize_per_channel(torch.full((2, 2), 4.0), scales, zero_points, axis, torch.quint8)


@defect(
    op="aten::view.dtype",
    backends=ENGINES,
    condition="The tensor is quantized.",
    symptom=(Crashes("SIGSEGV|SIGBUS"), Accepts()),
    workaround="View the result of `int_repr()`.",
    control_is_workaround=True,
    report="https://github.com/pytorch/pytorch/issues/86848",
    operators=("aten::view",),
    when=lambda case: case.invalid == "a dtype",
    corrupts=True,
)
def view_dtype_segfault(trigger: bool) -> None:
    """A quantized tensor viewed as another dtype has no qparams, and reading them crashes."""
    x = qint8(counting(8))
    with must_refuse(trigger):
        str((x if trigger else x.int_repr()).view(torch.float32))


@defect(
    op="aten::view, aten::reshape",
    backends=ENGINES,
    condition="The tensor is quantized per channel, and the new shape moves or resizes the channels.",
    symptom=Accepts(),
    workaround="Dequantize it first.",
    operators=("aten::view",),
    when=lambda case: case["x"].axis is not None,
)
def per_channel_view(trigger: bool, workaround: bool = False) -> None:
    """view keeps the number of the channel axis, so the scales come to belong to other elements."""
    x = _per_channel(0)
    if workaround:
        assert_holds(x.dequantize().view(1, 4), [4] * 4)
        return
    with must_refuse(trigger):
        x.view((1, 4) if trigger else (2, 2))


def _selects_after_first_axis(case: Case) -> bool:
    return case["x"].axis is not None and case["dim"] > case["x"].axis


@defect(
    op="aten::select",
    backends=ENGINES,
    condition="The tensor is quantized per channel, and a dimension after its channel axis is indexed.",
    symptom=Wrong(amend=lambda expected, case: replace(expected, axis=expected.axis - 1)),
    workaround="Slice with a length of 1 instead.",
    operators=("Tensor.select",),
    when=_selects_after_first_axis,
)
def per_channel_select_axis(trigger: bool, workaround: bool = False) -> None:
    """select lowers the channel axis by one even when it removes a later dimension."""
    x = _per_channel(0 if trigger else 1)
    column = x[:, :1] if workaround else x.select(1 if trigger else 0, 0)
    assert_equal(column.q_per_channel_axis(), 0)


@defect(
    op="aten::fill_, aten::copy_",
    backends=ENGINES,
    condition="Real values are written, and the tensors are not all contiguous or all 4-D channels-last.",
    symptom=Raises("Quantized copy only works with contiguous and NHWC Tensors"),
    severity=Severity.LIMIT,
    workaround="Copy from a quantized tensor.",
    operators=("aten::fill_.*", "Tensor.copy_"),
    when=lambda case: any(tensor.layout not in ("contiguous", "offset") for tensor in case.tensors()),
)
def fill_needs_dense_tensor(trigger: bool, workaround: bool = False) -> None:
    """fill_ refuses a strided view."""
    x = quint8(counting(4))
    part = x[::2] if trigger else x[:2]
    assert_holds(part.copy_(quint8([7, 7])) if workaround else part.fill_(7), [7, 7])


@defect(
    op="aten::empty_quantized",
    backends=ENGINES,
    condition="memory_format is given.",
    symptom=Raises("Cannot set memory_format both in TensorOptions and explicit argument"),
    workaround="Call `.contiguous(memory_format=...)` on the result.",
    control_is_workaround=True,
    operators=("aten::empty_quantized",),
    when=lambda case: case["form"],
)
def empty_quantized_memory_format(trigger: bool) -> None:
    """empty_quantized refuses every value of its memory_format argument."""
    form = torch.contiguous_format if trigger else None
    x = torch.empty_quantized([1, 2, 3, 4], quint8([1]), memory_format=form)
    assert_equal(x.contiguous(memory_format=torch.channels_last).stride(), (24, 1, 8, 2))
