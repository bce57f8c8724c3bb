"""Known defects of the convolution kernels and modules."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.ao.nn import quantized as modules
from torch.ao.nn.quantized import reference

from qtest.catalog.defects.kernels import in_models
from qtest.catalog.defects.kernels.linear import biases_as_dense, follows_another_fusion, has_strided_bias
from qtest.catalog.defects.kernels.predictions import (
    layer_of,
    with_earlier_activation,
)
from qtest.catalog.operators.builders.layers import Conv
from qtest.catalog.operators.dynamic_conv import DynamicConv
from qtest.catalog.operators.fake_quantize import near_tie
from qtest.defects import ENGINES, Accepts, Crashes, Mutates, Raises, Severity, Wrong, defect, must_refuse
from qtest.defects.tensors import assert_holds, counting, must_keep, qint8, quantized, quint8
from qtest.operators import Arguments, Case, Close, Rounded, Tensor
from qtest.operators.layouts import read_as_dense
from qtest.operators.tensors import along
from qtest.reference.dynamic import grid

TRANSPOSED = (
    "*::conv_transpose?d",
    "*::conv_transpose?d_dynamic",
    "nn.quantized.ConvTranspose?d",
    "*.dynamic.ConvTranspose?d",
)
ON_X86 = "The x86 engine has it where it calls oneDNN: with VNNI, for symmetric weights."


def _packed(weight: torch.Tensor, bias: torch.Tensor | None = None, stride: int = 1) -> Any:
    return quantized.conv2d_prepack(weight, bias, [stride] * 2, [0, 0], [1, 1], 1)


def _packed_transposed(weight: torch.Tensor) -> Any:
    return quantized.conv_transpose2d_prepack(weight, None, [1, 1], [0, 0], [0, 0], [1, 1], 1)


def _fbgemm_weight(values: torch.Tensor) -> torch.Tensor:
    """With a zero point, so that the x86 engine calls FBGEMM on every CPU."""
    return qint8(values + 1, zero_point=1)


def _one(channels: int = 1) -> torch.Tensor:
    return torch.ones(1, channels, 1, 1)


@defect(
    op="quantized::conv2d",
    backends=("x86", "fbgemm", "qnnpack"),
    condition="The stride or the number of groups is 0, in a convolution of any rank.",
    symptom=(Crashes("SIGFPE"), Accepts()),
    severity=Severity.CRASH,
    operators=("quantized::conv*",),
    when=lambda case: case.invalid in ("zero stride", "zero groups"),
)
def conv_zero_stride(trigger: bool) -> None:
    """Packing does not check the stride, so a convolution with stride 0 kills the process."""
    with must_refuse(trigger):
        quantized.conv2d(quint8(_one()), _packed(_fbgemm_weight(_one()), stride=0 if trigger else 1), 1.0, 0)


@defect(
    op="quantized::conv2d_prepack",
    backends=("x86", "onednn"),
    condition="The bias is not contiguous, in a convolution of any kind.",
    symptom=Wrong(as_if=biases_as_dense),
    cpu=ON_X86,
    workaround="Pack `bias.contiguous()`.",
    control_is_workaround=True,
    operators=("*quantized::conv*",),
    when=has_strided_bias,
)
def onednn_conv_strided_bias(trigger: bool) -> None:
    """A packed convolution reads a strided bias as if it were dense."""
    bias = torch.arange(4.0)[::2]
    packed = _packed(qint8(torch.ones(2, 1, 1, 1)), bias if trigger else bias.contiguous())
    assert_holds(quantized.conv2d(quint8(_one()), packed, 1.0, 0), [1, 3])


@defect(
    op="quantized::conv2d_relu",
    backends=("x86", "onednn"),
    condition="One packed weight is used, with the same quantization parameters, both with and without ReLU.",
    symptom=Wrong(amend=with_earlier_activation),
    cpu=ON_X86,
    workaround="Give each operator its own packed weight.",
    operators=("*quantized::conv[23]d*", "quantized::conv1d*"),
    when=lambda case: follows_another_fusion(case) and "dynamic" not in case.operator,
)
def onednn_conv_stale_activation(trigger: bool, workaround: bool = False) -> None:
    """A packed convolution weight keeps the activation of its first call."""
    packed, x = _packed(qint8(-_one())), quint8(5 * _one())
    first = _packed(qint8(-_one())) if workaround else packed
    (quantized.conv2d if trigger else quantized.conv2d_relu)(x, first, 1.0, 10)
    assert_holds(quantized.conv2d_relu(x, packed, 1.0, 10), [10])


def _has_one_slice_and_channel(case: Case) -> bool:
    if case.invalid or "x" not in case.arguments:
        return False
    outputs, inputs, *_ = case["weight"].shape
    return bool(case["x"].shape[2] == inputs == 1 and case["padding"][0] > 0 and outputs > case["groups"])


@defect(
    op="quantized::conv3d",
    backends=("x86", "onednn"),
    condition="The input is 1 deep and padded in depth, and each group turns one channel into several.",
    symptom=Wrong("off by", unpredictable="What oneDNN's AVX-512 kernel computes instead is not known."),
    cpu=f"With AVX-512. {ON_X86}",
    workaround="Use the qnnpack engine.",
    operators=("quantized::conv3d*",),
    when=_has_one_slice_and_channel,
)
def onednn_conv3d_single_slice(trigger: bool, workaround: bool = False) -> None:
    """conv3d gives wrong results where most of its kernel lies in the depth padding."""
    if workaround:
        torch.backends.quantized.engine = "qnnpack"
    x, weight = counting(1, 2, 1 if trigger else 3, 3, 3) % 5, counting(4, 1, 3, 3, 3) % 3
    packed = quantized.conv3d_prepack(qint8(weight), None, [1] * 3, [1] * 3, [1] * 3, 2)
    expected = torch.conv3d(x.float(), weight.float(), padding=1, groups=2)
    assert_holds(quantized.conv3d(quint8(x + 3, zero_point=3), packed, 1.0, 0), expected.flatten().tolist())


def _addend_is_channels_last(case: Case) -> bool:
    _, channels, height, width = case["other"].shape
    return case["other"].layout == "channels_last" or 1 in (channels, height * width)


@defect(
    op="quantized::conv2d_add",
    backends=("onednn",),
    condition="The addend is channels-last, as the output of another convolution is.",
    symptom=Mutates("^other"),
    workaround="Pass a clone if the addend is used again.",
    operators=("quantized::conv2d_add*", "*.ConvAdd*"),
    when=_addend_is_channels_last,
)
def conv_add_overwrites_addend(trigger: bool, workaround: bool = False) -> None:
    """conv2d_add writes its result over the tensor that it adds."""
    layout = torch.channels_last if trigger else torch.contiguous_format
    x, other = quint8(torch.ones(1, 1, 1, 2)), quint8(counting(1, 2, 1, 2)).contiguous(memory_format=layout)
    with must_keep(other):
        addend = other.clone() if workaround else other
        quantized.conv2d_add(x, addend, _packed(qint8(torch.ones(2, 1, 1, 1))), 1.0, 0)


def _has_unequal_channels(case: Case) -> bool:
    inputs, outputs = case["weight"].shape[0] // case["groups"], case["weight"].shape[1]
    return bool(inputs != outputs and min(inputs, outputs) > 1)


def _with_channel_counts_swapped(case: Case) -> Arguments:
    """The two channel dimensions are swapped twice, each time with their sizes mixed up."""
    weight, groups = case["weight"], case["groups"]
    mistaken = groups, weight.shape[1], weight.shape[0] // groups, -1
    scrambled = weight.values.reshape(mistaken).swapaxes(1, 2).reshape(mistaken).swapaxes(1, 2)
    return {"weight": replace(weight, values=scrambled.reshape(weight.shape))}


@defect(
    op="quantized::conv_transpose2d",
    backends=("x86", "onednn"),
    condition="The numbers of input and output channels per group differ, and both are above 1.",
    symptom=Wrong(as_if=_with_channel_counts_swapped),
    cpu=ON_X86,
    workaround="Use the qnnpack engine.",
    operators=TRANSPOSED,
    when=lambda case: not case.invalid and _has_unequal_channels(case),
    models=in_models.TRANSPOSED_WEIGHT_SCRAMBLED,
)
def onednn_conv_transpose_channels(trigger: bool, workaround: bool = False) -> None:
    """A transposed convolution that changes the number of channels scrambles its weight."""
    if workaround:
        torch.backends.quantized.engine = "qnnpack"
    weight = counting(2, 3 if trigger else 2, 1, 1)
    result = quantized.conv_transpose2d(quint8(_one(2)), _packed_transposed(qint8(weight)), 1.0, 0)
    assert_holds(result, weight.sum(0).flatten().tolist())


def _takes_direct_path(case: Case) -> bool:
    """FBGEMM's own test for its direct kernel."""
    if case.invalid or case["weight"].ndim != 4:
        return False
    inputs, outputs, height, width = case["weight"].shape
    plain = case["groups"] == 1 and not any(case["padding"]) and max(case["dilation"]) == 1
    return bool(
        plain and inputs % 8 == outputs % 8 == 0 and height == 2 and width <= 6 and max(case["stride"]) <= 2
    )


def _right_in_first_row(expected: Rounded | Close, case: Case) -> Rounded | Close:
    """The other rows of the first image are written in the wrong places, and the other images not at all."""
    image, _, row, _ = np.indices(np.shape(expected.real))
    return replace(expected, error=np.where((image == 0) & (row == 0), expected.error, np.inf))


@defect(
    op="quantized::conv_transpose2d",
    backends=("x86", "fbgemm"),
    condition="The kernel is 2 high and at most 6 wide, strides are 1 or 2, both channel counts are "
    "multiples of 8, there is no padding, dilation or grouping, and the input has more than one row in all.",
    symptom=Wrong(amend=_right_in_first_row),
    workaround="Use a channel count that is no multiple of 8.",
    control_is_workaround=True,
    operators=TRANSPOSED,
    when=lambda case: _takes_direct_path(case) and case["x"].shape[0] * case["x"].shape[2] > 1,
)
def fbgemm_direct_conv_transpose(trigger: bool) -> None:
    """The 2x2 transposed convolution that upsamples in a U-Net gives wrong results."""
    channels = 8 if trigger else 7
    x, weight = counting(2, channels, 3, 3) % 5, counting(channels, channels, 2, 2) % 3
    result = quantized.conv_transpose2d(quint8(x), _packed_transposed(_fbgemm_weight(weight)), 1.0, 0)
    assert_holds(result, torch.conv_transpose2d(x.float(), weight.float()).flatten().tolist())


@defect(
    op="quantized::conv_transpose2d",
    backends=("x86", "fbgemm"),
    condition="The batch is empty, and the weight is as `fbgemm_direct_conv_transpose` describes.",
    symptom=Crashes("SIGSEGV"),
    workaround="Use a channel count that is no multiple of 8.",
    operators=TRANSPOSED,
    when=lambda case: _takes_direct_path(case) and case["x"].shape[0] == 0,
)
def fbgemm_direct_conv_empty_batch(trigger: bool, workaround: bool = False) -> None:
    """A 2x2 transposed convolution kills the process on an empty batch."""
    channels = 7 if workaround else 8
    packed = _packed_transposed(_fbgemm_weight(torch.ones(channels, channels, 2, 2)))
    quantized.conv_transpose2d(quint8(torch.ones(0 if trigger else 1, channels, 1, 1)), packed, 1.0, 0)


@defect(
    op="quantized::conv_transpose2d_unpack",
    backends=("x86", "fbgemm"),
    condition="The weight has the shape that `fbgemm_direct_conv_transpose` describes.",
    symptom=Wrong(r"^result\[0\].*off by", unpredictable="The weight's integers are uninitialized memory."),
    workaround="Use a channel count that is no multiple of 8.",
    control_is_workaround=True,
    operators=("quantized::conv_transpose2d_unpack",),
    when=_takes_direct_path,
)
def fbgemm_direct_conv_unpack(trigger: bool) -> None:
    """Unpacking a 2x2 transposed convolution returns another weight than was packed."""
    channels = 8 if trigger else 7
    # The result is stale memory, which the last weight would often still fill by chance.
    weights = [_fbgemm_weight((counting(channels, channels, 2, 2) + shift) % 101) for shift in range(8)]
    packed = [_packed_transposed(weight) for weight in weights]
    for weight, each in zip(weights, packed, strict=True):
        assert_holds(quantized.conv_transpose2d_unpack(each)[0], weight.int_repr().flatten().tolist())


@defect(
    op="quantized::conv_transpose3d",
    backends=("qnnpack",),
    condition="The input or the kernel is more than 1 deep, or the depth is padded.",
    symptom=(
        Wrong("off by", unpredictable="The result is uninitialized memory."),
        Crashes("SIGABRT|SIGSEGV"),
    ),
    workaround="Use the onednn engine, if your build has it.",
    operators=tuple(pattern.replace("?", "3") for pattern in TRANSPOSED),
    when=lambda case: (
        not case.invalid and case["x"].shape[2] * case["weight"].shape[2] + case["padding"][0] > 1
    ),
    corrupts=True,
    models=in_models.TRANSPOSED_3D_UNWRITTEN,
)
def qnnpack_conv_transpose3d(trigger: bool, workaround: bool = False) -> None:
    """conv_transpose3d computes one depth slice, and leaves the others unwritten."""
    others = set(torch.backends.quantized.supported_engines) & {"onednn"}
    for engine in others if workaround else ["qnnpack"]:
        torch.backends.quantized.engine = engine
        weight, ones, zeros = counting(1, 1, 2 if trigger else 1, 2, 2) + 1, [1] * 3, [0] * 3
        packed = quantized.conv_transpose3d_prepack(qint8(weight), None, ones, zeros, zeros, ones, 1)
        result = quantized.conv_transpose3d(quint8(torch.ones(1, 1, 1, 1, 1)), packed, 1.0, 0)
        assert_holds(result, weight.flatten().tolist())


def _clipped_to_input_range(**arguments: Any) -> Close:
    x: Tensor = arguments["x"]
    exact = DynamicConv(Conv(x.ndim - 2, "output_padding" in arguments)).reference(**arguments)
    step, lowest, _ = grid(x.real, arguments["reduce_range"])
    # The output fills all eight bits, even where the input was kept to seven.
    return replace(exact, real=np.clip(exact.real, lowest, lowest + 255 * step))


@defect(
    op="quantized::conv2d_dynamic",
    backends=ENGINES,
    condition="The output of a dynamic convolution of any kind leaves the range of its input.",
    symptom=Wrong(like=_clipped_to_input_range),
    workaround="Quantize convolutions statically.",
    operators=("quantized::conv*_dynamic", "nn.quantized.dynamic.Conv*"),
    when=lambda case: True,
)
def dynamic_conv_output_range(trigger: bool, workaround: bool = False) -> None:
    """A dynamic convolution clips its output to the range of its input."""
    channels = 8 if trigger else 1
    x, packed = _one(channels), _packed(qint8(_one(channels)))
    result = (
        quantized.conv2d(quint8(x), packed, 1.0, 0)
        if workaround
        else quantized.conv2d_dynamic(x, packed, False)
    )
    assert_holds(result, [channels])


def _clipped_to_dense_range(case: Case) -> Arguments:
    x, seen = case["x"], read_as_dense(case["x"]).values
    return {"x": replace(x, values=np.clip(x.values, seen.min(initial=0), seen.max(initial=0))), "given": x}


def _up_to_the_grids_ends(expected: Close, case: Case) -> Close:
    """A grid of seven bits, or of the least scale, has room beyond the range that it was made for."""
    x = case["x"].real
    step, lowest, _ = grid(x, case["reduce_range"])
    kept = np.abs(np.clip(case["given"].real, lowest, lowest + 255 * step) - x)
    kept = np.where(kept > step / 2, kept + step, 0)
    doubt = layer_of(case).product(kept, np.abs(case["weight"].real), case.arguments)
    return replace(expected, error=expected.error + np.where(doubt > 0, doubt + step, 0))


@defect(
    op="quantized::conv2d_dynamic",
    backends=("x86", "fbgemm"),
    condition="The input of a dynamic convolution is a slice with gaps.",
    symptom=Wrong(as_if=_clipped_to_dense_range, amend=_up_to_the_grids_ends),
    workaround="Pass `x.contiguous()`.",
    control_is_workaround=True,
    operators=("quantized::conv*_dynamic",),
    when=lambda case: case["x"].layout == "strided",
)
def dynamic_conv_strided_input(trigger: bool) -> None:
    """A dynamic convolution finds the range of a strided input in the wrong memory."""
    x = torch.tensor([[[[0.0, 1.0, 255.0, 1.0]]]])[..., ::2]
    result = quantized.conv2d_dynamic(
        x if trigger else x.contiguous(), _packed(_fbgemm_weight(_one())), False
    )
    assert_holds(result, [0, 255])


@defect(
    op="torch.ao.nn.quantized.Conv2d",
    backends=ENGINES,
    condition="A quantized convolution module of any kind is pickled, as by `torch.save(model)`.",
    symptom=Raises("^AttributeError.*(_backward_hooks|_modules)"),
    workaround="Save the state dict.",
    report="https://github.com/pytorch/pytorch/issues/25137",
    operators=("nn.*quantized.Conv*", "nn.quantized.dynamic.Conv*"),
    when=lambda case: case["route"] == "pickle",
)
def conv_pickle(trigger: bool, workaround: bool = False) -> None:
    """A quantized convolution cannot be called after torch.save and torch.load."""
    module, saved = modules.Conv2d(1, 1, 1) if trigger else modules.Linear(1, 1), io.BytesIO()
    torch.save(module.state_dict() if workaround else module, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    if workaround:
        module.load_state_dict(loaded)
    (module if workaround else loaded)(quint8(_one()))


def _rounded_along_axis_0(expected: Close, case: Case) -> Close:
    """A weight that then lies near a tie may go either way."""
    weight, layer = replace(case["weight"], axis=0), layer_of(case)
    scale, zero_point = (along(each, 0, weight.ndim) for each in (weight.scale, weight.zero_point))
    steps = case["floats"].real / scale
    change = (
        replace(weight, values=np.clip(np.rint(steps) + zero_point, -128, 127)).real - case["weight"].real
    )
    x = case["x"].real
    doubt = layer.product(np.abs(x), near_tie(steps) * scale, case.arguments)
    return Close(expected.real + layer.product(x, change, case.arguments), np.add(expected.error, doubt))


@defect(
    op="torch.ao.nn.quantized.reference.ConvTranspose2d",
    backends=ENGINES,
    condition="A state dict with a channel axis other than 0 is loaded into a newly built reference module.",
    symptom=(Wrong(amend=_rounded_along_axis_0), Raises("(?i)length of (scales|zero_points)")),
    workaround="Set `weight_axis_int` after loading.",
    operators=("nn.quantized.reference.ConvTranspose*",),
    when=lambda case: case["route"] == "state_dict" and case["weight"].axis == 1,
)
def reference_module_loses_axis(trigger: bool, workaround: bool = False) -> None:
    """A reference module quantizes its weight along axis 0 after loading a state dict that says otherwise."""
    qparams: dict[str, Any] = {
        "scale": torch.tensor([1.0, 0.01]),
        "zero_point": torch.zeros(2, dtype=torch.int32),
    }
    qparams |= {"qscheme": torch.per_channel_affine, "dtype": torch.qint8, "axis": int(trigger)}
    saved, loaded = (reference.ConvTranspose2d(2, 2, 1, weight_qparams=each) for each in (qparams, None))
    saved.weight.data.fill_(0.25)
    loaded.load_state_dict(saved.state_dict())
    if workaround:
        loaded.weight_axis_int = 1
    assert_holds(loaded.get_weight() - saved.get_weight(), [0] * 4)
