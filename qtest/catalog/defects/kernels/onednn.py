"""Known defects of the ``onednn::`` operators, which do not depend on the engine."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qtest.catalog.defects.kernels.linear import (
    biases_as_dense,
    has_strided_bias,
    is_empty_above_two_dimensions,
)
from qtest.catalog.defects.kernels.predictions import (
    as_dense,
    beyond_32_bits,
    flattened,
    is_strided,
    overflows,
    rearranged,
)
from qtest.catalog.defects.kernels.saturation import pair_may_overflow, within_saturation
from qtest.defects import ENGINES, Severity, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds
from qtest.operators import Arguments, Case, Close, Rounded, Tensor
from qtest.operators.layouts import is_scattered, memory_of, read_as_dense, written_as_dense

onednn = torch.ops.onednn
NO_ZERO_POINT = torch.zeros(1, dtype=torch.int64)


def _linear(
    weight: torch.Tensor, bias: torch.Tensor | None = None, scales: torch.Tensor | None = None, value: int = 1
) -> torch.Tensor:
    """The sums of the rows of ``weight``, times ``value``, plus ``bias``."""
    x, packed = (
        torch.full((1, weight.shape[1]), value, dtype=torch.uint8),
        onednn.qlinear_prepack(weight, None),
    )
    scales = torch.ones(1) if scales is None else scales
    result: torch.Tensor = onednn.qlinear_pointwise(
        x, 1.0, 0, packed, scales, NO_ZERO_POINT, bias, 1.0, 0, torch.float32, "none", [], ""
    )
    return result


@defect(
    op="onednn::qlinear_pointwise",
    backends=ENGINES,
    condition="Activations above 127 meet weights beyond ±64, in a linear or convolution layer.",
    symptom=Wrong(amend=within_saturation),
    severity=Severity.LIMIT,
    cpu="Without VNNI.",
    workaround="Observe activations with `reduce_range=True`.",
    control_is_workaround=True,
    operators=("onednn::qlinear*", "onednn::qconv*"),
    when=pair_may_overflow,
)
def onednn_op_int16_saturation(trigger: bool) -> None:
    """The sum of each pair of products saturates at 16 bits. oneDNN states this as a limit."""
    value = 254 if trigger else 126
    assert_holds(_linear(torch.full((1, 2), 127, dtype=torch.int8), value=value), [value * 254])


def _unsaturated(expected: Rounded | Close, case: Case) -> Rounded | Close:
    """A contiguous copy is cut to the range of float16, and then the weight itself is used."""
    overflowing = (np.abs(case["weight"].values) > 65504).any(1)
    return replace(expected, error=np.where(overflowing, np.inf, expected.error))


def _weight_as_read(case: Case) -> Arguments:
    """The conversion to float16 closes gaps, but keeps a transposition."""
    weight = case["weight"]
    return {} if weight.dtype == "float32" and weight.layout == "strided" else as_dense(case, "weight")


@defect(
    op="onednn::qlinear_prepack",
    backends=ENGINES,
    condition="The int8 or float16 weight of a linear layer is not contiguous.",
    symptom=Wrong(as_if=_weight_as_read, amend=_unsaturated),
    workaround="Pack `weight.contiguous()`.",
    control_is_workaround=True,
    operators=("onednn::*linear*",),
    when=lambda case: is_strided(case, "weight"),
)
def onednn_op_strided_weight(trigger: bool) -> None:
    """Packing reads a transposed or strided weight as if it were dense."""
    weight = torch.tensor([[1, 2], [3, 4]], dtype=torch.int8).t()
    assert_holds(_linear(weight if trigger else weight.contiguous()), [4, 6])


@defect(
    op="onednn::qlinear_pointwise",
    backends=ENGINES,
    condition="The bias of a linear or convolution layer is not contiguous.",
    symptom=Wrong(as_if=biases_as_dense),
    workaround="Pass `bias.contiguous()`.",
    control_is_workaround=True,
    operators=("onednn::*linear*", "onednn::qconv*"),
    when=has_strided_bias,
)
def onednn_op_strided_bias(trigger: bool) -> None:
    """The layers read a strided bias as if it were dense."""
    bias = torch.arange(4.0)[::2]
    assert_holds(_linear(torch.zeros(2, 1, dtype=torch.int8), bias if trigger else bias.contiguous()), [0, 2])


@defect(
    op="onednn::qlinear_pointwise",
    backends=ENGINES,
    condition="The per-channel scales of a linear or convolution layer are not contiguous.",
    symptom=Wrong(as_if=lambda case: as_dense(case, "weight_scale")),
    workaround="Pass them contiguous.",
    control_is_workaround=True,
    operators=("onednn::qlinear*", "onednn::qconv*"),
    when=lambda case: is_strided(case, "weight_scale"),
)
def onednn_op_strided_scales(trigger: bool) -> None:
    """The layers read strided weight scales as if they were dense."""
    scales = torch.arange(1.0, 5.0)[::2]
    given = scales if trigger else scales.contiguous()
    assert_holds(_linear(torch.ones(2, 1, dtype=torch.int8), scales=given), [1, 3])


def _addend_in_memory_order(case: Case) -> Arguments:
    return {"other": _in_memory_order(case["other"]), "other_as_given": case["other"]}


def _in_memory_order(tensor: Tensor) -> Tensor:
    return replace(tensor, values=memory_of(tensor)[: tensor.values.size].reshape(tensor.shape))


def _written_over_addend(expected: Rounded, case: Case) -> Rounded:
    other = case["other_as_given"]
    untouched = (other.real - expected.zero_point) * expected.scale
    error = written_as_dense(np.broadcast_to(expected.error, other.shape), other, 0.0)
    return replace(expected, real=written_as_dense(expected.real, other, untouched), error=error)


@defect(
    op="onednn::qlinear_pointwise.binary",
    backends=ENGINES,
    condition="The tensor that is summed into is not contiguous.",
    symptom=Wrong(as_if=_addend_in_memory_order, amend=_written_over_addend),
    workaround="Pass it contiguous.",
    control_is_workaround=True,
    operators=("onednn::qlinear_pointwise.binary*",),
    when=lambda case: case["other"].layout not in ("contiguous", "offset"),
)
def onednn_op_strided_addend(trigger: bool) -> None:
    """The linear layer with a fused sum ignores the strides of its addend."""
    x, weight = torch.tensor([[1], [2]], dtype=torch.uint8), torch.tensor([[1], [10]], dtype=torch.int8)
    other = torch.zeros(2, 2, dtype=torch.uint8).t()
    operands = x, 1.0, 0, onednn.qlinear_prepack(weight, None), torch.ones(1), NO_ZERO_POINT
    post_ops: list[object] = [1.0, 0, "sum", 1.0, "none", [], ""]
    given = other if trigger else other.contiguous()
    assert_holds(
        onednn.qlinear_pointwise.binary(*operands, given, None, 1.0, 0, torch.uint8, *post_ops),
        [1, 10, 2, 20],
    )


@defect(
    op="onednn::linear_dynamic_fp16",
    backends=ENGINES,
    condition="The input is empty and has more than two dimensions.",
    symptom=Wrong(amend=flattened),
    workaround="Reshape the result.",
    operators=("onednn::*linear*",),
    when=is_empty_above_two_dimensions,
)
def onednn_op_empty_shape(trigger: bool, workaround: bool = False) -> None:
    """The linear layers flatten the leading dimensions of an empty batch."""
    x = torch.ones(0 if trigger else 1, 3, 1)
    result = onednn.linear_dynamic_fp16(x, onednn.linear_prepack_fp16(torch.ones(1, 1), None), None)
    assert_equal((result.reshape(*x.shape[:-1], 1) if workaround else result).shape, x.shape)


def _exceeds_seven_bits(case: Case) -> bool:
    return any(case[name].values.max(initial=0) > 127 for name in "ab")


def _arbitrary_above_127(expected: Rounded | Close, case: Case) -> Rounded | Close:
    misread = (case["a"].values > 127) | (case["b"].values > 127)
    return replace(expected, error=np.where(misread, np.inf, expected.error))


@defect(
    op="onednn::qadd.tensor",
    backends=ENGINES,
    condition="An operand of `qadd`, `qadd_relu` or `qmul` holds integers above 127.",
    symptom=Wrong(amend=_arbitrary_above_127),
    cpu="With AVX-512.",
    workaround="Keep the integers below 128, as `reduce_range=True` does.",
    control_is_workaround=True,
    operators=("onednn::qadd*", "onednn::qmul*"),
    when=_exceeds_seven_bits,
)
def onednn_op_reads_uint8_as_signed(trigger: bool) -> None:
    """The vector loop of the elementwise operators reads uint8 as int8."""
    value = 200 if trigger else 100
    a = torch.full((16,), value, dtype=torch.uint8)
    assert_holds(onednn.qadd.tensor(a, 1.0, 0, a * 0, 1.0, 0, 1.0, 0, torch.float32), [value] * 16)


def _strides_differ(case: Case) -> bool:
    layouts = {case[name].layout.replace("offset", "contiguous") for name in "ab"}
    return len(layouts) > 1 or layouts == {"strided"}


def _laid_out_as_first_operand(expected: Rounded | Close, case: Case) -> Any:
    """A result without gaps takes the layout of ``a``."""
    a = case["a"]
    return (
        expected if a.layout == "strided" else rearranged(expected, lambda each: written_as_dense(each, a, 0))
    )


@defect(
    op="onednn::qadd.tensor",
    backends=ENGINES,
    condition="The operands of `qadd`, `qadd_relu` or `qmul` differ in layout, or have gaps.",
    symptom=Wrong(
        as_if=lambda case: {name: _in_memory_order(case[name]) for name in "ab"},
        amend=_laid_out_as_first_operand,
    ),
    workaround="Pass both contiguous.",
    control_is_workaround=True,
    operators=("onednn::qadd*", "onednn::qmul*"),
    when=_strides_differ,
)
def onednn_op_ignores_strides(trigger: bool) -> None:
    """The elementwise operators pair elements by their place in memory."""
    a = torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
    b = a.t() if trigger else a.t().contiguous()
    assert_holds(onednn.qadd.tensor(a, 1.0, 0, b, 1.0, 0, 1.0, 0, torch.uint8), [2, 5, 5, 8])


def _batch_norm(weight: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    """Multiplies ones by ``weight``."""
    x, zeros = torch.ones(1, len(weight), 1, 1, dtype=torch.uint8), torch.zeros(len(weight))
    result: torch.Tensor = onednn.qbatch_norm2d(
        x, 1.0, 0, weight, zeros, zeros, zeros + 1, 0.0, scale, 0, torch.uint8
    )
    return result


@defect(
    op="onednn::qbatch_norm2d",
    backends=ENGINES,
    condition="The weight, bias, mean or variance is not contiguous.",
    symptom=Wrong(as_if=lambda case: {"statistics": [read_as_dense(each) for each in case["statistics"]]}),
    workaround="Pass them contiguous.",
    control_is_workaround=True,
    operators=("onednn::qbatch_norm2d",),
    when=lambda case: any(map(is_scattered, case["statistics"])),
)
def onednn_op_strided_statistics(trigger: bool) -> None:
    """Batch normalization reads strided parameters as if they were dense."""
    weight = torch.arange(4.0)[::2]
    assert_holds(_batch_norm(weight if trigger else weight.contiguous()), [0, 2])


@defect(
    op="onednn::qbatch_norm2d",
    backends=ENGINES,
    condition="The result is more than 2^31 output steps from zero.",
    symptom=Wrong(amend=beyond_32_bits),
    workaround="Calibrate the output scale on data like the real input.",
    control_is_workaround=True,
    operators=("onednn::qbatch_norm2d", "onednn::qadd*", "onednn::qmul*"),
    when=overflows,
)
def onednn_op_overflow(trigger: bool) -> None:
    """Batch normalization or, on other CPUs, arithmetic saturates a huge result at the low end."""
    scale, ones = 1e-10 if trigger else 1e-3, torch.ones(19, dtype=torch.uint8)
    assert_holds(_batch_norm(ones.float(), scale), [255] * 19)
    assert_holds(onednn.qmul.tensor(ones, 1.0, 0, ones, 1.0, 0, scale, 10, torch.uint8), [255] * 19)


@defect(
    op="onednn::qbatch_norm2d",
    backends=ENGINES,
    condition="The batch is empty.",
    symptom=Wrong(amend=lambda expected, case: case["x"]),
    workaround="Cast the result.",
    operators=("onednn::qbatch_norm2d",),
    when=lambda case: case["x"].shape[0] == 0,
)
def onednn_op_empty_dtype(trigger: bool, workaround: bool = False) -> None:
    """Batch normalization of an empty batch ignores the output dtype."""
    x, statistics = torch.ones(0 if trigger else 1, 1, 1, 1, dtype=torch.uint8), torch.ones(4, 1)
    result = onednn.qbatch_norm2d(x, 1.0, 0, *statistics, 0.0, 1.0, 0, torch.float32)
    assert_equal((result.float() if workaround else result).dtype, torch.float32)
