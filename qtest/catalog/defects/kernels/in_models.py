"""How defects of the kernels show in whole models, and what those kernels compute instead."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.defects import Crashes, Wrong
from qtest.graph import nodes
from qtest.graph.calls import Call
from qtest.graph.interception import operator_of, run_with
from qtest.graph.packed import PackedLayer
from qtest.graph.predictions import FAR_OFF, AtNodes, Predicted, faulty_kernel, lowered_with, rounded_like


def _clamped(call: Call) -> Any:
    x = call.args[0]
    if operator_of(call).startswith("quantized::relu6"):
        return x.dequantize().clamp(0, 6)
    low, high = (
        (call.named()["min"], call.named()["max"])
        if "clamp" in operator_of(call)
        else (call.named()["min_val"], call.named()["max_val"])
    )
    return x.dequantize().clamp(low, high)


def _clamped_and_scrambled(call: Call) -> Any:
    x, right = call.args[0], _clamped(call)
    return right.movedim(1, -1).reshape(x.shape) if x.dim() > 3 and x.stride(1) == 1 else right


CLAMP_SCRAMBLES = AtNodes(
    when=lambda node: (
        nodes.calls(node, nn.ReLU6, nn.Hardtanh, F.relu6, F.hardtanh, torch.clamp, "clamp")
        and len(nodes.shape(node)) > 3
        and not nodes.calls(nodes.operand(node), "contiguous")
    ),
    symptom=Predicted(
        instead="the result is in channels-last order, but read as contiguous",
        revise=faulty_kernel(
            "aten::clamp* quantized::clamp aten::hardtanh* quantized::relu6*",
            _clamped,
            _clamped_and_scrambled,
        ),
    ),
    workaround=lambda node: nodes.add_before(node, "contiguous"),
)


def _prelu(positive_slope: Callable[[torch.Tensor], Any]) -> Callable[[Call], Any]:
    def compute(call: Call) -> Any:
        x, weight = call.args[0].dequantize(), call.args[1]
        return torch.where(x > 0, x * positive_slope(weight), F.prelu(x, weight.dequantize()))

    return compute


PRELU_SCALES_POSITIVES = AtNodes(
    flows="fx_* eager_*",
    when=lambda node: nodes.calls(node, nn.PReLU),
    symptom=Predicted(
        instead="positive values are multiplied by the weight's nearest value to 1",
        revise=faulty_kernel(
            "quantized::prelu",
            _prelu(lambda weight: 1),
            _prelu(lambda weight: rounded_like(weight, torch.ones(1)).dequantize()),
        ),
    ),
)


def _has_pooling_options(node: fx.Node) -> bool:
    if nodes.calls(node, nn.AvgPool2d):
        options = vars(nodes.module_of(node))
    elif nodes.calls(node, F.avg_pool2d):
        options = dict(zip(("count_include_pad", "divisor_override"), node.args[5:], strict=False))
        options |= node.kwargs
    else:
        return False
    return not options.get("count_include_pad", True) or options.get("divisor_override") is not None


AVG_POOL_IGNORES_OPTIONS = AtNodes(
    when=_has_pooling_options,
    symptom=Predicted(
        instead="each sum is divided by the size of the kernel",
        revise=faulty_kernel(
            "aten::avg_pool2d",
            lambda call: F.avg_pool2d(call.args[0].dequantize(), *call.args[1:]),
            lambda call: F.avg_pool2d(call.args[0].dequantize(), *call.args[1:5]),
        ),
    ),
)


def _with_input_statistics(call: Call) -> Any:
    """An instance norm is a batch norm over one sample that holds all channels of all images."""
    if len(call.named()["input"]) > 1:
        return call.run()
    return run_with(call, running_mean=None, running_var=None, training=True)


def _as_batch_norm(node: fx.Node) -> None:
    old = nodes.module_of(node)
    new = getattr(nn, type(old).__name__.replace("Instance", "Batch"))(old.num_features, old.eps)
    new.load_state_dict(old.state_dict(), strict=False)
    nodes.set_module(node, new)


INSTANCE_NORM_IGNORES_RUNNING_STATS = AtNodes(
    when=lambda node: (
        nodes.calls(node, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
        and nodes.module_of(node).track_running_stats
    ),
    symptom=Predicted(
        instead="each image is normalized by its own statistics",
        revise=lowered_with("aten::native_batch_norm", _with_input_statistics),
    ),
    workaround=_as_batch_norm,
)


def _right_product(call: Call) -> Any:
    return PackedLayer(call).result()


def _keeps_first_output_scale(expected: Any, triggers: list[fx.Node]) -> Any:
    first_scales: dict[int, float] = {}

    def with_first_scale(call: Call) -> Any:
        _, packed, scale, _ = call.args
        return _right_product(call) * scale / first_scales.setdefault(hash(packed), scale)

    return faulty_kernel(PackedLayer.STATIC, _right_product, with_first_scale)(expected, triggers)


STALE_OUTPUT_SCALE = AtNodes(
    flows="script_static script_traced",
    when=lambda node: nodes.calls(node, *nodes.WEIGHTED) and nodes.other_calls(node),
    symptom=Predicted(
        instead="the integers are those for the first call's output scale", revise=_keeps_first_output_scale
    ),
)


def _changes_channels(node: fx.Node) -> bool:
    return (
        nodes.calls(node, *nodes.TRANSPOSED, *nodes.TRANSPOSED_FUNCTIONS)
        and nodes.shape(node)[1:2] != nodes.shape(nodes.operand(node))[1:2]
    )


def _with_channels_scrambled(call: Call) -> Any:
    layer = PackedLayer(call)
    groups = layer.weight.unflatten(0, (call.args[1].groups(), -1))
    for _ in range(2):
        groups = groups.reshape(groups.transpose(1, 2).shape).transpose(1, 2)
    return layer.result(weight=groups.flatten(0, 1))


TRANSPOSED_WEIGHT_SCRAMBLED = AtNodes(
    when=_changes_channels,
    symptom=Predicted(
        instead="the weight's channels are read with their counts swapped and then transposed, twice",
        revise=faulty_kernel("quantized::conv_transpose?d", _right_product, _with_channels_scrambled),
    ),
)

TRANSPOSED_3D_UNWRITTEN = AtNodes(
    flows="fx_static fx_qat",
    when=lambda node: nodes.calls(node, F.conv_transpose3d),
    symptom=(
        Wrong(FAR_OFF, unpredictable="Most of the result is uninitialized memory."),
        Crashes("SIGABRT|SIGSEGV"),
    ),
)
