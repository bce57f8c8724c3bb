"""Known defects of the layers that ``quantize_`` makes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.catalog.defects.torchao.common import (
    MX_FORMATS,
    TORCHAO,
    assert_near,
    batch_of_matrices,
    has_scattered_batch,
    quantized,
)
from qtest.defects import Raises, Wrong, defect
from qtest.defects.tensors import assert_holds


def _bad_shape(shape: str = r"[\d, -]+") -> Raises:
    return Raises(rf"^RuntimeError: shape '\[{shape}\]' is invalid for input of size")


def _column_scales_on_outputs(case: Any) -> dict[str, Any]:
    peaks = abs(case["weight"].real).max(0)
    return {"weight_factors": peaks[:, None] / peaks}


@defect(
    op="F.linear with a quantized weight",
    needs=TORCHAO,
    condition="The bias, or every argument, is passed by keyword.",
    symptom=(Wrong(as_if=lambda case: {"bias": None}), Raises("^IndexError: tuple index out of range")),
    workaround="Pass the arguments by position.",
    control_is_workaround=True,
    operators=("*Config.*.linear",),
    when=lambda case: case.options.get("call") in ("keyword_bias", "keywords"),
)
def linear_drops_keywords(trigger: bool) -> None:
    """F.linear(x, weight, bias=b) drops the bias when the weight is int8, intx, int4, float8 or NF4."""
    from torchao.quantization import Int8Tensor, PerRow

    x, weight, bias = torch.zeros(1, 2), Int8Tensor.from_hp(torch.ones(1, 2), PerRow()), torch.tensor([100.0])
    assert_holds(F.linear(x, weight, bias=bias) if trigger else F.linear(x, weight, bias), [100])


@defect(
    op="Int8DynamicActivationInt8WeightConfig",
    needs=TORCHAO,
    condition="The weight's granularity is `PerRow(0)`. A layer that is not square raises.",
    symptom=(Wrong(as_if=_column_scales_on_outputs), Raises("^RuntimeError: The size of tensor a")),
    workaround="Give the weight a scale for each output, with `PerRow()`.",
    control_is_workaround=True,
    operators=("Int8*Config.per_column.linear",),
    when=lambda case: True,
)
def int8_column_scales_on_outputs(trigger: bool) -> None:
    """An int8 weight may have a scale for each input, and linear applies those to the outputs."""
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, PerRow

    layer, granularity = nn.Linear(2, 2, bias=False), [PerRow(), PerRow(0 if trigger else -1)]
    layer.weight.data = torch.tensor([[1.0, 10], [1, 10]])
    config = Int8DynamicActivationInt8WeightConfig(granularity=granularity, set_inductor_config=False)
    assert_near(quantized(layer, config)(torch.ones(2)), torch.tensor([11.0, 11]), 0.02)


@defect(
    op="Int8StaticActivationInt8WeightConfig, Float8StaticActivationFloat8WeightConfig",
    needs=TORCHAO,
    condition="An input has another rank than the one scale that was given for it.",
    symptom=Raises("^AssertionError: in from_hp: assert scale.ndim == hp_tensor.ndim"),
    workaround="Reshape the input to the rank of the scale.",
    control_is_workaround=True,
    operators=("*StaticActivation*.linear",),
    when=lambda case: case["x"].ndim != 2,
)
def static_linear_fixes_input_rank(trigger: bool) -> None:
    """A statically quantized linear layer takes inputs of one rank only."""
    from torchao.quantization import Int8StaticActivationInt8WeightConfig, PerTensor

    config = Int8StaticActivationInt8WeightConfig(
        torch.ones(1, 1), None, PerTensor(), set_inductor_config=False
    )
    x = torch.ones(2, 3, 4)
    quantized(nn.Linear(4, 2), config)(x if trigger else x.flatten(0, 1))


@defect(
    op="F.linear with quantized activations",
    needs=TORCHAO,
    condition="The batch is empty, as it is for an expert that gets no token.",
    symptom=Raises(
        r"^(IndexError: am(in|ax)\(\): Expected|ZeroDivisionError|TypeError: .*'Tensor' and 'NoneType')"
    ),
    operators=("*Activation*.linear", "Stretched*.linear"),
    when=lambda case: not case["x"].values.size,
)
def quantized_activations_refuse_empty_batch(trigger: bool) -> None:
    """A linear layer that quantizes its input raises on an empty batch."""
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig

    quantized(nn.Linear(32, 2), Int8DynamicActivationIntxWeightConfig())(torch.ones(0 if trigger else 1, 32))


@defect(
    op="Float8StaticActivationFloat8WeightConfig",
    needs=TORCHAO,
    condition="The layer has one input, and one scale for its weight.",
    symptom=Raises("^AssertionError: Input tensor must be rowwise block size"),
    operators=("Float8Static*.linear",),
    when=lambda case: case["weight"].shape[1] == 1,
)
def float8_single_input_taken_for_rowwise(trigger: bool) -> None:
    """A float8 weight with one column is taken for one with scales by row, and its input is refused."""
    from torchao.prototype.quantization.quant_api import Float8StaticActivationFloat8WeightConfig

    config = Float8StaticActivationFloat8WeightConfig(
        act_quant_scale=torch.ones(1, 1), set_inductor_config=False
    )
    inputs = 1 if trigger else 2
    quantized(nn.Linear(inputs, 2), config)(torch.ones(3, inputs))


@defect(
    op="MXTensor: t",
    needs=MX_FORMATS,
    condition="An MXFP4 weight has one row.",
    symptom=_bad_shape(),
    operators=("MXDynamic*.fp4.linear",),
    when=lambda case: case["weight"].shape[0] == 1,
)
def mxfp4_single_row_transpose(trigger: bool) -> None:
    """The transpose of one packed row counts as contiguous, so the wrong dimension is unpacked."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    x = torch.ones(1 if trigger else 2, 32)
    assert_near(MXTensor.to_mx(x, torch.float4_e2m1fn_x2, is_swizzled_scales=True).t().dequantize(), x.T)


@defect(
    op="MXTensor.to_mx, NVFP4Tensor.to_nvfp4",
    needs=MX_FORMATS,
    condition="A batch of matrices has swizzled scales, and their rows are no multiple of 128.",
    symptom=_bad_shape(r"\d+, \d+, \d+"),
    operators=("MXTensor.to_mx.float8_e4m3fn_*", "NVFP4Tensor.to_nvfp4.swizzled"),
    when=lambda case: case["x"].ndim == 3,
)
def swizzle_pads_batch_as_one(trigger: bool) -> None:
    """Swizzling pads the scales of a batch as one matrix, and then reshapes them as if each were padded."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    MXTensor.to_mx(torch.ones(2, 4 if trigger else 128, 32), torch.float8_e4m3fn, is_swizzled_scales=True)


@defect(
    op="SmoothQuantConfig",
    needs="torchao.prototype.smoothquant",
    condition="`use_running_absmax` is set, and the base config is static.",
    symptom=Raises("^AttributeError: 'NoneType' object has no attribute 'detach'"),
    workaround="Leave `use_running_absmax` off.",
    control_is_workaround=True,
    operators=("SmoothQuantConfig.static",),
    when=lambda case: case["running"],
)
def smoothquant_running_static(trigger: bool) -> None:
    """SmoothQuant's running observer gives a static config no scale, and converting raises."""
    from torchao.prototype.smoothquant import SmoothQuantConfig
    from torchao.quantization import Int8StaticActivationInt8WeightConfig, PerTensor

    base = Int8StaticActivationInt8WeightConfig(granularity=PerTensor(), set_inductor_config=False)
    observed = quantized(nn.Linear(4, 2), SmoothQuantConfig(base, "prepare", use_running_absmax=trigger))
    observed(torch.ones(3, 4))
    quantized(observed, SmoothQuantConfig(base, "convert"))


@defect(
    op="F.linear with an MXTensor or NVFP4Tensor",
    needs=MX_FORMATS,
    condition="The input has three dimensions and is not contiguous.",
    symptom=Raises(r"^NotImplementedError: (MX|NVFP4)Tensor dispatch: .*aten\.expand"),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=("MXDynamic*.linear", "NVFP4*Config.*.linear"),
    when=has_scattered_batch,
)
def mx_linear_refuses_scattered_batch(trigger: bool) -> None:
    """A batch that is not contiguous makes torch expand the weight, which MX and NVFP4 do not implement."""
    from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig

    with torch.no_grad():
        quantized(nn.Linear(16, 16), NVFP4WeightOnlyConfig())(batch_of_matrices(scattered=trigger))
