"""Known defects of single layers, which every flow that converts them inherits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.catalog.defects.passes.checks import assert_right, by_eager
from qtest.defects import Raises, Severity, Wrong, defect
from qtest.defects.tensors import assert_holds, quint8
from qtest.graph import nodes
from qtest.graph.calls import Call
from qtest.graph.predictions import AtNodes, Predicted, faulty_kernel


def _pad_in_numbers(node: fx.Node) -> None:
    conv = nodes.module_of(node)
    conv.padding = tuple(conv._reversed_padding_repeated_twice[::-2])


_NOT_A_LIST = Raises(
    r"Expected a value of type 'List\[int\]' for argument 'padding'|don't have an op for quantized::conv"
)


@defect(
    op="eager, FX, TorchScript: Conv2d",
    condition='A convolution has padding="same".',
    symptom=_NOT_A_LIST,
    workaround="Give the padding in numbers.",
    control_is_workaround=True,
    models=AtNodes(
        when=lambda node: (
            nodes.calls(node, *nodes.CONVOLUTIONS) and isinstance(nodes.module_of(node).padding, str)
        ),
        symptom=_NOT_A_LIST,
        workaround=_pad_in_numbers,
    ),
)
def conv_padding_same(trigger: bool) -> None:
    """A convolution whose padding is a word cannot be converted."""
    assert_right(by_eager, nn.Conv2d(4, 4, 3, padding="same" if trigger else 1))


def _add_batch_dimension(node: fx.Node) -> None:
    nodes.add_before(node, "unsqueeze", 0)
    nodes.add_after(node, "squeeze", 0)


_NEEDS_A_BATCH = Raises("should be larger than or equal to 2|rank should be >= 2")


@defect(
    op="eager, FX, TorchScript: Linear",
    condition="A linear layer gets a vector without a batch dimension.",
    symptom=_NEEDS_A_BATCH,
    severity=Severity.LIMIT,
    workaround="Add a batch dimension.",
    control_is_workaround=True,
    models=AtNodes(
        when=lambda node: nodes.calls(node, nn.Linear) and len(nodes.shape(node)) == 1,
        symptom=_NEEDS_A_BATCH,
        workaround=_add_batch_dimension,
    ),
)
def linear_rejects_vector(trigger: bool) -> None:
    """A quantized linear layer refuses the 1-D input that the float one takes."""
    from torch.ao.quantization import quantize_dynamic

    shape = (4,) if trigger else (1, 4)
    assert_right(lambda model, _: quantize_dynamic(model), nn.Sequential(nn.Linear(4, 32)), *shape)


@defect(
    op="eager, FX: reference ConvTranspose",
    condition="A reference transposed convolution is called with an output_size.",
    symptom=Raises("has no attribute 'dim'"),
    workaround="Give the module an output_padding instead.",
    control_is_workaround=True,
)
def reference_conv_transpose_output_size(trigger: bool) -> None:
    """The reference transposed convolutions raise when they are asked for an output size."""
    conv = torch.ao.nn.quantized.reference.ConvTranspose2d(1, 1, 2, stride=2, output_padding=int(not trigger))
    assert conv(torch.ones(1, 1, 3, 3), [7, 7] if trigger else None).shape == (1, 1, 7, 7)


@defect(
    op="eager: prepare_qat",
    condition="A Conv1d, with or without a ReLU, is not fused with a batch norm.",
    symptom=Wrong("without rounding its weight", instead="the layer trains with its float weight"),
    workaround="Add nn.Conv1d and its fusion with ReLU to the mapping that prepare_qat is given.",
    control_is_workaround=True,
)
def qat_conv1d_weight_stays_float(trigger: bool) -> None:
    """prepare_qat gives Conv1d no fake quantize for its weight, so training does not see its rounding."""
    from torch.ao import quantization as tq
    from torch.ao.nn import qat

    model: Any = nn.Sequential(nn.Conv1d(1, 1, 1))
    model.qconfig = tq.default_qat_qconfig
    mapping = tq.get_default_qat_module_mappings() | ({} if trigger else {nn.Conv1d: qat.Conv1d})
    (layer,) = tq.prepare_qat(model, mapping)
    assert hasattr(layer, "weight_fake_quant"), f"{type(layer)} trains without rounding its weight"


@defect(
    op="eager, FX: freeze_bn_stats",
    condition="A model in quantization-aware training has a linear layer fused with a batch norm.",
    symptom=Wrong("statistics still move", instead="that module is left as it was"),
    workaround="Call the module's own `freeze_bn_stats()`.",
    control_is_workaround=True,
)
def freeze_bn_stats_skips_linear(trigger: bool) -> None:
    """model.apply(freeze_bn_stats) freezes the batch norms of convolutions, not those of linear layers."""
    from torch.ao import quantization as tq
    from torch.ao.nn.intrinsic import qat

    module = qat.LinearBn1d(1, 1, bias=False, qconfig=tq.default_qat_qconfig)
    module.apply(qat.freeze_bn_stats) if trigger else module.freeze_bn_stats()
    module(torch.tensor([[1.0], [2.0]]))
    assert module.bn.num_batches_tracked == 0, "the statistics still move"


def _enlarges_one_pixel(node: fx.Node) -> bool:
    return nodes.calls(node, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d) and set(
        nodes.shape(nodes.operand(node))[2:]
    ) == {1} != set(nodes.shape(node)[2:])


def _pooled(call: Call) -> torch.Tensor:
    return F.adaptive_avg_pool2d(call.args[0].dequantize(), call.args[1])


_SCRAMBLED = Predicted(
    instead="the result is in channels-last order, but read as contiguous",
    revise=faulty_kernel(
        "aten::_adaptive_avg_pool2d",
        _pooled,
        lambda call: (y := _pooled(call)).movedim(1, -1).reshape(y.shape),
    ),
)


@defect(
    op="aten::adaptive_avg_pool2d",
    backends=("x86", "fbgemm", "onednn"),
    condition="The input has a single pixel and several channels, and the output is larger.",
    symptom=_SCRAMBLED,
    workaround="Use repeat() instead.",
    control_is_workaround=True,
    models=AtNodes(when=_enlarges_one_pixel, symptom=_SCRAMBLED),
)
def adaptive_pool_enlarges_one_pixel(trigger: bool) -> None:
    """adaptive_avg_pool2d mixes up the channels when it enlarges a single pixel."""
    pixel = quint8([[[[1]], [[2]]]])
    assert_holds(F.adaptive_avg_pool2d(pixel, (1, 2)) if trigger else pixel.repeat(1, 1, 1, 2), [1, 1, 2, 2])
