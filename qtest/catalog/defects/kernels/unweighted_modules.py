"""Known defects of the activation, normalization and embedding modules."""

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized as modules

from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.defects.tensors import assert_holds, quint8


@defect(
    op="torch.ao.nn.quantized.ELU, Sigmoid, Softmax and PReLU",
    backends=ENGINES,
    condition="The module is restored from its state dict.",
    symptom=(Wrong(r"q_scale\(\) is 1\.0,"), Raises("failed to create QNNPACK sigmoid operator")),
    workaround="Save the whole module, or script it.",
    operators=("*.ELU", "*.Sigmoid", "*.Softmax", "*.PReLU"),
    when=lambda case: case["route"] == "state_dict",
)
def activation_state_dict_is_empty(trigger: bool) -> None:
    """These modules keep their qparams, and PReLU its weight, out of the state dict."""
    kind = modules.ELU if trigger else modules.Hardswish
    restored = kind(1.0, 0)
    restored.load_state_dict(kind(0.5, 3).state_dict())
    assert restored(quint8([1])).q_scale() == 0.5


@defect(
    op="torch.ao.nn.quantized.InstanceNorm1d, 2d and 3d",
    backends=ENGINES,
    condition="The float module has track_running_stats=True.",
    symptom=Wrong("int_repr"),
    workaround="Replace it with the BatchNorm that has the same statistics.",
    operators=("*.InstanceNorm?d.tracking",),
    when=lambda case: True,
)
def instance_norm_drops_running_stats(trigger: bool) -> None:
    """The quantized module uses the statistics of each image, where the float one used running ones."""
    floating = nn.InstanceNorm1d(1, track_running_stats=trigger).eval()
    floating.activation_post_process = quantization.FixedQParamsObserver(1.0, 10)
    x = quint8([[[2, 4]]])
    expected = floating(x.dequantize()).round().flatten().tolist()
    assert_holds(modules.InstanceNorm1d.from_float(floating)(x).dequantize(), expected)


@defect(
    op="torch.ao.nn.quantized.Embedding.from_float",
    backends=ENGINES,
    condition="The qconfig is of 4 bits.",
    symptom=(Wrong(r"result\.shape"), Raises("overflow|negative dimension")),
    workaround="Set the converted module's `dtype` to torch.quint4x2.",
    operators=("quantized::embedding_4bit.Embedding",),
    when=lambda case: True,
)
def embedding_4bit_from_float(trigger: bool) -> None:
    """The converted module forgets its dtype, and reads the 4-bit table with the 8-bit kernel."""
    floating = nn.Embedding(2, 16)
    floating.qconfig = quantization.float_qparams_weight_only_qconfig_4bit  # type: ignore[assignment]
    converted = modules.Embedding.from_float(floating)
    if not trigger:
        converted.dtype = torch.quint4x2
    assert converted(torch.tensor([0])).shape == (1, 16)
