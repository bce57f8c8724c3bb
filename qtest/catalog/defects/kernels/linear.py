"""Known defects of the linear kernels, and those that they share with the convolutions."""

from dataclasses import replace

import numpy as np
import torch

from qtest.catalog.defects.kernels import in_models
from qtest.catalog.defects.kernels.predictions import (
    as_dense,
    beyond_32_bits,
    flattened,
    is_strided,
    overflows,
    with_earlier_activation,
)
from qtest.catalog.defects.kernels.saturation import pair_may_overflow, within_saturation
from qtest.defects import ENGINES, X86, Accepts, Crashes, Mutates, Severity, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_equal, assert_holds, must_keep, qint8, quantized, quint8
from qtest.operators import Arguments, Case, Rounded
from qtest.operators.layouts import read_as_dense

WEIGHTED = ("*quantized::*linear*", "*quantized::conv*", "sparse::qlinear*")
RECURRENT = ("*lstm*", "*gru*", "*_rnn_*", "*cell_params")


@defect(
    op="quantized::linear",
    backends=("qnnpack",),
    condition="The input's last dimension differs from the weight's. Dynamic and recurrent layers too.",
    symptom=Accepts(),
    operators=("quantized::linear", "quantized::linear_relu", "quantized::linear*_dynamic", *RECURRENT),
    when=lambda case: case.invalid == "wrong width",
)
def qnnpack_linear_wrong_width(trigger: bool) -> None:
    """linear accepts an input whose width does not match the weight."""
    packed = quantized.linear_prepack(qint8([[1, 1]]), None)
    with must_refuse(trigger):
        quantized.linear(quint8([[1] * (3 if trigger else 2)]), packed, 1.0, 0)


@defect(
    op="quantized::linear",
    backends=("x86", "fbgemm", "onednn"),
    condition="Activations above 127 meet weights beyond ±64, in a linear or convolution layer.",
    symptom=Wrong(amend=within_saturation),
    severity=Severity.LIMIT,
    cpu="Without VNNI.",
    workaround="Observe activations with `reduce_range=True`, as the default x86 qconfig does.",
    control_is_workaround=True,
    report="https://github.com/pytorch/pytorch/issues/50720",
    operators=WEIGHTED,
    when=pair_may_overflow,
)
def int16_saturation(trigger: bool) -> None:
    """The sum of each pair of products saturates at 16 bits. Torch states this as a limit."""
    value = 254 if trigger else 126
    packed = quantized.linear_prepack(qint8([[127, 127]]), None)
    assert_holds(quantized.linear(quint8([[value, value]]), packed, 254.0, 0), [value])


def biases_as_dense(case: Case) -> Arguments:
    if "biases" in case.arguments:
        return {"biases": [read_as_dense(bias) for bias in case["biases"]]}
    return as_dense(case, "bias")


def has_strided_bias(case: Case) -> bool:
    return any(bias and bias.layout == "strided" for bias in case.get("biases", [case.get("bias")]))


@defect(
    op="quantized::linear_prepack",
    backends=("onednn",),
    condition="The bias is not contiguous, in a linear or recurrent layer.",
    symptom=Wrong(as_if=biases_as_dense),
    workaround="Pack `bias.contiguous()`.",
    control_is_workaround=True,
    operators=("*quantized::linear*", *RECURRENT),
    when=has_strided_bias,
)
def onednn_strided_bias(trigger: bool) -> None:
    """A packed linear layer reads a strided bias as if it were dense."""
    bias = torch.arange(4.0)[::2]
    packed = quantized.linear_prepack(qint8([[1], [1]]), bias if trigger else bias.contiguous())
    assert_holds(quantized.linear(quint8([[0]], 1 / 64), packed, 1.0, 0), [0, 2])


def is_empty_above_two_dimensions(case: Case) -> bool:
    return "x" in case.arguments and case["x"].ndim > 2 and case["x"].shape[0] == 0


@defect(
    op="quantized::linear",
    backends=("onednn",),
    condition="The input of a static or dynamic layer is empty and has more than two dimensions.",
    symptom=Wrong(amend=flattened),
    workaround="Reshape the result.",
    operators=("quantized::linear*",),
    when=is_empty_above_two_dimensions,
)
def onednn_linear_empty_shape(trigger: bool, workaround: bool = False) -> None:
    """linear flattens the leading dimensions of an empty batch."""
    x = quint8(torch.ones(0 if trigger else 1, 3, 1))
    result = quantized.linear(x, quantized.linear_prepack(qint8([[1]]), None), 1.0, 0)
    assert_equal((result.reshape(*x.shape[:-1], 1) if workaround else result).shape, x.shape)


def _follows_another_output_scale(case: Case) -> bool:
    return case.earlier is not None and case.earlier.arguments.keys() == {"scale"}


def _counted_in_earlier_steps(expected: Rounded, case: Case) -> Rounded:
    assert case.earlier
    factor = expected.scale / case.earlier.arguments["scale"]
    return replace(expected, real=expected.real * factor, error=np.multiply(expected.error, factor))


@defect(
    op="quantized::linear",
    backends=("qnnpack",),
    condition="A packed linear or convolution weight is used again with only the output scale changed.",
    symptom=Wrong(amend=_counted_in_earlier_steps),
    workaround="Pack the weight again after changing a module's `scale`.",
    operators=("*quantized::linear*", "*quantized::conv*"),
    when=_follows_another_output_scale,
    models=in_models.STALE_OUTPUT_SCALE,
)
def qnnpack_stale_output_scale(trigger: bool, workaround: bool = False) -> None:
    """A packed weight keeps the output scale of its first call."""
    packed, x = quantized.linear_prepack(qint8([[1, 1]]), None), quint8([[20, 40]])
    quantized.linear(x, packed, 1.0 if trigger else 2.0, 0)
    if workaround:
        packed = quantized.linear_prepack(*quantized.linear_unpack(packed))
    assert_holds(quantized.linear(x, packed, 2.0, 0), [30])


def follows_another_fusion(case: Case) -> bool:
    earlier = case.earlier
    if earlier is None:
        return False
    return earlier.arguments.keys() == {"slope"} or (earlier.is_sibling and "scale" in earlier.call)


@defect(
    op="quantized::linear_relu",
    backends=("onednn",),
    condition="One packed weight is used, with the same quantization parameters, by linear operators "
    "that fuse different activations.",
    symptom=Wrong(as_if=lambda case: case.earlier.arguments, amend=with_earlier_activation),
    cpu=X86,
    workaround="Give each operator its own packed weight.",
    operators=("*quantized::linear", "quantized::linear_*relu", "quantized::linear_tanh"),
    when=follows_another_fusion,
)
def onednn_linear_stale_activation(trigger: bool, workaround: bool = False) -> None:
    """A packed linear weight keeps the activation of its first call."""
    packed, spare = (quantized.linear_prepack(qint8([[-1]]), None) for _ in range(2))
    x = quint8([[80]], 1 / 16)
    (quantized.linear if trigger else quantized.linear_relu)(x, spare if workaround else packed, 1.0, 10)
    assert_holds(quantized.linear_relu(x, packed, 1.0, 10), [10])


@defect(
    op="quantized::linear_dynamic",
    backends=("onednn",),
    condition="The packed weight has been used by a static linear operator before.",
    symptom=Crashes("SIGSEGV"),
    cpu=X86,
    workaround="Give each operator its own packed weight.",
    operators=("*quantized::linear*_dynamic",),
    when=lambda case: case.earlier and case.earlier.is_sibling,
)
def onednn_dynamic_after_static(trigger: bool, workaround: bool = False) -> None:
    """linear_dynamic kills the process when its weight has served a static call."""
    packed, spare = (quantized.linear_prepack(qint8([[1, 1]]), torch.zeros(1)) for _ in range(2))
    if trigger:
        quantized.linear(quint8([[1, 1]]), spare if workaround else packed, 1.0, 0)
    assert_holds(quantized.linear_dynamic(torch.tensor([[0.0, 255.0]]), packed), [255])


@defect(
    op="quantized::linear",
    backends=("x86", "fbgemm", "qnnpack"),
    condition="The result is more than 2^31 output steps from zero, in a linear or convolution layer.",
    symptom=Wrong(amend=beyond_32_bits),
    cpu=X86,
    workaround="Calibrate the output scale on data like the real input.",
    control_is_workaround=True,
    operators=WEIGHTED,
    when=overflows,
)
def requantization_overflow(trigger: bool) -> None:
    """A result far above the output range saturates at the low end."""
    packed = quantized.linear_prepack(qint8([[100]] * 40), None)
    assert_holds(quantized.linear(quint8([[100]]), packed, 1e-6 if trigger else 1e-3, 0), [255] * 40)


@defect(
    op="quantized::linear_prepack_fp16",
    backends=ENGINES,
    condition="A weight is beyond the range of float16.",
    symptom=Mutates("^weight"),
    workaround="Pack a clone.",
    operators=("*fp16*",),
    when=lambda case: "weight" in case.arguments and np.abs(case["weight"].values).max() > 65504,
)
def fp16_prepack_clamps_its_input(trigger: bool, workaround: bool = False) -> None:
    """Packing a weight as float16 saturates the caller's float32 tensor in place."""
    weight = torch.tensor([[1e6 if trigger else 1e3]])
    with must_keep(weight):
        torch.ops._quantized.wrapped_fbgemm_pack_gemm_matrix_fp16(weight.clone() if workaround else weight)


def _sparse_dynamic(bias: torch.Tensor) -> torch.Tensor:
    packed = torch.ops.sparse.qlinear_prepack(qint8(torch.zeros(len(bias), 4)), bias, 1, 4)
    result: torch.Tensor = torch.ops.sparse.qlinear_dynamic(torch.ones(1, 4), packed)
    return result


@defect(
    op="sparse::qlinear_dynamic",
    backends=("qnnpack",),
    condition="The bias is not contiguous.",
    symptom=Wrong(as_if=biases_as_dense),
    workaround="Pack `bias.clone()`.",
    control_is_workaround=True,
    operators=("sparse::qlinear_dynamic",),
    when=has_strided_bias,
)
def sparse_linear_strided_bias(trigger: bool) -> None:
    """The sparse linear layer reads a strided bias as if it were dense."""
    bias = torch.arange(4.0)[::2]
    assert_holds(_sparse_dynamic(bias if trigger else bias.clone()), [0, 2])


@defect(
    op="sparse::qlinear_dynamic",
    backends=("qnnpack",),
    condition="The bias starts at an address that is not a multiple of 16, as a slice may.",
    symptom=Crashes("SIGSEGV"),
    cpu=X86,
    workaround="Pack `bias.clone()`.",
    control_is_workaround=True,
    operators=("sparse::qlinear_dynamic",),
    when=lambda case: case["bias"] and case["bias"].layout == "offset",
)
def sparse_linear_unaligned_bias(trigger: bool) -> None:
    """The sparse linear layer kills the process on a bias that is a slice of a larger tensor."""
    bias = torch.ones(9)[1:]
    assert_holds(_sparse_dynamic(bias if trigger else bias.clone()), [1] * 8)


@defect(
    op="quantized::int4mm_packed_weight_cpu",
    backends=ENGINES,
    condition="The tensor of scales and zeros is not contiguous.",
    symptom=Wrong(as_if=lambda case: as_dense(case, "scales_and_offsets")),
    workaround="Pass it contiguous.",
    control_is_workaround=True,
    operators=("quantized::int4mm_packed_weight_cpu",),
    when=lambda case: is_strided(case, "scales_and_offsets"),
)
def int4mm_strided_scales(trigger: bool) -> None:
    """The 4-bit matrix product reads strided scales and zeros as if they were dense."""
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.full((16, 32), 9, dtype=torch.int32), 1)
    qparams = torch.stack([torch.ones(1, 16), torch.zeros(1, 16)]).permute(1, 2, 0)
    given = qparams if trigger else qparams.contiguous()
    assert_holds(
        quantized.int4mm_packed_weight_cpu(torch.ones(1, 32), packed, torch.tensor(32), given), [32] * 16
    )
