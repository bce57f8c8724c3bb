"""Known defects of single layers, which every flow that converts them inherits."""

import torch
from torch import nn

from qtest.catalog.defects.passes.checks import assert_right, pointwise
from qtest.defects import ENGINES, Raises, defect
from qtest.graph.symptoms import NOISE


@defect(
    op="eager, FX, TorchScript: Conv2d",
    backends=ENGINES,
    condition='A convolution has padding="same".',
    symptom=Raises(
        r"Expected a value of type 'List\[int\]' for argument 'padding'|don't have an op for quantized::conv"
    ),
    workaround="Give the padding in numbers.",
)
def conv_padding_same(trigger: bool) -> None:
    """A convolution whose padding is a word cannot be converted."""
    assert_right("eager_static", nn.Sequential(nn.Conv2d(4, 4, 3, padding="same" if trigger else 1)))


@defect(
    op="eager, FX, TorchScript: ReLU6, Hardtanh, clamp",
    backends=("qnnpack",),
    condition="A clamping operator follows a convolution, whose output is channels-last.",
    symptom=NOISE,
    workaround="Call contiguous() between the two, or use ReLU.",
)
def qnnpack_conv_relu6_model(trigger: bool) -> None:
    """Conv2d followed by ReLU6 gives noise, and so does MobileNetV2."""
    assert_right("eager_static", nn.Sequential(pointwise(), nn.ReLU6() if trigger else nn.ReLU()))


@defect(
    op="eager, FX, TorchScript: Linear",
    backends=ENGINES,
    condition="A linear layer gets a vector without a batch dimension.",
    symptom=Raises("should be larger than or equal to 2|rank should be >= 2"),
    workaround="Add a batch dimension.",
)
def linear_rejects_vector(trigger: bool) -> None:
    """A quantized linear layer refuses the 1-D input that the float one takes."""
    assert_right("eager_dynamic", nn.Sequential(nn.Linear(4, 32)), (4,) if trigger else (1, 4))


@defect(
    op="eager, FX: reference ConvTranspose",
    backends=ENGINES,
    condition="A reference transposed convolution is called with an output_size.",
    symptom=Raises("has no attribute 'dim'"),
    workaround="Give the module an output_padding instead.",
)
def reference_conv_transpose_output_size(trigger: bool) -> None:
    """The reference transposed convolutions raise when they are asked for an output size."""
    conv = torch.ao.nn.quantized.reference.ConvTranspose2d(1, 1, 2, stride=2)
    conv(torch.ones(1, 1, 3, 3), [7, 7] if trigger else None)
