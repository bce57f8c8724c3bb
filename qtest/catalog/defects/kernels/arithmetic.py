"""Known defects of sums and products."""

from dataclasses import replace

import numpy as np
import torch

from qtest.catalog.defects.kernels.predictions import (
    each_result,
    overflows,
    unchecked_where,
    wrapping_on_one_side,
)
from qtest.defects import ENGINES, X86, Raises, Severity, Wrong, defect
from qtest.defects.tensors import assert_holds, qint8, qint32, quantized, quint8
from qtest.operators import ROUNDING, Case, Rounded

ADD = ("*quantized::add", "quantized::add_relu", "quantized::add*[._]out", "quantized::add.out.aliased")
ACTIVATIONS = tuple(f"quantized::{name}" for name in ("elu", "celu", "leaky_relu", "prelu", "hardswish"))
MUL = ("quantized::mul", "quantized::mul_relu", "quantized::mul*[._]out", "quantized::mul.out.aliased")


@defect(
    op="quantized::add",
    backends=ENGINES,
    condition="A sum lies exactly between two steps, and the output's zero point is odd.",
    symptom=Wrong("rounded both ways", steps=1),
    cpu=X86,
    severity=Severity.LIMIT,
    fixed_in="2.14",
    operators=ADD,
    when=lambda case: "y" in case.arguments and case.setting.qparams == "ties",
)
def add_tie_depends_on_position(trigger: bool) -> None:
    """add rounds a tie one way in its vector loop and the other way in its tail."""
    total = quantized.add(qint8([1] * 67, 0.5), qint8([0] * 67, 0.5), 1.0, 1 if trigger else 2)
    assert_holds(total, [total.int_repr()[0].item()] * 67)


@defect(
    op="quantized::add",
    backends=("qnnpack",),
    condition="A sum lies within about 0.0001 steps of a tie, which the suites' tolerance allows for.",
    symptom=Wrong(steps=ROUNDING),
    severity=Severity.LIMIT,
    report="https://github.com/pytorch/pytorch/issues/37343",
)
def qnnpack_add_near_tie(trigger: bool) -> None:
    """add's fixed-point multipliers round 154.499998 up."""
    x, y = quint8([158], 0.040562573820352554, 112), quint8([136], 0.08881603181362152, 126)
    assert_holds(quantized.add(x, y, 0.09029635787010193 if trigger else 0.091, 124), [154])


def _beyond_qnnpack(case: Case) -> bool:
    ratios = [case[name].scale / case["scale"] for name in ("x", "y")]
    nothing_above_zero = "relu" in case.operator and case["zero_point"] == 255
    return nothing_above_zero or not all(2**-14 <= ratio < 2**8 for ratio in ratios)


@defect(
    op="quantized::add, quantized::add_relu",
    backends=("qnnpack",),
    condition="An input's scale is 256 times the output's or more, or add_relu's zero point is 255.",
    symptom=Raises("failed to create QNNPACK Add operator"),
    workaround="Use the out= overload, which does not go through qnnpack.",
    operators=ADD[:2],
    when=_beyond_qnnpack,
)
def qnnpack_add_rejects_qparams(trigger: bool, workaround: bool = False) -> None:
    """add fails an internal assertion on valid qparams."""
    x, scale = quint8([0]), 0.001 if trigger else 0.01
    total = quantized.add.out(x, x, quint8([9], scale)) if workaround else quantized.add(x, x, scale, 0)
    assert_holds(total, [0])


@each_result
def _wrapping_where_large(expected: Rounded, case: Case) -> Rounded:
    x, y = case["x"], case["y"]
    product = np.abs((x.values - x.zero_point) * (y.values - y.zero_point))
    large = product * max(1.0, x.scale * y.scale / expected.scale) > 2**30
    return unchecked_where(large, expected)


@defect(
    op="quantized::mul",
    backends=ENGINES,
    condition="The product of two qint32 values, or a product counted in output steps, exceeds 32 bits.",
    symptom=Wrong(amend=_wrapping_where_large),
    workaround="Multiply the dequantized tensors.",
    operators=MUL,
    when=lambda case: "y" in case.arguments and (overflows(case) or case.options.get("wide")),
)
def mul_overflow(trigger: bool, workaround: bool = False) -> None:
    """mul wraps around where it should saturate."""
    x = qint32([100_000 if trigger else 1_000])
    if workaround:
        product = torch.quantize_per_tensor(x.dequantize() * x.dequantize(), 1024.0, 0, torch.qint32)
    else:
        product = quantized.mul(x, x, 1024.0, 0)
    assert_holds(product, [9_765_625 if trigger else 977])


@each_result
def _without_relu(expected: Rounded, case: Case) -> Rounded:
    x = case["x"]
    return replace(expected, real=x.real + np.rint(case["number"].real / x.scale) * x.scale)


@defect(
    op="quantized::add_scalar_relu.Tensor, quantized::add_scalar_relu_out.Tensor",
    backends=ENGINES,
    condition="The number is passed as a tensor, as tracing passes it.",
    symptom=Wrong(amend=_without_relu),
    workaround="Pass a Python number.",
    control_is_workaround=True,
    operators=("quantized::add_scalar_relu*.Tensor",),
    when=lambda case: True,
)
def add_scalar_relu_tensor_skips_relu(trigger: bool) -> None:
    """add_scalar_relu adds, and applies no ReLU."""
    add = quantized.add_scalar_relu.Tensor if trigger else quantized.add_scalar_relu.default
    assert_holds(add(quint8([0, 5]), torch.tensor(-2.0) if trigger else -2.0).dequantize(), [0, 3])


@defect(
    op="quantized::add, cat, batch_norm, the other norms and the activations with output qparams",
    backends=ENGINES,
    condition=(
        "A result is more than 2**31 steps above zero and the output's zero point is 128 or more, "
        "or as far below zero and the zero point is negative."
    ),
    symptom=Wrong(amend=wrapping_on_one_side),
    cpu=X86,
    workaround="Use an output scale that fits the results.",
    operators=(*ADD, *ACTIVATIONS, "quantized::*_norm*", "aten::quantized_batch_norm", "quantized::cat*"),
    when=overflows,
)
def saturation_wraps(trigger: bool, workaround: bool = False) -> None:
    """The vector kernels add the zero point after saturating to 32 bits, so the sum wraps around."""
    x = qint8(torch.full((128,), -100))
    assert_holds(quantized.add(x, x, 1.0 if workaround else 1e-8, -5 if trigger else 5), [-128] * 128)
