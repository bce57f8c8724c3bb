"""Known defects of the normalizations."""

import math

import numpy as np
import torch

from qtest.catalog.defects.kernels.predictions import (
    as_dense,
    is_strided,
    unchecked_where,
)
from qtest.defects import ENGINES, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds, counting, quantized, quint8
from qtest.operators import Case, Rounded

BATCH_NORMS = ("quantized::batch_norm*", "aten::quantized_batch_norm")
PARAMETERS = ("weight", "bias", "mean", "var")


def _standardized(x: torch.Tensor, scale: float, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Batch norm with statistics that change nothing."""
    ones, zeros = torch.ones(x.shape[1]), torch.zeros(x.shape[1])
    result: torch.Tensor = quantized.batch_norm(
        x, ones, zeros if bias is None else bias, zeros, ones, 0.0, scale, 0
    )
    return result


@defect(
    op="quantized::batch_norm",
    backends=ENGINES,
    condition="The weight, bias, mean or variance is not contiguous.",
    symptom=Wrong(as_if=lambda case: as_dense(case, *PARAMETERS)),
    workaround="Call `.contiguous()` on them.",
    control_is_workaround=True,
    operators=BATCH_NORMS,
    when=lambda case: is_strided(case, *PARAMETERS),
)
def batch_norm_strided_parameters(trigger: bool) -> None:
    """batch_norm ignores the strides of its parameters."""
    bias = torch.tensor([1.0, 9.0, 2.0])[::2]
    assert_holds(_standardized(quint8([[0, 0]]), 1.0, bias if trigger else bias.contiguous()), [1, 2])


@defect(
    op="quantized::batch_norm",
    backends=ENGINES,
    condition="The batch is empty.",
    symptom=Wrong(as_if=lambda case: {"scale": case["x"].scale, "zero_point": case["x"].zero_point}),
    operators=BATCH_NORMS,
    when=lambda case: not case["x"].values.size,
)
def batch_norm_empty_qparams(trigger: bool) -> None:
    """batch_norm returns an empty batch with the input's qparams instead of those asked for."""
    assert_equal(_standardized(quint8(torch.ones(0 if trigger else 1, 2)), 0.5).q_scale(), 0.5)


def _group_size(case: Case) -> int:
    x = case["x"]
    return int(math.prod(x.shape[1:]) // case.get("groups", x.shape[1]))


def _right_in_first_images(expected: Rounded, case: Case) -> Rounded:
    """The kernel takes the size of a group for that of the batch."""
    return unchecked_where(np.indices(expected.real.shape)[0] >= _group_size(case), expected)


@defect(
    op="quantized::group_norm, quantized::instance_norm",
    backends=ENGINES,
    condition="The input is channels-last, as every convolution's output and any NxCx1x1 tensor is, and the "
    "batch has more images than one group has elements: 197 for GroupNorm(8, 32) on 7x7.",
    symptom=Wrong(amend=_right_in_first_images),
    workaround="Flatten the spatial dimensions into one.",
    control_is_workaround=True,
    operators=("quantized::instance_norm", "quantized::group_norm"),
    when=lambda case: case["x"].is_channels_last and case["x"].shape[0] > _group_size(case),
    corrupts=True,
)
def instance_norm_single_pixel(trigger: bool) -> None:
    """group_norm and instance_norm leave the later images of a channels-last batch uninitialized."""
    x = quint8(counting(8, 2, *[1] * (2 if trigger else 1)) * 2)
    weight, bias = torch.ones(2), torch.tensor([18.0, 200.0])
    assert_holds(quantized.group_norm(x, 1, weight, bias, 0.0, 1.0, 0), [17, 201] * 8)
