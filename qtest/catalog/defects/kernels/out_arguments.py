"""Known defects of the out= overloads."""

from dataclasses import replace
from typing import Any

import torch

from qtest.catalog.defects.kernels.predictions import (
    each_result,
)
from qtest.defects import ENGINES, Accepts, Crashes, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds, quint8
from qtest.operators import Case


def _left_unwritten(case: Case) -> bool:
    return "number" not in case.arguments or case["number"].real > 0


@defect(
    op="out= of aten::mean, std, hardtanh, adaptive_avg_pool3d and quantized::mul_scalar_relu",
    backends=ENGINES,
    condition="Always; for mul_scalar_relu, if the factor is positive.",
    symptom=Wrong(amend=lambda expected, case: [expected[0], case["out"]]),
    workaround="Use the returned tensor.",
    control_is_workaround=True,
    operators=(
        "aten::mean.out",
        "aten::std.correction_out",
        "aten::hardtanh.out",
        "aten::adaptive_avg_pool3d.out",
        "quantized::mul_relu.Scalar_out",
        "quantized::mul_scalar_relu_out*",
    ),
    when=_left_unwritten,
)
def out_left_unwritten(trigger: bool) -> None:
    """Several out= overloads return a new tensor and leave `out` as it was."""
    out = quint8(9)
    returned = torch.mean(quint8([1, 3]), 0, out=out)
    assert_holds(out if trigger else returned, [2])


@each_result
def _with_stale_qparams(expected: Any, case: Case) -> Any:
    return replace(expected, scale=case["out"].scale, zero_point=case["out"].zero_point)


@defect(
    op="aten::index_select.out, aten::reflection_pad2d.out",
    backends=ENGINES,
    condition="`out` has another scale or zero point than the input.",
    symptom=Wrong(amend=_with_stale_qparams),
    workaround="Make `out` with the input's qparams.",
    control_is_workaround=True,
    operators=("aten::index_select.out", "aten::reflection_pad2d.out"),
    when=lambda case: case.options.get("other_qparams"),
)
def out_keeps_stale_qparams(trigger: bool) -> None:
    """Integers are copied into `out` without their qparams, so they stand for other values."""
    out = quint8([0], 2.0 if trigger else 1.0)
    torch.index_select(quint8([3, 4]), 0, torch.tensor([1]), out=out)
    assert_holds(out.dequantize(), [4])


@defect(
    op="aten::cat.out",
    backends=ENGINES,
    condition="The list of tensors is empty.",
    symptom=Crashes("SIGSEGV"),
    operators=("aten::cat.out",),
    when=lambda case: not case["pieces"],
)
def cat_out_of_nothing(trigger: bool) -> None:
    """cat with a quantized `out` reads the first tensor of an empty list."""
    with must_refuse(trigger):
        torch.ops.aten.cat.out([] if trigger else [quint8([1])], out=quint8([0]))


@defect(
    op="aten::reflection_pad1d.out",
    backends=ENGINES,
    condition="The padding is as wide as the input, or wider.",
    symptom=Accepts(),
    workaround="Use the overload without `out`.",
    operators=("aten::reflection_pad1d.out",),
    when=lambda case: case.invalid == "padding as wide as the input",
)
def reflection_pad_out_unchecked(trigger: bool, workaround: bool = False) -> None:
    """reflection_pad1d.out does not check its padding, and reads outside the row."""
    x, padding = quint8([[1, 2, 3]]), 3 if trigger else 2
    with must_refuse(trigger):
        if workaround:
            torch.ops.aten.reflection_pad1d(x, [padding, 0])
        else:
            torch.ops.aten.reflection_pad1d.out(x, [padding, 0], out=quint8([[0] * (3 + padding)]))
