"""Known ways in which a model leaves the 7 bits that `reduce_range` promises to its convolutions."""

import operator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.catalog.defects.passes.checks import (
    assert_near,
    by_fx,
    everywhere,
    pointwise,
    prepared_by_fx,
    sample,
)
from qtest.defects import defect
from qtest.graph import nodes
from qtest.graph.calls import Call
from qtest.graph.cases import Net
from qtest.graph.packed import PackedLayer
from qtest.graph.predictions import AtNodes, Predicted, clipped_as, faulty_kernel, only_reference_as, together

_SEVEN_BIT_ENGINES = ("x86", "fbgemm", "onednn")
_SATURATES = "The range is exceeded on any CPU. Results are wrong on those without VNNI."
_STATIC = "*_static *_qat script_traced"


def _with_saturated_pairs(layer: PackedLayer, x: torch.Tensor) -> torch.Tensor:
    """Without VNNI, the products of two neighbouring channels are added in 16 bits. `x` is quantized."""
    weight = layer.integer_weight
    if weight.size(1) % 2 or weight.size(1) != x.size(-1 if layer.is_linear else 1):
        return layer.result()  # Kernels for groups and odd counts pair otherwise.
    taps_then_channels = weight.int_repr().movedim(1, -1).float()
    size = taps_then_channels[0].numel()
    selector = torch.eye(size).reshape(size, *taps_then_channels.shape[1:]).movedim(-1, 1)
    padding = 0 if torch.backends.quantized.engine == "onednn" else x.q_zero_point()
    patches = layer.apply(x.int_repr().float() - padding, selector) + padding
    products = (patches if layer.is_linear else patches.movedim(1, -1))[
        ..., None, :
    ] * taps_then_channels.flatten(1)
    pairs = products.unflatten(-1, (-1, 2)).sum(-1)
    per_tensor = weight.qscheme() == torch.per_tensor_affine
    scale = x.q_scale() * (weight.q_scale() if per_tensor else weight.q_per_channel_scales().float())
    lost = (pairs.clamp(-(2**15), 2**15 - 1) - pairs).sum(-1) * scale
    return layer.result(error=lost if layer.is_linear else lost.movedim(-1, 1))


def _next_layers_get_8_bits(expected: Any, triggers: list[fx.Node]) -> Any:
    places = nodes.weighted_places(layer for node in triggers for layer in nodes.next_weighted(node))
    return replace(expected, full_range_at=expected.full_range_at | places)


NEXT_LAYERS_SATURATE = together(
    _next_layers_get_8_bits,
    faulty_kernel(
        PackedLayer.STATIC,
        lambda call: PackedLayer(call).result(),
        lambda call: _with_saturated_pairs(PackedLayer(call), call.args[0]),
    ),
)
_SATURATION = Predicted(
    instead="the next layer gets 8 bits, and its sums of two products saturate", revise=NEXT_LAYERS_SATURATE
)


def _assert_seven_bits_reach_b(model: nn.Module, mapping: Any) -> None:
    x, highest = sample(), []
    lowered = by_fx(model, x, mapping)
    lowered.b.register_forward_pre_hook(lambda _, inputs: highest.append(int(inputs[0].int_repr().max())))
    lowered(x)
    assert highest[0] < 136, f"the convolution got activations up to {highest[0]}, expected about 127"


def _has_scalar_operand(node: fx.Node) -> bool:
    return nodes.calls(node, operator.add, operator.mul, torch.add, torch.mul) and any(
        isinstance(operand, int | float) for operand in node.args
    )


@defect(
    op="eager, FX, TorchScript: add and mul with a scalar",
    backends=_SEVEN_BIT_ENGINES,
    condition="A scalar is added to or multiplied with the input of a convolution or linear layer.",
    symptom=_SATURATION,
    cpu=_SATURATES,
    workaround="Keep the scalar operation in float.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=lambda node: _has_scalar_operand(node) and nodes.next_weighted(node),
        symptom=_SATURATION,
    ),
)
def fx_scalar_ops_break_reduce_range(trigger: bool) -> None:
    """Scalar mul and add push activations above 127, so the next convolution saturates."""
    mapping = everywhere() if trigger else everywhere().set_object_type(operator.mul, None)
    _assert_seven_bits_reach_b(Net(lambda m, x: m.b(m.a(x) * -3), a=pointwise(), b=pointwise()), mapping)


@defect(
    op="eager, FX, TorchScript: sigmoid",
    backends=_SEVEN_BIT_ENGINES,
    condition="The output of a sigmoid, tanh or softmax goes straight into a convolution or linear layer.",
    symptom=_SATURATION,
    cpu=_SATURATES,
    workaround="Keep the sigmoid in float.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=lambda node: nodes.calls(node, *nodes.SIGMOIDS, *nodes.TANHS) and nodes.next_weighted(node),
        symptom=_SATURATION,
    ),
)
def fixed_qparams_break_reduce_range(trigger: bool) -> None:
    """Operators with fixed output parameters use all 8 bits, so the next convolution saturates."""
    from torch.ao.quantization import get_default_qconfig_mapping

    fixed = get_default_qconfig_mapping().object_type_qconfigs[torch.sigmoid]
    mapping = everywhere().set_object_type(torch.sigmoid, fixed if trigger else None)
    _assert_seven_bits_reach_b(Net(lambda m, x: m.b(torch.sigmoid(x)), b=pointwise()), mapping)


def _fixed_grid_before(node: fx.Node) -> fx.Node | None:
    """The sigmoid or tanh whose grid may reach the node, through operators that keep their input's."""
    for source in node.all_input_nodes[:1]:
        if nodes.calls(source, *nodes.SIGMOIDS, *nodes.TANHS):
            return source
        if not nodes.calls(source, *nodes.WEIGHTED, "clone"):
            return _fixed_grid_before(source)
    return None


def _fixed_range(node: fx.Node) -> tuple[int, int]:
    return -1 if nodes.calls(_fixed_grid_before(node), *nodes.TANHS) else 0, 1


def _clip_to_fixed_grid(node: fx.Node) -> None:
    nodes.add_after(node, torch.clamp, *_fixed_range(node))


_CLIPPED_IN_REFERENCE = Predicted(
    instead="the reference model clips the result to the fixed range, and the lowered one is right",
    revise=only_reference_as(_clip_to_fixed_grid),
)


@defect(
    op="FX: prepare_fx, prepare_qat_fx",
    condition="A number is added to or multiplied with the output of a sigmoid, tanh or softmax.",
    symptom=_CLIPPED_IN_REFERENCE,
    workaround="Put a clone() between the two.",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_static fx_qat",
        when=lambda node: _has_scalar_operand(node) and _fixed_grid_before(node),
        symptom=_CLIPPED_IN_REFERENCE,
        workaround=lambda node: nodes.add_before(node, "clone"),
    ),
)
def fx_scalar_op_inherits_fixed_grid(trigger: bool) -> None:
    """sigmoid(x) + 1.5 keeps the sigmoid's grid, so the reference model and training clip it to 1."""
    from torch.ao.quantization import get_default_qconfig_mapping
    from torch.ao.quantization.quantize_fx import convert_to_reference_fx

    def forward(m: Any, x: Any) -> Any:
        y = torch.sigmoid(m.a(x))
        return (y if trigger else y.clone()) + 1.5

    model, x = Net(forward, a=pointwise()), sample()
    prepared = prepared_by_fx(model, x, get_default_qconfig_mapping("qnnpack"))
    assert_near(convert_to_reference_fx(prepared)(x), model(x))


def _clip_other_inputs(cat: fx.Node) -> None:
    for part in cat.all_input_nodes[1:]:
        nodes.add_after(part, torch.clamp, *_fixed_range(cat))


_OTHER_INPUTS_CLIPPED = Predicted(
    instead="the other inputs are clipped to the fixed range, for all their users",
    revise=clipped_as(_clip_other_inputs),
)


@defect(
    op="FX: prepare_fx, prepare_qat_fx",
    condition="The first input of torch.cat is the output of a sigmoid, tanh or softmax.",
    symptom=_OTHER_INPUTS_CLIPPED,
    workaround="Give torch.cat a clone() of that output.",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_static fx_qat",
        when=lambda node: nodes.calls(node, torch.cat) and _fixed_grid_before(node),
        symptom=_OTHER_INPUTS_CLIPPED,
        workaround=lambda node: nodes.add_before(node, "clone"),
    ),
)
def fx_cat_inherits_fixed_grid(trigger: bool) -> None:
    """torch.cat([sigmoid(x), y]) gives y the sigmoid's grid, and so clips it to 0 to 1."""
    from torch.ao.quantization import get_default_qconfig_mapping

    def forward(m: Any, x: Any) -> Any:
        gate = torch.sigmoid(m.a(x))
        return torch.cat([gate if trigger else gate.clone(), m.b(x)], 1)

    model, x = Net(forward, a=pointwise(), b=pointwise()), sample()
    assert_near(by_fx(model, x, get_default_qconfig_mapping("x86"))(x), model(x))


def _dynamic_with_saturated_pairs(call: Call) -> torch.Tensor:
    layer = PackedLayer(call)
    x = torch.quantize_per_tensor_dynamic(layer.x, torch.quint8, reduce_range=False)
    layer.x = x.dequantize()
    return _with_saturated_pairs(layer, x)


_DYNAMIC_SATURATION = Predicted(
    instead="the layer rounds its input to 8 bits, and its sums of two products saturate",
    revise=together(
        lambda expected, layers: replace(expected, full_range_at=nodes.weighted_places(layers)),
        faulty_kernel(
            "quantized::linear*_dynamic",
            lambda call: PackedLayer(call).result(),
            _dynamic_with_saturated_pairs,
        ),
    ),
)


@defect(
    op="FX: convert_fx",
    backends=("onednn",),
    condition="F.linear is quantized dynamically.",
    symptom=_DYNAMIC_SATURATION,
    cpu=_SATURATES,
    workaround="Use nn.Linear, which always reduces the range.",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_dynamic", when=lambda node: nodes.calls(node, F.linear), symptom=_DYNAMIC_SATURATION
    ),
)
def fx_dynamic_onednn_full_range(trigger: bool) -> None:
    """convert_fx does not ask onednn's dynamic kernel to reduce its range, so it saturates."""
    from torch.ao import quantization as tq

    layer = (
        Net(lambda m, x: F.linear(x, m.weight, None), weight=torch.ones(1, 2)) if trigger else nn.Linear(2, 1)
    )
    mapping, x = tq.QConfigMapping().set_global(tq.default_dynamic_qconfig), torch.tensor([[1.0, 255.0]])
    lowered = by_fx(nn.Sequential(layer), x, mapping)
    # Half a step of 7 bits is 1 here, so only with 8 bits do these two inputs differ.
    results = [float(lowered(torch.tensor([[first, 255.0]]))) for first in (0.0, 0.9)]
    assert results[0] == results[1], f"0 and 0.9 give {results}, expected equal results on a 7-bit grid"
