"""Known defects of torchao's PT2E passes and of its X86Inductor quantizer."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from qtest.defects import Raises, Wrong, defect
from qtest.defects.symptoms import Symptom
from qtest.defects.tensors import assert_equal
from qtest.graph import nodes, pt2e
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import Net, randomize_norms
from qtest.graph.predictions import AtNodes, Predicted, built_as

_TORCHAO = "torchao.quantization.pt2e.quantizer.x86_inductor_quantizer"


def _assert_prepares(wiring: Callable[[Any, Any], Any], quantizer: Any = None, **layers: nn.Module) -> None:
    model, inputs = randomize_norms(Net(wiring, **layers)).eval(), (torch.randn(2, 4, 3, 3),)
    assert_preserves_float(model, pt2e.static(model, [inputs], quantizer).prepared, inputs)


def _in_pt2e(when: Callable[[fx.Node], object], symptom: Symptom) -> AtNodes:
    return AtNodes(flows="pt2e_*", when=when, symptom=symptom)


def _normalizes_shared_output(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.BATCH_NORMS) and len(nodes.operand(node).users) > 1


def _normalize_for_every_user(norm: fx.Node) -> None:
    source = nodes.operand(norm)
    source.append(norm)
    source.replace_all_uses_with(norm, lambda user: user is not norm)


def _follows_folded_norm(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.BATCH_NORMS) and nodes.calls(nodes.operand(node), *nodes.BATCH_NORMS)


def _normalizes_one_call(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.BATCH_NORMS) and bool(nodes.other_calls(nodes.operand(node)))


def _normalize_other_calls(norm: fx.Node) -> None:
    for call in nodes.other_calls(nodes.operand(norm)):
        if not nodes.calls(nodes.sole_user(call), *nodes.BATCH_NORMS):
            nodes.add_after(call, nodes.module_of(norm))


def _is_grouped_transposed(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.TRANSPOSED) and getattr(nodes.module_of(node), "groups", 1) > 1


def _pads_by_name(node: fx.Node) -> bool:
    return isinstance(getattr(nodes.module_of(node), "padding", node.kwargs.get("padding")), str)


def _adds_a_number(node: fx.Node) -> bool:
    return (
        nodes.calls(node, operator.add, operator.iadd, torch.add, "add", "add_")
        and len(node.all_input_nodes) == 1
    )


def _normalizes_without_weight(node: fx.Node) -> bool:
    return nodes.calls(node, *nodes.BATCH_NORMS) and not getattr(nodes.module_of(node), "affine", True)


_NO_WEIGHT = Raises("RuntimeError: Expected a proper Tensor but got None")
_ALL_NORMALIZED = Predicted(
    instead="every user gets the normalized output", revise=built_as(_normalize_for_every_user)
)
_DROPPED = Predicted(
    instead="the second norm is dropped", revise=built_as(lambda node: nodes.set_module(node, nn.Identity()))
)
_ALL_CALLS = Predicted(instead="the norm follows every call", revise=built_as(_normalize_other_calls))
_CANNOT_FOLD = Raises("RuntimeError: The size of tensor a")
_NOT_CONV2D = Raises("ValueError: .* is not an aten conv2d operator")
_NOT_A_NODE = Raises(r"^AssertionError: in _get_input_idx_for_binary_node: assert isinstance")
_TWO_OUTPUTS = Raises("ValueError: Input partition has more than one output node")
_RESET = Wrong(instead="The layer gets the default arguments.")


def _norm_eps(model: fx.GraphModule) -> Any:
    (call,) = model.graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default)
    return call.args[7]


@defect(
    op="PT2E: prepare_pt2e",
    needs=_TORCHAO,
    condition="The output of a convolution goes to a batch norm and also to another operator.",
    symptom=Wrong("the float result changed", instead="Every user gets the normalized output."),
    models=_in_pt2e(_normalizes_shared_output, _ALL_NORMALIZED),
    control_is_workaround=True,
    workaround="Give the other user its own copy of the convolution.",
)
def pt2e_folds_shared_output(trigger: bool) -> None:
    """prepare_pt2e folds a batch norm into a convolution whose raw output is used elsewhere."""

    def wiring(m: Any, x: Any) -> Any:
        y = m.conv(x)
        return m.bn(y) + (y if trigger else m.twin(x))

    conv = nn.Conv2d(4, 4, 1)
    _assert_prepares(wiring, conv=conv, twin=copy.deepcopy(conv), bn=nn.BatchNorm2d(4))


@defect(
    op="PT2E: prepare_pt2e",
    needs=_TORCHAO,
    condition="Two batch norms follow a convolution.",
    symptom=Wrong("the float result changed", instead=_DROPPED.instead),
    models=_in_pt2e(_follows_folded_norm, _DROPPED),
)
def pt2e_drops_second_norm(trigger: bool) -> None:
    """prepare_pt2e removes a second batch norm without folding it."""
    layers = {"conv": nn.Conv2d(4, 4, 1), "a": nn.BatchNorm2d(4), "b": nn.BatchNorm2d(4)}
    _assert_prepares(lambda m, x: m.b(m.a(m.conv(x)) if trigger else m.conv(x)), **layers)


@defect(
    op="PT2E: prepare_pt2e",
    needs=_TORCHAO,
    condition="A convolution is called twice, and a batch norm follows only one call.",
    symptom=Wrong("the float result changed", instead=_ALL_CALLS.instead),
    models=_in_pt2e(_normalizes_one_call, _ALL_CALLS),
    workaround="Give each call a module of its own.",
    control_is_workaround=True,
)
def pt2e_folds_norm_into_shared_conv(trigger: bool) -> None:
    """prepare_pt2e folds a batch norm into weights that another call uses too."""
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer

    layers = {"a": nn.Conv2d(4, 4, 1), "b": nn.Conv2d(4, 4, 1), "bn": nn.BatchNorm2d(4)}
    _assert_prepares(lambda m, x: m.bn(m.a(x)) + (m.a if trigger else m.b)(x), XNNPACKQuantizer(), **layers)


@defect(
    op="PT2E: prepare_pt2e",
    needs=_TORCHAO,
    condition="A batch norm follows a transposed convolution with more than one group.",
    symptom=_CANNOT_FOLD,
    models=_in_pt2e(_is_grouped_transposed, _CANNOT_FOLD),
)
def pt2e_grouped_deconv_bn(trigger: bool) -> None:
    """prepare_pt2e cannot fold a batch norm into a grouped transposed convolution."""
    conv = nn.ConvTranspose2d(4, 6, 1, groups=2 if trigger else 1)
    _assert_prepares(lambda m, x: m.bn(m.conv(x)), conv=conv, bn=nn.BatchNorm2d(6))


@defect(
    op="PT2E: X86InductorQuantizer",
    needs=_TORCHAO,
    condition='A Conv2d has `padding="same"`.',
    symptom=_NOT_CONV2D,
    models=_in_pt2e(_pads_by_name, _NOT_CONV2D),
    control_is_workaround=True,
    workaround="Give the padding as numbers.",
)
def pt2e_conv_padding_same(trigger: bool) -> None:
    """X86InductorQuantizer raises on a convolution whose padding is given by name."""
    _assert_prepares(lambda m, x: m.conv(x), conv=nn.Conv2d(4, 4, 3, padding="same" if trigger else 1))


@defect(
    op="PT2E: X86InductorQuantizer",
    needs=_TORCHAO,
    condition="A number is added to the output of a Conv2d.",
    symptom=_NOT_A_NODE,
    models=_in_pt2e(_adds_a_number, _NOT_A_NODE),
    workaround="Add a tensor in place of the number.",
    control_is_workaround=True,
)
def pt2e_conv_plus_scalar(trigger: bool) -> None:
    """X86InductorQuantizer fails an assertion on a convolution plus a scalar."""
    _assert_prepares(
        lambda m, x: m.conv(x) + (1.5 if trigger else torch.tensor(1.5)), conv=nn.Conv2d(4, 4, 1)
    )


@defect(
    op="PT2E: X86InductorQuantizer",
    needs=_TORCHAO,
    condition="A Conv2d, or a ReLU that follows one, is called twice.",
    symptom=_TWO_OUTPUTS,
    models=_in_pt2e(nodes.other_calls, _TWO_OUTPUTS),
    control_is_workaround=True,
    workaround="Give each call a module of its own.",
)
def pt2e_module_called_twice(trigger: bool) -> None:
    """X86InductorQuantizer raises on a fusable module that is called twice."""
    layers = {"a": nn.Conv2d(4, 4, 1), "b": nn.Conv2d(4, 4, 1), "relu": nn.ReLU()}
    _assert_prepares(lambda m, x: m.relu(m.a(x)) + (m.a if trigger else m.b)(x), **layers)


@defect(
    op="PT2E: X86InductorQuantizer",
    needs=_TORCHAO,
    condition="A Conv2d is called twice, the second time on its own output.",
    symptom=Wrong("has a float weight", instead="Only its last call is quantized."),
    workaround="Give each call a module of its own.",
    control_is_workaround=True,
)
def pt2e_earlier_calls_stay_float(trigger: bool) -> None:
    """X86InductorQuantizer quantizes the last call of a layer, and leaves the others in float."""
    model = Net(lambda m, x: (m.a if trigger else m.b)(m.a(x)), a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1))
    first = pt2e.calls(pt2e.static(model.eval(), [(torch.randn(2, 4, 3, 3),)]).reference, "conv2d")[0]
    assert first.all_input_nodes[1].op != "get_attr", "the first call has a float weight"


@defect(
    op="PT2E: X86InductorQuantizer",
    needs=_TORCHAO,
    condition="No ReLU follows a Conv1d.",
    symptom=Wrong(instead="The layer stays in float."),
)
def pt2e_conv1d_needs_relu(trigger: bool) -> None:
    """X86InductorQuantizer lists Conv1d among its default operators, and quantizes it only before a ReLU."""
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Identity() if trigger else nn.ReLU())
    converted = pt2e.static(model, [(torch.randn(2, 2, 3),)]).reference
    assert_equal(len(pt2e.calls(converted, "dequantize_per_channel")), 1)


@defect(
    op="PT2E: XNNPACKQuantizer in torchao.testing",
    needs=_TORCHAO,
    condition="A Conv2d is called twice.",
    symptom=Wrong("has a float weight", instead="Only its first call gets the quantized weight."),
    workaround="Give each call a module of its own.",
    control_is_workaround=True,
)
def pt2e_later_calls_keep_float_weight(trigger: bool) -> None:
    """The XNNPACK quantizer gives the quantized weight to the first call of a layer only."""
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    model = Net(lambda m, x: (m.a if trigger else m.b)(m.a(x)), a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1))
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
    last = pt2e.calls(pt2e.static(model.eval(), [(torch.randn(2, 4, 3, 3),)], quantizer).reference, "conv2d")[
        1
    ]
    assert last.all_input_nodes[1].op != "get_attr", "the last call has a float weight"


@defect(
    op="PT2E: move_exported_model_to_eval",
    needs=_TORCHAO,
    condition="A batch norm has its own `eps` or `momentum`, or a dropout its own `p`.",
    symptom=_RESET,
    slow=True,
    workaround="Export the model again in the other mode.",
)
def pt2e_mode_switch_resets_arguments(trigger: bool, workaround: bool = False) -> None:
    """Switching an exported model between training and evaluation resets its layers' arguments."""
    from torchao.quantization.pt2e import move_exported_model_to_eval

    eps = 0.25 if trigger else 1e-5
    exported = pt2e.export(nn.BatchNorm2d(1, eps).train(not workaround), (torch.randn(2, 1, 2, 2),))
    assert_equal(_norm_eps(exported if workaround else move_exported_model_to_eval(exported)), eps)


@defect(
    op="PT2E: prepare_qat_pt2e",
    needs=_TORCHAO,
    condition="A batch norm that follows a convolution has its own `eps` or `momentum`.",
    symptom=_RESET,
    slow=True,
    workaround="Keep the default `eps` and `momentum`.",
    control_is_workaround=True,
)
def pt2e_qat_resets_norm_arguments(trigger: bool) -> None:
    """prepare_qat_pt2e gives a fused batch norm the default eps and momentum."""
    eps = 0.25 if trigger else 1e-5
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1, eps))
    assert_equal(_norm_eps(pt2e.prepare_qat(model, (torch.randn(2, 1, 2, 2),))), eps)


@defect(
    op="PT2E: prepare_qat_pt2e",
    needs=_TORCHAO,
    condition="A batch norm that follows a convolution has `affine=False`.",
    symptom=_NO_WEIGHT,
    models=AtNodes(flows="pt2e_qat", when=_normalizes_without_weight, symptom=_NO_WEIGHT),
    slow=True,
    workaround="Give the norm a weight and a bias, and freeze them.",
    control_is_workaround=True,
)
def pt2e_qat_norm_needs_weight(trigger: bool) -> None:
    """prepare_qat_pt2e scales the convolution by the norm's weight, and raises if it has none."""
    norm, x = nn.BatchNorm2d(1, affine=not trigger).requires_grad_(False), torch.randn(2, 1, 2, 2)
    pt2e.prepare_qat(nn.Sequential(nn.Conv2d(1, 1, 1), norm), (x,))(x)


@defect(
    op="PT2E: lower_pt2e_quantized_to_x86",
    backends=("x86",),
    needs=_TORCHAO,
    condition="A convolution's output is added to a tensor that is not channels-last, or is flattened.",
    symptom=Raises("RuntimeError: (For post op sum, accum tensor must be|view size is not compatible)"),
    slow=True,
)
def pt2e_lowering_ignores_layout(trigger: bool) -> None:
    """Direct lowering to oneDNN changes the layout of convolutions without adapting their neighbours."""
    x = torch.randn(2, 4, 3, 3)
    model = Net(lambda m, x: m.conv(x).flatten(1) if trigger else m.conv(x), conv=nn.Conv2d(4, 4, 1))
    pt2e.static(model.eval(), [(x,)], lower=True).lowered(x)


@defect(
    op="PT2E: load_observer_state_dict",
    needs=_TORCHAO,
    condition="The model is scripted.",
    symptom=Wrong(instead="Nothing is loaded, and nothing is reported."),
    workaround="Load the state before scripting the model.",
    control_is_workaround=True,
)
def pt2e_script_loads_no_observer(trigger: bool) -> None:
    """torchao looks for scripted observers under the name of torch's module, so it finds none of its own."""
    from torchao.quantization.pt2e import observer

    source, model = (nn.ModuleDict({"observer": observer.MinMaxObserver()}) for _ in range(2))
    source["observer"](torch.tensor([-1.0, 2]))
    target: Any = torch.jit.script(model) if trigger else model
    observer.load_observer_state_dict(target, source.state_dict())
    assert_equal(target.observer.max_val.item(), 2)
