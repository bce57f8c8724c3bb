"""Known defects of FX's observer insertion and lowering."""

import copy
import operator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.catalog.defects.passes.checks import (
    assert_near,
    assert_right,
    by_fx,
    everywhere,
    layer_names,
    pointwise,
    prepared_by_fx,
    sample,
)
from qtest.catalog.defects.passes.fusion import OWN_MODULES
from qtest.catalog.defects.passes.ranges import NEXT_LAYERS_SATURATE
from qtest.defects import Raises, Wrong, defect
from qtest.graph import nodes
from qtest.graph.cases import Net
from qtest.graph.interception import run_with
from qtest.graph.predictions import (
    AtNodes,
    Predicted,
    clipped_as,
    converted_as,
    lowered_as,
    lowered_with,
    together,
    with_other_kernels,
)

_STATIC = "fx_static fx_qat"


def _multiply_first(add: fx.Node) -> None:
    other: Any = add.args[1]
    nodes.add_before(add, operator.mul, add.kwargs["alpha"], on=other)
    add.kwargs = {}


_ALPHA_DROPPED = Predicted(
    instead="alpha is taken for 1", revise=lowered_with("aten::add", lambda call: run_with(call, alpha=1))
)


@defect(
    op="FX: convert_fx",
    condition="torch.add is called with an alpha other than 1.",
    symptom=_ALPHA_DROPPED,
    workaround="Multiply the second operand first.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=lambda node: nodes.calls(node, torch.add) and node.kwargs.get("alpha", 1) != 1,
        symptom=_ALPHA_DROPPED,
        workaround=_multiply_first,
    ),
)
def fx_add_alpha(trigger: bool) -> None:
    """convert_fx drops alpha from torch.add."""
    net = Net(lambda m, x: torch.add(m.a(x), x, alpha=3) if trigger else m.a(x) + x * 3, a=pointwise())
    assert_right(by_fx, net)


def _is_called_again(node: fx.Node) -> bool:
    """A module with an output scale of its own, which any module with parameters has."""
    return bool(nodes.other_calls(node) and list(nodes.module_of(node).parameters()))


def _round_like(node: fx.Node, other_quantize: fx.Node) -> None:
    """In a reference model, give the node's result the grid of another."""
    (quantize,) = node.users
    scale, zero_point = (
        getattr(nodes.owner(node), str(n.target)) for n in other_quantize.all_input_nodes[1:]
    )
    quantize.args = (node, float(scale), int(zero_point), *quantize.args[3:])


def _round_like_last_call(node: fx.Node) -> None:
    last = max([node, *nodes.other_calls(node)])
    if last is not node:
        _round_like(node, *last.users)


_ONE_OUTPUT_SCALE = Predicted(
    instead="every call rounds to the grid of the last",
    revise=together(lowered_as(_is_called_again, _round_like_last_call), NEXT_LAYERS_SATURATE),
)


@defect(
    op="FX: convert_fx",
    condition="A quantized module is called twice, and the outputs of the two calls differ in range.",
    symptom=_ONE_OUTPUT_SCALE,
    workaround=OWN_MODULES,
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC, when=_is_called_again, symptom=_ONE_OUTPUT_SCALE, workaround=nodes.give_own_module
    ),
)
def fx_module_called_twice(trigger: bool) -> None:
    """Each call of a module has its own observer, but convert_fx gives all calls one output scale."""
    first = pointwise()
    second = first if trigger else copy.deepcopy(first)
    assert_right(by_fx, Net(lambda m, x: m.a(x) + m.b(torch.sin(x) / 20), a=first, b=second))


def _joins_a_tensor_that_another_cat_shares(node: fx.Node) -> bool:
    return nodes.calls(node, torch.cat) and any(
        user is not node and nodes.calls(user, torch.cat)
        for part in node.all_input_nodes
        for user in part.users
    )


def _clone_inputs(cat: fx.Node) -> None:
    for part in cat.all_input_nodes:
        nodes.add_before(cat, "clone", on=part)


_CLIPPED_TO_FIRST_INPUT = Predicted(
    instead="each cat rounds to the grid of its first input",
    revise=together(
        lowered_as(
            lambda node: nodes.calls(node, torch.cat),
            lambda cat: _round_like(cat, nodes.operand(nodes.operand(cat))),
        ),
        NEXT_LAYERS_SATURATE,
    ),
)


@defect(
    op="FX: prepare_fx",
    condition="A tensor is the first input of one torch.cat, and a later input of another.",
    symptom=_CLIPPED_TO_FIRST_INPUT,
    workaround="Give one of the two a clone() of the tensor.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=_joins_a_tensor_that_another_cat_shares,
        symptom=_CLIPPED_TO_FIRST_INPUT,
        workaround=_clone_inputs,
    ),
)
def fx_cat_sharing_is_not_transitive(trigger: bool) -> None:
    """A second cat takes away the observer that the first shares, which then clips its other inputs."""

    def forward(m: Any, x: Any) -> Any:
        small = m.a(torch.sin(x) / 20)
        joined = torch.cat([small, x], 1)
        other = m.b(torch.sin(x) / 20)
        return torch.cat([other, small if trigger else small.clone()], 1).abs() + joined.abs()

    assert_right(by_fx, Net(forward, a=pointwise(), b=pointwise()))


def _may_get_float(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.SIGMOIDS, *nodes.TANHS) and not nodes.calls(
        nodes.operand(node), *nodes.WEIGHTED, nn.Identity
    )


def _clip_to_output_range(node: fx.Node) -> None:
    nodes.add_before(node, torch.clamp, -1 if nodes.calls(node, *nodes.TANHS) else 0, 1)


_INPUT_CLIPPED = Predicted(
    instead="the input is clipped to the range of the output", revise=clipped_as(_clip_to_output_range)
)


@defect(
    op="FX: prepare_fx",
    condition="A sigmoid, tanh or softmax gets the model's input, or a result that has stayed in float.",
    symptom=_INPUT_CLIPPED,
    workaround="Put an nn.Identity before it.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=_may_get_float,
        symptom=_INPUT_CLIPPED,
        workaround=lambda node: nodes.add_before(node, nn.Identity()),
    ),
)
def fx_fixed_grid_clips_float_input(trigger: bool) -> None:
    """With the default mapping, sigmoid's input is rounded to its output's grid, and so clipped to 0 to 1."""
    from torch.ao.quantization import get_default_qconfig_mapping

    model, x = nn.Sequential(nn.GELU(), *([] if trigger else [nn.Identity()]), nn.Sigmoid()), sample()
    assert_near(by_fx(model, x, get_default_qconfig_mapping("qnnpack"))(x), model(x))


def _is_second_batch_norm(node: fx.Node) -> bool:
    return (
        nodes.calls(node, *nodes.BATCH_NORMS)
        and nodes.calls(first := nodes.operand(node), *nodes.BATCH_NORMS)
        and nodes.calls(nodes.operand(first), *nodes.WEIGHTED)
    )


_LEFT_IN_FLOAT = Predicted(
    instead="the layer runs in float between rounded values, and gives the right result",
    revise=lambda expected, _: replace(expected, kernels=None),
)


@defect(
    op="FX: prepare_fx",
    condition="Two batch norms follow a convolution.",
    symptom=_LEFT_IN_FLOAT,
    workaround="Put an nn.Identity between the two norms.",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_static",
        when=_is_second_batch_norm,
        symptom=_LEFT_IN_FLOAT,
        workaround=lambda node: nodes.add_before(node, nn.Identity()),
    ),
)
def fx_conv_before_two_norms_stays_float(trigger: bool) -> None:
    """The convolution and the second norm are taken for a fused pair, which is never lowered."""
    between = [] if trigger else [nn.Identity()]
    names = layer_names(
        by_fx(nn.Sequential(pointwise(), nn.BatchNorm2d(4), *between, nn.BatchNorm2d(4)), sample())
    )
    assert names[0] == "QuantizedConv2d", f"got {names}, expected no reference"


def _use_result(statement: fx.Node) -> None:
    changed = nodes.operand(statement)
    changed.replace_all_uses_with(statement, delete_user_cb=lambda user: user > statement)


_STATEMENT_DROPPED = Predicted(
    instead="the model computes as without the statement",
    revise=together(
        converted_as(lambda statement: statement.graph.erase_node(statement)),
        with_other_kernels,
    ),
)


@defect(
    op="FX: convert_fx",
    condition="An in-place method such as relu_ is called as a statement, with its result unused.",
    symptom=_STATEMENT_DROPPED,
    workaround="Assign the result: y = y.relu_().",
    control_is_workaround=True,
    models=AtNodes(
        flows="fx_*",
        when=lambda node: node.op == "call_method" and str(node.target).endswith("_") and not node.users,
        symptom=_STATEMENT_DROPPED,
        workaround=_use_result,
    ),
)
def fx_drops_in_place_statement(trigger: bool) -> None:
    """convert_fx removes an in-place call as dead code."""

    def forward(m: Any, x: Any) -> Any:
        y = m.a(x)
        result = y.relu_()
        return y if trigger else result

    assert_right(by_fx, Net(forward, a=pointwise()))


_CONV_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}


def _spell_out(conv: fx.Node) -> None:
    rank = nodes.CONV_FUNCTIONS.index(conv.target) + 1
    given = {**_CONV_DEFAULTS, **dict(zip(_CONV_DEFAULTS, conv.args[2:], strict=False)), **conv.kwargs}
    bias, *sizes, groups = given.values()
    conv.args = (
        *conv.args[:2],
        bias,
        *((size,) * rank if isinstance(size, int) else size for size in sizes),
        groups,
    )
    conv.kwargs = {}


_MISSING_ARGUMENT = Raises(r"_prepack\(\) is missing value for argument")


@defect(
    op="FX: convert_fx",
    condition="F.conv2d or one of its siblings is called with an argument left at its default.",
    symptom=_MISSING_ARGUMENT,
    workaround="Give every argument, or use the module.",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=lambda node: nodes.calls(node, *nodes.CONV_FUNCTIONS) and len(node.args) + len(node.kwargs) < 7,
        symptom=_MISSING_ARGUMENT,
        workaround=_spell_out,
    ),
)
def fx_functional_conv_defaults(trigger: bool) -> None:
    """A functional convolution is lowered only if all its arguments are spelled out."""
    rest: Any = () if trigger else (None, (1, 1), (0, 0), (1, 1), 1)
    assert_right(by_fx, Net(lambda m, x: F.conv2d(x, m.weight, *rest), weight=torch.randn(4, 4, 1, 1)))


def _divide_then_floor(node: fx.Node) -> None:
    node.target = operator.truediv
    nodes.add_after(node, torch.floor)


_NO_KERNEL = Raises("Could not run 'aten::floor_divide'")


@defect(
    op="FX: convert_fx",
    condition="A quantized tensor is divided with //.",
    symptom=_NO_KERNEL,
    workaround="Write torch.floor(x / y).",
    control_is_workaround=True,
    models=AtNodes(
        flows=_STATIC,
        when=lambda node: nodes.calls(node, operator.floordiv),
        symptom=_NO_KERNEL,
        workaround=_divide_then_floor,
    ),
)
def fx_floor_divide_has_no_kernel(trigger: bool) -> None:
    """convert_fx hands a quantized tensor to floor_divide, which has no quantized kernel."""
    net = Net(lambda m, x: m.a(x) // 0.05 if trigger else torch.floor(m.a(x) / 0.05), a=pointwise())
    assert_right(by_fx, net)


def _convolution_in(node: fx.Node) -> Any:
    """Fusion wraps a convolution in a sequence."""
    module = nodes.module_of(node)
    return module[0] if isinstance(module, nn.Sequential) else module


def _has_padding_mode(node: fx.Node) -> bool:
    return getattr(_convolution_in(node), "padding_mode", "zeros") != "zeros"


def _pad_with_zeros(node: fx.Node) -> None:
    _convolution_in(node).padding_mode = "zeros"


def _pad_before(node: fx.Node) -> None:
    nodes.give_own_module(node)
    conv = _convolution_in(node)
    nodes.add_before(node, F.pad, [side for side in conv.padding[::-1] for _ in "ab"], conv.padding_mode)
    conv.padding, conv.padding_mode = (0,) * len(conv.padding), "zeros"


_PADS_WITH_ZEROS = Predicted(
    instead="the reference model pads with zeros, and the lowered one rightly",
    revise=together(converted_as(_pad_with_zeros), lowered_as(_has_padding_mode, _pad_before)),
)


@defect(
    op="FX: convert_to_reference_fx",
    condition="A convolution has a padding_mode other than zeros.",
    symptom=_PADS_WITH_ZEROS,
    workaround="Pad with F.pad before the convolution.",
    control_is_workaround=True,
    models=AtNodes(flows=_STATIC, when=_has_padding_mode, symptom=_PADS_WITH_ZEROS, workaround=_pad_before),
)
def reference_conv_ignores_padding_mode(trigger: bool) -> None:
    """The reference convolutions always pad with zeros."""
    from torch.ao.quantization.quantize_fx import convert_to_reference_fx

    conv, x = (
        nn.Conv2d(4, 4, 3, padding=int(trigger), padding_mode="reflect" if trigger else "zeros"),
        sample(),
    )
    model = Net(lambda m, x: m.conv(x if trigger else F.pad(x, (1, 1, 1, 1), "reflect")), conv=conv)
    assert_near(convert_to_reference_fx(prepared_by_fx(model, x))(x), model(x))


@defect(
    op="FX: get_default_qconfig_mapping",
    backends=("onednn",),
    condition="The model has a transposed convolution, and the mapping is the default one for onednn.",
    symptom=Raises("Per channel weight observer is not supported|Per Channel .* disabled for transposed"),
    workaround="Give transposed convolutions a qconfig with default_weight_observer.",
    control_is_workaround=True,
)
def fx_onednn_mapping_rejects_conv_transpose(trigger: bool) -> None:
    """The default mapping for onednn asks for per-channel weights that transposed convolutions refuse."""
    from torch.ao import quantization as tq

    mapping = tq.get_default_qconfig_mapping("onednn")
    if not trigger:
        mapping.set_object_type(nn.ConvTranspose2d, tq.default_qconfig)
    by_fx(nn.Sequential(nn.ConvTranspose2d(4, 4, 1)), sample(), mapping)


@defect(
    op="FX: convert_fx",
    condition="A submodule calls F.linear or a functional convolution on its own weight.",
    symptom=Raises("Unexpected key.* in state_dict: .*_packed_weight"),
    workaround="Use the module instead of the function.",
    control_is_workaround=True,
)
def fx_state_dict_loses_nested_weights(trigger: bool) -> None:
    """A lowered model cannot load the packed weights in its own state dict."""
    block = Net(lambda m, x: F.linear(x, m.w, None), w=torch.randn(6, 4)) if trigger else nn.Linear(4, 6)
    lowered = by_fx(Net(lambda m, x: m.block(x), block=block), sample(8, 4))
    lowered.load_state_dict(lowered.state_dict())


@defect(
    op="FX: prepare_fx",
    condition="A statically quantized layer follows a dynamically quantized one.",
    symptom=Wrong("^wrong kernels", instead="the static layer runs in float, and only its result is rounded"),
    workaround="Put a float operator, such as clone(), between the two.",
    control_is_workaround=True,
)
def fx_static_after_dynamic_stays_float(trigger: bool) -> None:
    """The static layer gets no input observer, and is left as a float reference module."""
    from torch.ao.quantization import default_dynamic_qconfig

    layers = {"first": nn.Linear(4, 4), "second": nn.Linear(4, 4)}
    model = Net(lambda m, x: m.second(m.first(x) if trigger else m.first(x).clone()), **layers)
    lowered = by_fx(model, sample(8, 4), everywhere().set_module_name("first", default_dynamic_qconfig))
    assert layer_names(lowered)[1] == "QuantizedLinear", f"got {layer_names(lowered)}, expected no reference"
