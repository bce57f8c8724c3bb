"""Known defects of the kernels that only Arm CPUs have. They were seen on an emulated Neoverse N1."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from qtest.catalog.defects.kernels.linear import RECURRENT
from qtest.catalog.defects.kernels.predictions import beyond_32_bits, each_result, overflows
from qtest.defects import ARM, Accepts, Crashes, Severity, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_equal, assert_holds, qint8, quantized, quint8
from qtest.operators import Case, Rounded

# oneDNN hands these to the Arm Compute Library, if the weight has one scale.
STATIC_LINEAR = (
    "*quantized::linear",
    "quantized::linear_relu",
    "nn*.quantized.Linear",
    "*.quantized.LinearReLU",
)


def _linear(x: torch.Tensor, width: int, scale: float) -> torch.Tensor:
    """The sum of each row, 16 times."""
    result: torch.Tensor = quantized.linear(
        x, quantized.linear_prepack(qint8(torch.ones(16, width)), None), scale, 0
    )
    return result


def _multiplier(case: Case) -> float:
    """The output steps that one unit of the accumulator makes."""
    return float(case["x"].scale * case["weight"].scale / case["scale"])


def _shifted_without_rounding(expected: Rounded, case: Case) -> Rounded:
    """The product with the multiplier's mantissa is cut off, and only the shift after it rounds."""
    multiplier = _multiplier(case)
    steps = 2 * multiplier if multiplier < 1 else np.inf
    return replace(expected, tolerance=np.add(expected.tolerance, steps))


@defect(
    op="quantized::linear",
    backends=("onednn",),
    condition="The output's scale is no larger than the product of the input's and the weight's. "
    "Above that, the error shrinks in proportion.",
    symptom=Wrong(amend=_shifted_without_rounding),
    cpu=ARM,
    workaround="Use an output scale that is many times that product, as calibration gives.",
    control_is_workaround=True,
    operators=STATIC_LINEAR,
    when=lambda case: not case.invalid and case["weight"].axis is None,
)
def arm_linear_large_multiplier(trigger: bool) -> None:
    """linear gives arbitrary results where one unit of its sum is an output step or more."""
    assert_holds(_linear(quint8([[96], [96]]), 1, 1.0 if trigger else 32.0).dequantize(), [96] * 32)


@defect(
    op="quantized::linear",
    backends=("onednn",),
    condition="The batch is empty, and the layer has a bias.",
    symptom=Crashes("SIGSEGV"),
    cpu=ARM,
    operators=STATIC_LINEAR,
    when=lambda case: case["bias"] and not case["x"].values.size,
)
def arm_linear_empty_batch(trigger: bool) -> None:
    """linear kills the process on an empty batch."""
    x = quint8(torch.ones(0 if trigger else 2, 16))
    packed = quantized.linear_prepack(qint8(torch.ones(16, 16)), torch.zeros(16))
    assert_equal(len(quantized.linear(x, packed, 32.0, 100)), len(x))


@defect(
    op="quantized::linear",
    backends=("onednn",),
    condition="The layer has a bias, and its number of outputs is no multiple of 16. It shows by chance, and "
    "has not been confirmed outside the emulator.",
    symptom=Crashes("SIGSEGV"),
    cpu=ARM,
    operators=STATIC_LINEAR,
    when=lambda case: not case.invalid and case["bias"] and case["weight"].shape[0] % 16,
    corrupts=True,
)
def arm_linear_bias_crash(trigger: bool) -> None:
    """A small linear layer with a bias kills the process, depending on where its tensors lie in memory."""
    layers = []  # Keeping them puts each new one somewhere else.
    for outputs, rows, width in itertools.product(range(17, 32), (1, 3), (1, 3, 5, 7, 19)):
        bias = torch.zeros(outputs) if trigger else None
        layers.append(quantized.linear_prepack(qint8(torch.ones(outputs, width)), bias))
        quantized.linear(quint8(torch.ones(rows, width)), layers[-1], 64.0, 100)


@defect(
    op="quantized::linear",
    backends=("onednn",),
    condition="The input's last dimension differs from the weight's.",
    symptom=Accepts(),
    cpu=ARM,
    operators=(*STATIC_LINEAR, "quantized::linear*_dynamic", *RECURRENT),
    when=lambda case: case.invalid == "wrong width",
)
def arm_linear_wrong_width(trigger: bool) -> None:
    """linear accepts an input whose width does not match the weight."""
    with must_refuse(trigger):
        _linear(quint8(torch.ones(2, 17 if trigger else 16)), 16, 32.0)


@each_result
def _with_11_bit_factors(expected: Rounded, case: Case) -> Rounded:
    """Each operand's factor and the offset are rounded to a multiple of 2**-11."""
    steps = (np.abs(case["x"].values) + np.abs(case["y"].values) + 1) * 2.0**-12
    return replace(expected, error=expected.error + steps * expected.scale, steady_ties=False)


@defect(
    op="quantized::add",
    backends=("qnnpack", "onednn"),
    condition="A sum of 8-bit tensors lies within an eighth of a step of a tie.",
    symptom=Wrong(amend=_with_11_bit_factors),
    severity=Severity.LIMIT,
    cpu=ARM,
    operators=("*quantized::add", "quantized::add.QFunctional"),
    when=lambda case: case["x"].dtype != "qint32",
)
def arm_add_fixed_point(trigger: bool) -> None:
    """add has 11 bits for the ratio of two scales, so it rounds 63.38 up."""
    x = qint8([127] * 64, 511.51 / 2048 if trigger else 511 / 2048)
    assert_holds(quantized.add(x, x, 1.0, 0), [63] * 64)


@defect(
    op="quantized::embedding_bag_byte_prepack_with_rowwise_min_max, 4bit and 2bit",
    condition="The ranges that are given differ from those of the rows.",
    symptom=Wrong(as_if=lambda case: {"ranges": None}),
    cpu=ARM,
    operators=("quantized::embedding_bag_*_prepack_with_rowwise_min_max",),
    when=lambda case: True,
)
def arm_embedding_prepack_ignores_ranges(trigger: bool) -> None:
    """Packing ignores the ranges that it is given, and finds each row's own."""
    row, bounds = torch.tensor([[0.0, 100.0 if trigger else 255.0]]), torch.tensor([[0.0, 255.0]])
    codes = quantized.embedding_bag_byte_prepack_with_rowwise_min_max(row, bounds)[:, :2]
    assert_holds(codes, row[0].tolist())


@defect(
    op="quantized::linear_dynamic_fp16_unpacked_weight, _quantized::wrapped_fbgemm_linear_fp16_weight",
    condition="FBGEMM's float16 product is called.",
    symptom=Crashes("SIGILL"),
    cpu="An older Arm core, such as Neoverse N1.",
    workaround="Round the weight to float16, and use the float operator.",
    control_is_workaround=True,
    operators=("quantized::linear_dynamic_fp16_unpacked_weight", "*::wrapped_fbgemm_linear_fp16_weight"),
    when=lambda case: True,
)
def arm_fp16_linear_illegal_instruction(trigger: bool) -> None:
    """The float16 linear layer uses an instruction without asking whether the CPU has it."""
    x, weight = torch.ones(1, 1), torch.ones(1, 1)
    if trigger:
        assert_holds(quantized.linear_dynamic_fp16_unpacked_weight(x, weight, None), [1])
    else:
        assert_holds(torch.nn.functional.linear(x, weight.half().float()), [1])


@defect(
    op="aten::quantize_per_channel",
    condition="A value is infinite, or more than 2**31 steps from zero.",
    symptom=Wrong(amend=beyond_32_bits),
    cpu=ARM,
    workaround="Clamp the input first.",
    control_is_workaround=True,
    operators=("aten::quantize_per_channel",),
    when=lambda case: overflows(case) or case.options.get("extremes"),
)
def arm_quantize_per_channel_wraps(trigger: bool) -> None:
    """quantize_per_channel turns a huge value into the opposite end of the range."""
    x = torch.full((1, 67), torch.inf if trigger else 1e3)
    assert_holds(
        torch.quantize_per_channel(x, torch.ones(1), torch.tensor([10]), 0, torch.quint8), [255] * 67
    )
