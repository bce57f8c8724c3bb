"""Known defects of the activations."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qtest.catalog.defects.kernels import in_models
from qtest.catalog.defects.kernels.predictions import (
    beyond_32_bits,
    each_result,
    is_quint8,
    overflows,
    rearranged,
    unchecked_where,
    written_channels_last,
)
from qtest.defects import ENGINES, Crashes, Raises, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds, counting, qint8, qint32, quantized, quint8
from qtest.operators import Array, Case, Quantized, Rounded
from qtest.operators.tensors import limits

CLAMPS = ("*::clamp", "aten::hardtanh*", "quantized::relu6*")


@defect(
    op="aten::clamp, aten::hardtanh, quantized::relu6",
    backends=("qnnpack",),
    condition="The input is channels-last, as every convolution's output is.",
    symptom=Wrong(amend=written_channels_last),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=CLAMPS,
    when=lambda case: is_quint8(case) and case["x"].is_channels_last,
    models=in_models.CLAMP_SCRAMBLES,
)
def qnnpack_clamp_channels_last(trigger: bool) -> None:
    """clamp, hardtanh and relu6 scramble their input's elements."""
    form = torch.channels_last if trigger else torch.contiguous_format
    assert_holds(quint8(counting(1, 2, 2, 2)).contiguous(memory_format=form).clamp(0, 100), list(range(8)))


@defect(
    op="aten::clamp",
    backends=("qnnpack",),
    condition="One bound is left out, or the lower one is above the upper.",
    symptom=Raises("Both min and max should be specified|failed to create QNNPACK Clamp"),
    workaround="Pass an infinity for the missing bound.",
    control_is_workaround=True,
    operators=("*::clamp",),
    when=lambda case: None in (case["low"], case["high"]) or case["low"] > case["high"],
)
def qnnpack_clamp_rejects_bounds(trigger: bool) -> None:
    """clamp refuses bounds that the other engines take."""
    assert_holds(quint8([1, 5]).clamp(2, None if trigger else torch.inf), [2, 5])


@defect(
    op="quantized::add, aten::relu, clamp, sigmoid, tanh, hardsigmoid and hardswish",
    backends=("qnnpack",),
    condition="The input is a quint8 tensor with no dimensions.",
    symptom=Raises("Got empty input tensor"),
    workaround="Give it one dimension.",
    control_is_workaround=True,
    operators=(
        *CLAMPS,
        "aten::relu",
        "*sigmoid*",
        "aten::tanh",
        "quantized::hardswish",
        "*::add",
        "*::add_relu",
    ),
    when=lambda case: is_quint8(case) and case["x"].ndim == 0,
)
def qnnpack_rejects_scalar_tensor(trigger: bool) -> None:
    """Elementwise operators take a tensor of one element and no dimensions for an empty one."""
    assert_holds(torch.relu(quint8(3 if trigger else [3])), [3])


@defect(
    op="quantized::hardswish, aten::hardsigmoid, quantized::softmax",
    backends=("qnnpack",),
    condition="The batch is empty; for softmax, the dimension that it normalizes.",
    symptom=(Crashes("SIGFPE"), Raises("failed to create QNNPACK (Hardswish|Hardsigmoid|Softmax) operator")),
    workaround="Dequantize an empty batch, and use the float operator.",
    operators=("quantized::hardswish", "aten::hardsigmoid*", "quantized::softmax"),
    when=lambda case: is_quint8(case) and case["x"].shape[case.get("dim", 0) :][:1] == (0,),
)
def qnnpack_empty_batch(trigger: bool, workaround: bool = False) -> None:
    """hardswish, hardsigmoid and softmax divide by an empty dimension: x86 crashes, and Arm raises."""
    x = quint8(torch.ones(0 if trigger else 1, 2))
    result = torch.nn.functional.hardswish(x.dequantize()) if workaround else quantized.hardswish(x, 0.1, 0)
    assert_equal(result.shape, x.shape)


@defect(
    op="quantized::sigmoid",
    backends=("qnnpack",),
    condition="The output's qparams are not a scale of 1/256 and a zero point of 0.",
    symptom=Raises("failed to create QNNPACK sigmoid operator"),
    workaround="Use `torch.sigmoid`, which has these qparams, and requantize.",
    operators=("quantized::sigmoid",),
    when=lambda case: is_quint8(case) and (case["scale"], case["zero_point"]) != (1 / 256, 0),
)
def qnnpack_sigmoid_rejects_qparams(trigger: bool, workaround: bool = False) -> None:
    """sigmoid fails an internal assertion on valid output qparams."""
    x, scale = quint8([0]), 1 / 128 if trigger else 1 / 256
    if workaround:
        result = torch.quantize_per_tensor(torch.sigmoid(x).dequantize(), scale, 0, torch.quint8)
    else:
        result = quantized.sigmoid(x, scale, 0)
    assert_holds(result.dequantize(), [0.5])


@defect(
    op="quantized::softmax",
    backends=("qnnpack",),
    condition="`dim` is negative, unless it is -1 and the input is contiguous.",
    symptom=Raises("^IndexError: vector"),
    workaround="Count the dimension from the front.",
    control_is_workaround=True,
    operators=("quantized::softmax",),
    when=lambda case: is_quint8(case) and case["dim"] < 0,
)
def qnnpack_softmax_negative_dim(trigger: bool) -> None:
    """softmax uses a negative dimension as an index."""
    assert_holds(quantized.softmax(quint8([[1, 1], [1, 1]]), -2 if trigger else 0, 1 / 256, 0), [128] * 4)


def _in_input_order(expected: Rounded, case: Case) -> Any:
    return rearranged(expected, lambda values: values.swapaxes(-1, -2).reshape(values.shape))


@defect(
    op="quantized::softmax",
    backends=("qnnpack",),
    condition="The input is transposed so that `dim` has a stride of 1, and is not channels-last.",
    symptom=Wrong(amend=_in_input_order),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=("quantized::softmax",),
    when=lambda case: (
        is_quint8(case) and case["x"].layout == "transposed" and case["dim"] in (-2, case["x"].ndim - 2)
    ),
)
def qnnpack_softmax_transposed(trigger: bool) -> None:
    """softmax writes its result in the input's order into a contiguous tensor."""
    x = quint8([[0, 99], [0, 99]]).t()
    assert_holds(quantized.softmax(x if trigger else x.contiguous(), 0, 1 / 256, 0), [0, 0, 255, 255])


@defect(
    op="aten::sigmoid, aten::hardsigmoid",
    backends=ENGINES,
    condition="The input is qint32.",
    symptom=Wrong(amend=each_result(lambda expected, case: replace(expected, zero_point=0))),
    workaround="Use `quantized::sigmoid` with output qparams of your own.",
    operators=("aten::sigmoid", "aten::hardsigmoid*"),
    when=lambda case: case["x"].dtype == "qint32",
)
def sigmoid_qint32_stops_at_half(trigger: bool, workaround: bool = False) -> None:
    """sigmoid and hardsigmoid choose a zero point that leaves no room for results above 0.5."""
    x = (qint32 if trigger else qint8)([3], 0.3662)
    result = quantized.sigmoid(x, 2.0**-16, 0) if workaround else torch.sigmoid(x)
    assert_holds(result.dequantize(), [0.75])


def _one_as_weight(weight: Quantized) -> float:
    """The nearest to 1.0 that the weight's qparams hold."""
    level = np.clip(round(1 / weight.scale) + weight.zero_point, *limits(weight.dtype))
    return float((level - weight.zero_point) * weight.scale)


def _positive_side_scaled(expected: Rounded, case: Case) -> Any:
    return replace(
        expected, real=expected.real * np.where(case["x"].real > 0, _one_as_weight(case["weight"]), 1)
    )


@defect(
    op="quantized::prelu",
    backends=ENGINES,
    condition="The weight's qparams cannot hold 1.0, as those of a default nn.PReLU cannot.",
    symptom=Wrong(amend=_positive_side_scaled),
    workaround="Quantize the weight with a scale of 1/n and a range that reaches 1.0.",
    control_is_workaround=True,
    report="https://github.com/pytorch/pytorch/issues/100654",
    operators=("quantized::prelu*", "aten::_prelu_kernel"),
    when=lambda case: abs(_one_as_weight(case["weight"]) - 1) > 1e-6,
    models=in_models.PRELU_SCALES_POSITIVES,
)
def prelu_positive_side(trigger: bool) -> None:
    """prelu multiplies positive inputs by 1.0 quantized as the weight is, which can be far less than 1."""
    quarter = quint8([255], 0.25 / 255) if trigger else quint8([1], 0.25)
    assert_holds(quantized.prelu(quint8([[0, 10]], 2.0, 2), quarter, 1.0, 10).dequantize(), [-1, 16])


def _product_overflows(case: Case) -> Array:
    """For each element. A positive one is multiplied by 1.0 as the weight would hold it."""
    x, weight = case["x"], case["weight"]
    slopes = (weight.values - weight.zero_point).reshape(-1, *[1] * (x.ndim - 2))
    factors = np.where(x.real > 0, 1 / weight.scale, slopes)
    return np.asarray(np.abs((x.values - x.zero_point) * factors) > 2**30)


def _wrapping_where_large(expected: Rounded, case: Case) -> Any:
    return beyond_32_bits(unchecked_where(_product_overflows(case), expected), case)


@defect(
    op="quantized::prelu",
    backends=ENGINES,
    condition="A product of qint32 values, or a result counted in output steps, exceeds 32 bits.",
    symptom=Wrong(amend=_wrapping_where_large),
    workaround="Use 8 bits, or a coarser scale for the weight.",
    control_is_workaround=True,
    operators=("quantized::prelu", "aten::_prelu_kernel"),
    when=lambda case: _product_overflows(case).any() or (overflows(case) and "scale" in case.arguments),
)
def prelu_overflow(trigger: bool) -> None:
    """prelu wraps around where it should saturate."""
    weight = qint32([1], 2.0 ** (-20 if trigger else -10))
    assert_holds(quantized.prelu(qint32([[4096]]), weight, 1.0, 0), [4096])
