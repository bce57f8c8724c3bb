"""Known defects of torchao's PT2E passes and of its X86Inductor quantizer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from qtest.defects import Raises, Wrong, defect
from qtest.graph import pt2e
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import Net, randomize_norms

# PT2E does not use the quantized engine, so one run says all.
_X86 = ("x86",)
_TORCHAO = "torchao.quantization.pt2e.quantize_pt2e"


def _assert_prepares(wiring: Callable[[Any, Any], Any], **layers: nn.Module) -> None:
    model, inputs = randomize_norms(Net(wiring, **layers)).eval(), (torch.randn(2, 4, 3, 3),)
    assert_preserves_float(model, pt2e.static(model, [inputs]).prepared, inputs)


def _norm_eps(model: torch.fx.GraphModule) -> Any:
    (call,) = model.graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default)
    return call.args[7]


@defect(
    op="PT2E: prepare_pt2e",
    backends=_X86,
    needs=_TORCHAO,
    condition="The output of a convolution goes to a batch norm and also to another operator.",
    symptom=Wrong("the float result changed"),
    workaround="Give the other user its own copy of the convolution.",
)
def pt2e_folds_shared_output(trigger: bool) -> None:
    """prepare_pt2e folds a batch norm into a convolution whose raw output is used elsewhere."""

    def wiring(m: Any, x: Any) -> Any:
        y = m.conv(x)
        return m.bn(y) + (y if trigger else x)

    _assert_prepares(wiring, conv=nn.Conv2d(4, 4, 1), bn=nn.BatchNorm2d(4))


@defect(
    op="PT2E: prepare_pt2e",
    backends=_X86,
    needs=_TORCHAO,
    condition="A batch norm follows a transposed convolution with more than one group.",
    symptom=Raises("RuntimeError: The size of tensor a"),
    workaround="Fold the batch norm by hand before exporting.",
)
def pt2e_grouped_deconv_bn(trigger: bool) -> None:
    """prepare_pt2e cannot fold a batch norm into a grouped transposed convolution."""
    conv = nn.ConvTranspose2d(4, 6, 1, groups=2 if trigger else 1)
    _assert_prepares(lambda m, x: m.bn(m.conv(x)), conv=conv, bn=nn.BatchNorm2d(6))


@defect(
    op="PT2E: X86InductorQuantizer",
    backends=_X86,
    needs=_TORCHAO,
    condition='A Conv2d has `padding="same"`.',
    symptom=Raises("ValueError: .* is not an aten conv2d operator"),
    workaround="Give the padding as numbers.",
)
def pt2e_conv_padding_same(trigger: bool) -> None:
    """X86InductorQuantizer raises on a convolution whose padding is given by name."""
    _assert_prepares(lambda m, x: m.conv(x), conv=nn.Conv2d(4, 4, 3, padding="same" if trigger else 1))


@defect(
    op="PT2E: X86InductorQuantizer",
    backends=_X86,
    needs=_TORCHAO,
    condition="A number is added to the output of a Conv2d.",
    symptom=Wrong("^$"),
    workaround="Add the number to the bias.",
)
def pt2e_conv_plus_scalar(trigger: bool) -> None:
    """X86InductorQuantizer fails an assertion on a convolution plus a scalar."""
    _assert_prepares(lambda m, x: m.conv(x) + (1.5 if trigger else x), conv=nn.Conv2d(4, 4, 1))


@defect(
    op="PT2E: X86InductorQuantizer",
    backends=_X86,
    needs=_TORCHAO,
    condition="A Conv2d, or a ReLU that follows one, is called twice.",
    symptom=Raises("ValueError: Input partition has more than one output node"),
    workaround="Give each call a module of its own.",
)
def pt2e_module_called_twice(trigger: bool) -> None:
    """X86InductorQuantizer raises on a fusable module that is called twice."""
    layers = {"a": nn.Conv2d(4, 4, 1), "b": nn.Conv2d(4, 4, 1), "relu": nn.ReLU()}
    _assert_prepares(lambda m, x: m.relu(m.a(x)) + (m.a if trigger else m.b)(x), **layers)


@defect(
    op="PT2E: move_exported_model_to_eval",
    backends=_X86,
    needs=_TORCHAO,
    condition="A batch norm has its own `eps` or `momentum`, or a dropout its own `p`.",
    symptom=Wrong("eps"),
    workaround="Export the model again in the other mode.",
)
def pt2e_mode_switch_resets_arguments(trigger: bool) -> None:
    """Switching an exported model between training and evaluation resets its layers' arguments."""
    from torchao.quantization.pt2e import move_exported_model_to_eval

    eps = 0.25 if trigger else 1e-5
    exported = pt2e.export(nn.BatchNorm2d(1, eps), (torch.randn(2, 1, 2, 2),))
    assert _norm_eps(move_exported_model_to_eval(exported)) == eps, "eps was reset"


@defect(
    op="PT2E: prepare_qat_pt2e",
    backends=_X86,
    needs=_TORCHAO,
    condition="A batch norm that follows a convolution has its own `eps` or `momentum`.",
    symptom=Wrong("eps"),
    workaround="Keep the defaults, or train with FX or eager mode.",
)
def pt2e_qat_resets_norm_arguments(trigger: bool) -> None:
    """prepare_qat_pt2e gives a fused batch norm the default eps and momentum."""
    eps = 0.25 if trigger else 1e-5
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1, eps))
    assert _norm_eps(pt2e.prepare_qat(model, (torch.randn(2, 1, 2, 2),))) == eps, "eps was reset"


@defect(
    op="PT2E: lower_pt2e_quantized_to_x86",
    backends=_X86,
    needs=_TORCHAO,
    condition="A convolution's output is added to a tensor that is not channels-last, or is flattened.",
    symptom=Raises("RuntimeError: (For post op sum, accum tensor must be|view size is not compatible)"),
    workaround="Give the model channels-last inputs, or lower it with `torch.compile`.",
)
def pt2e_lowering_ignores_layout(trigger: bool) -> None:
    """Direct lowering to oneDNN changes the layout of convolutions without adapting their neighbours."""
    x = torch.randn(2, 4, 3, 3)
    model = Net(lambda m, x: m.conv(x).flatten(1) if trigger else m.conv(x), conv=nn.Conv2d(4, 4, 1))
    pt2e.static(model.eval(), [(x,)], lower=True).lowered(x)
