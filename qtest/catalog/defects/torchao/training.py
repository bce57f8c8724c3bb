"""Known defects of quantization-aware training, of training in low precision, and of the optimizers."""

from typing import Any

import torch
from torch import nn

from qtest.catalog.defects.torchao.common import (
    MX_FORMATS,
    TORCHAO,
    UNGUARDED,
    assert_near,
    batch_of_matrices,
    fill_is,
    has_scattered_batch,
    quantized,
)
from qtest.catalog.torchao.training import ALL_IN_FLOAT
from qtest.defects import Raises, Wrong, defect
from qtest.defects.tensors import assert_holds
from qtest.reference.integer_schemes import Offset


def _gradient(fake_quantizer: nn.Module, x: torch.Tensor, of_output: float) -> Any:
    (of_output * fake_quantizer(x.requires_grad_())).sum().backward()
    return x.grad


def _offsets_as_zero_points(case: Any) -> dict[str, Any]:
    scale, offset = Offset((32,)).qparams(case["weight"].real, "float32")
    return {"weight_grid": (scale, offset.astype(int))}


@defect(
    op="Float8FakeQuantizer",
    needs=TORCHAO,
    condition="Always. Gradients below about a thousandth, divided by the scale, become zero.",
    symptom=Wrong(as_if=lambda case: {"narrowed": True}),
    operators=("QATConfig.float8*", "Float8Act*"),
    when=lambda case: True,
)
def qat_float8_gradients_vanish(trigger: bool) -> None:
    """Float8 QAT rounds the gradients to float8 without a scale of their own, which zeroes nearly all."""
    from torchao.quantization import qat

    config = (
        qat.Float8FakeQuantizeConfig() if trigger else qat.IntxFakeQuantizeConfig(torch.int8, "per_channel")
    )
    gradient = _gradient(qat.FakeQuantizerBase.from_config(config), torch.tensor([[0.5, 1]]), 0.125)
    assert_holds(gradient[0, 0], [0.125])


@defect(
    op="IntxFakeQuantizer",
    needs=TORCHAO,
    condition="A block is all zeros, as in a layer that starts from zero.",
    symptom=UNGUARDED,
    workaround="Give the fake quantizer an `eps`.",
    control_is_workaround=True,
    operators=("QATConfig.int*", "IntXQuantization*", "*Int4WeightQATQuantizer.*"),
    when=fill_is("zero_row"),
)
def qat_zero_block_gradient_underflows(trigger: bool) -> None:
    """The gradient of a block of zeros is multiplied by its scale of 1e-38 on the way, and underflows."""
    from torchao.quantization import qat

    config = qat.IntxFakeQuantizeConfig(torch.int8, "per_channel", scale_precision=torch.bfloat16)
    config.eps = None if trigger else 2.0**-20
    assert_holds(
        1024 * _gradient(qat.IntxFakeQuantizer(config), torch.zeros(1, 2).bfloat16(), 2.0**-10), [1, 1]
    )


@defect(
    op="IntxFakeQuantizer",
    needs=TORCHAO,
    condition="Weights are asymmetric, by channel or by group, with the default integer zero points.",
    symptom=Wrong(as_if=_offsets_as_zero_points),
    workaround="Use an unsigned dtype, with `zero_point_domain=FLOAT` and a float `zero_point_precision`.",
    control_is_workaround=True,
    operators=("QATConfig.asymmetric_weights",),
    when=lambda case: True,
)
def qat_asymmetric_weights_clip(trigger: bool) -> None:
    """Asymmetric QAT takes a float offset for an integer zero point, and clips the weights."""
    from torchao.quantization import ZeroPointDomain, qat

    config = qat.IntxFakeQuantizeConfig(torch.uint8, "per_channel", is_symmetric=False)
    if not trigger:
        config.zero_point_domain, config.zero_point_precision = ZeroPointDomain.FLOAT, torch.float32
    weight = torch.tensor([[-1.0, 1]])
    assert_near(qat.IntxFakeQuantizer(config)(weight), weight, 0.01)


@defect(
    op="aten::clamp, in torchao's fake quantizers",
    needs=TORCHAO,
    project="torch",
    since="2.14",
    condition="A value rounds to the lowest or the highest code, as half of the values do at 2 bits.",
    symptom=Wrong(as_if=lambda case: {"margin": 1}, instead="The two outermost codes count as clipped."),
    operators=(
        "fake_quantize_affine",
        "fake_quantize_affine_[tn]*",
        "QATConfig.*",
        "IntXQuantization*",
        "*QATQuantizer.*",
    ),
    when=lambda case: True,
)
def qat_gradient_stops_at_range_ends(trigger: bool) -> None:
    """clamp passes no gradient at its bounds, so QAT no longer trains the weights on the outermost codes."""
    from torchao.quantization.quant_primitives import _fake_quantize_affine

    x, one = torch.tensor([7.0 if trigger else 6.0], requires_grad=True), torch.ones(1)
    assert_holds(
        torch.autograd.grad(_fake_quantize_affine(x, (1,), one, 0 * one, torch.int8, -8, 7), x)[0], [1]
    )


@defect(
    op="MXFakeQuantizedLinear",
    needs=MX_FORMATS,
    condition="The layer has a bias.",
    symptom=Wrong(amend=lambda expected, case: {**expected, "bias": None}),
    operators=("QATConfig.mx",),
    when=lambda case: case["bias"],
)
def qat_mx_bias_is_not_trained(trigger: bool) -> None:
    """QAT for MX gives the bias no gradient."""
    from torchao.prototype.qat import MXFakeQuantizeConfig
    from torchao.quantization import qat

    config = MXFakeQuantizeConfig() if trigger else qat.IntxFakeQuantizeConfig(torch.int8, "per_channel")
    layer = quantized(nn.Linear(32, 2), qat.QATConfig(activation_config=config, weight_config=config))
    layer(torch.ones(1, 32)).sum().backward()
    assert layer.bias.grad is not None, "the bias has no gradient"


@defect(
    op="Int8MixedPrecisionTrainingConfig",
    needs="torchao.prototype.quantized_training",
    condition="`module_swap` is off, as it is by default.",
    symptom=Wrong(like=ALL_IN_FLOAT.reference),
    workaround="Set `module_swap=True`.",
    control_is_workaround=True,
    operators=("Int8MixedPrecisionTrainingConfig.subclass",),
    when=lambda case: True,
)
def int8_mixed_training_stays_in_float(trigger: bool) -> None:
    """Mixed-precision training in int8 computes everything in float."""
    from torchao.prototype.quantized_training import Int8MixedPrecisionTrainingConfig

    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[127, 0.25]])
    y = quantized(layer, Int8MixedPrecisionTrainingConfig(module_swap=not trigger))(torch.ones(1, 2))
    assert_holds(y, [127])


@defect(
    op="Adam8bit, Adam4bit, AdamFp8 and their AdamW forms",
    needs="torchao.optim",
    condition="`amsgrad` is set, a parameter has quantized moments, and the step is not compiled.",
    symptom=Raises("^NotImplementedError: OptimState.* dispatch: .*aten.maximum"),
    operators=("Adam*",),
    when=lambda case: case["options"].get("amsgrad"),
)
def low_bit_amsgrad_raises(trigger: bool) -> None:
    """The low-bit optimizers take `amsgrad`, and raise in the first step."""
    from torchao.optim import Adam8bit

    parameter = nn.Parameter(torch.ones(4096))
    parameter.grad = torch.ones(4096)
    with torch.compiler.set_stance("force_eager"):
        Adam8bit([parameter], amsgrad=trigger).step()


@defect(
    op="Float8Linear with scales by row",
    needs="torchao.float8",
    condition="The input or its gradient has three dimensions and is not contiguous.",
    symptom=Raises(r"^AssertionError: aten\.clone\.default with axiswise scaling is not supported"),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=("Float8Linear.rowwise*", "Float8TrainingOpConfig.linear"),
    when=has_scattered_batch,
)
def float8_rowwise_refuses_scattered_batch(trigger: bool) -> None:
    """Float8 training copies a batch that is not contiguous after the cast, which scales by row refuse."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    config = Float8LinearConfig.from_recipe_name("rowwise")
    model = convert_to_float8_training(nn.Sequential(nn.Linear(16, 16)), config=config)
    model(batch_of_matrices(scattered=trigger))


@defect(
    op="int8 and BitNet training",
    needs="torchao.prototype.quantized_training",
    condition="The input or its gradient has three dimensions and is not contiguous.",
    symptom=Raises("^RuntimeError: view size is not compatible"),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=(
        "Int8MixedPrecisionTrainingConfig.*",
        "Int8WeightOnlyQuantizedTrainingConfig.linear",
        "BitNetTrainingConfig.linear",
    ),
    when=has_scattered_batch,
)
def int8_training_refuses_scattered_batch(trigger: bool) -> None:
    """int8 training flattens a batch with `view`, which raises if it is not contiguous."""
    from torchao.prototype.quantized_training.int8 import Int8WeightOnlyQuantizedTrainingConfig

    layer = quantized(nn.Linear(16, 16), Int8WeightOnlyQuantizedTrainingConfig())
    layer(batch_of_matrices(scattered=trigger)).sum().backward()


@defect(
    op="QATConfig with an MX base config",
    needs=MX_FORMATS,
    condition="The input or its gradient has three dimensions and is not contiguous.",
    symptom=Raises("^RuntimeError: view size is not compatible"),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=("QATConfig.mx",),
    when=has_scattered_batch,
)
def mx_qat_refuses_scattered_batch(trigger: bool) -> None:
    """MX QAT flattens a batch with `view`, which raises if it is not contiguous."""
    from torchao.prototype.qat.mx import MXFakeQuantizeConfig, MXFakeQuantizedLinear

    config = MXFakeQuantizeConfig(block_size=16)
    MXFakeQuantizedLinear(16, 16, False, config, config)(batch_of_matrices(scattered=trigger))
