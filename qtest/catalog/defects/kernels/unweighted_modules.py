"""Known defects of the activation, normalization and embedding modules."""

import pickle
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized as modules

from qtest.catalog.defects.kernels import in_models
from qtest.catalog.operators.normalization import instance_norm
from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds, quint8
from qtest.operators import Arguments, Case, Close, Quantized, Rounded


def _as_newly_built(case: Case) -> Arguments:
    defaults = {"scale": 1.0, "zero_point": 0}
    if weight := case.get("weight"):
        quarter = np.clip(np.rint(0.25 / weight.scale) + weight.zero_point, 0, 255)
        return {**defaults, "weight": replace(weight, values=np.full(weight.shape, quarter))}
    return defaults


@defect(
    op="torch.ao.nn.quantized.ELU, Sigmoid, Softmax and PReLU",
    backends=ENGINES,
    condition="The module is restored from its state dict.",
    symptom=(Wrong(as_if=_as_newly_built), Raises("failed to create QNNPACK sigmoid operator")),
    workaround="Pickle the whole module.",
    operators=("*.ELU", "*.Sigmoid", "*.Softmax", "*.PReLU"),
    when=lambda case: case["route"] == "state_dict",
)
def activation_state_dict_is_empty(trigger: bool, workaround: bool = False) -> None:
    """These modules keep their qparams, and PReLU its weight, out of the state dict."""
    kind = modules.ELU if trigger else modules.Hardswish
    saved, restored = kind(0.5, 3), kind(1.0, 0)
    if workaround:
        restored = pickle.loads(pickle.dumps(saved))
    else:
        restored.load_state_dict(saved.state_dict())
    assert_equal(restored(quint8([1])).q_scale(), 0.5)


def _by_own_statistics(x: Quantized, scale: float, zero_point: int, **given: Any) -> Rounded:
    normalized = instance_norm(x, weight=given["weight"], bias=given["bias"], eps=given["eps"])
    return normalized.rounded(x, scale, zero_point)


@defect(
    op="torch.ao.nn.quantized.InstanceNorm1d, 2d and 3d",
    backends=ENGINES,
    condition="The float module has track_running_stats=True.",
    symptom=Wrong(like=_by_own_statistics),
    workaround="Replace it with the BatchNorm that has the same statistics.",
    operators=("*.InstanceNorm?d.tracking",),
    when=lambda case: True,
    models=in_models.INSTANCE_NORM_IGNORES_RUNNING_STATS,
)
def instance_norm_drops_running_stats(trigger: bool, workaround: bool = False) -> None:
    """The quantized module uses the statistics of each image, where the float one used running ones."""
    floating = nn.InstanceNorm2d(1, track_running_stats=trigger).eval()
    x = quint8([[[[2, 4]]]])
    expected = floating(x.dequantize()).round().flatten().tolist()
    kind: Any
    layer, kind = (
        (nn.BatchNorm2d(1), modules.BatchNorm2d) if workaround else (floating, modules.InstanceNorm2d)
    )
    layer.activation_post_process = quantization.FixedQParamsObserver(1.0, 10)
    assert_holds(kind.from_float(layer)(x).dequantize(), expected)


def _read_as_bytes(expected: Close, case: Case) -> Close:
    """A row has two values in a byte and 4 bytes of qparams, of which the 8-bit kernel takes the last 8."""
    *lookups, columns = np.shape(expected.real)
    return Close(np.zeros((*lookups, columns // 2 - 4)), np.inf)


@defect(
    op="torch.ao.nn.quantized.Embedding.from_float",
    backends=ENGINES,
    condition="The qconfig is of 4 bits.",
    symptom=(
        Wrong(
            amend=_read_as_bytes, unpredictable="The values are scaled by codes that are taken for a float."
        ),
        Raises("overflow|negative dimension"),
    ),
    workaround="Set the converted module's `dtype` to torch.quint4x2.",
    control_is_workaround=True,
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
    assert_equal(converted(torch.tensor([0])).shape, (1, 16))
