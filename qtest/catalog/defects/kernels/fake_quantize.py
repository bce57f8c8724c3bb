"""Known defects of fake quantization."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qtest.catalog.defects.kernels.predictions import (
    is_strided,
)
from qtest.catalog.operators import fused_fake_quantize
from qtest.catalog.operators.fake_quantize import learnable_reference, shaped
from qtest.defects import ENGINES, X86, Raises, Severity, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds
from qtest.operators import Case, Close, Depending, Tensor
from qtest.operators.layouts import read_as_dense, written_as_dense

LEARNABLE = ("aten::_fake_quantize_learnable_*",)


def _huge_as_lowest(case: Case) -> dict[str, Tensor]:
    x = case["x"]
    return {"x": replace(x, values=np.where(x.real > 1e30, -np.inf, x.values))}


@defect(
    op="aten::fake_quantize_per_channel_affine",
    backends=ENGINES,
    condition="A value is more than 2**63 steps above zero, or infinite.",
    symptom=Wrong(as_if=_huge_as_lowest),
    cpu=X86,
    workaround="Clamp the input first.",
    control_is_workaround=True,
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


def _as_backward_pass_sees_it(expected: list[Any], case: Case) -> list[Any]:
    """It truncates a per-tensor zero point after adding a half, and adds the zero point before it rounds."""
    x, axis = case["x"], case.get("axis")
    bounded = np.clip(case["zero_point"].real, case["quant_min"], case["quant_max"])
    zero_point = Tensor(np.trunc(bounded + 0.5) if axis is None else np.rint(bounded))
    scale = shaped(case["scale"], axis, x)
    levels = x.real / scale + shaped(zero_point, axis, x)
    nudged = Tensor(x.real + np.where(levels % 1 == 0.5, np.rint(levels) - levels, 0) * scale * 1e-9)
    return [
        expected[0],
        *learnable_reference(**{**case.arguments, "x": nudged, "zero_point": zero_point})[1:],
    ]


@defect(
    op="aten::_fake_quantize_learnable_per_tensor_affine",
    backends=ENGINES,
    condition="The zero point is negative.",
    symptom=Wrong(amend=_as_backward_pass_sees_it),
    workaround="Keep the zero point at 0 or above, as an unsigned range does.",
    control_is_workaround=True,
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
    symptom=Wrong(amend=_as_backward_pass_sees_it),
    severity=Severity.LIMIT,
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
    control_is_workaround=True,
    operators=("aten::_fake_quantize_learnable_per_channel_affine",),
    when=lambda case: case["x"].ndim == 1,
)
def learnable_per_channel_vector(trigger: bool) -> None:
    """The backward pass sums the gradients of all channels into one."""
    x, scale = torch.zeros((2,) if trigger else (2, 1)), torch.ones(2, requires_grad=True)
    output = torch._fake_quantize_learnable_per_channel_affine(x, scale, torch.zeros(2), 0, 0, 7)
    assert_holds(torch.autograd.grad(output.sum(), scale)[0], [0, 0])


def _with_dense_state(**given: Any) -> Depending:
    """The kernel reads and writes the first elements of the state's memory, and finds its qparams there."""
    names = fused_fake_quantize.STATE[:2]
    dense = {**given, **{name: read_as_dense(given[name]) for name in names}}

    def expect(got: list[Tensor]) -> list[Any]:
        found = map(Tensor, fused_fake_quantize.observed(dense))
        output, grad, *extremes, scale, zero_point = fused_fake_quantize.reference(**dense).expect(
            [*got[:2], *found, *got[4:]]
        )
        shown = [
            replace(each, real=written_as_dense(each.real, given[name], given[name].real))
            for name, each in zip(names, extremes, strict=True)
        ]
        if isinstance(scale, Close):  # It follows from extremes that the result does not show exactly.
            scale = replace(scale, error=np.add(scale.error, extremes[0].error))
        return [output, grad, *shown, scale, zero_point]

    return Depending(expect)


@defect(
    op="aten::fused_moving_avg_obs_fake_quant",
    backends=ENGINES,
    condition="The running minimum or maximum of a per-channel observer is not contiguous.",
    symptom=Wrong(like=_with_dense_state),
    workaround="Keep them in buffers of their own.",
    control_is_workaround=True,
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
    assert_equal(torch.fake_quantize_per_channel_affine(x, x, x.int(), 0, 0, 7).shape, x.shape)
