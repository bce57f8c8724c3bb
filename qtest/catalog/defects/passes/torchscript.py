"""Known defects of the TorchScript passes."""

import io
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from qtest.catalog.defects.passes.checks import assert_right, by_script, pointwise
from qtest.defects import Raises, defect
from qtest.graph import nodes
from qtest.graph.calls import Call
from qtest.graph.cases import Net
from qtest.graph.predictions import AtNodes, Predicted, faulty_kernel

_WRONG_RANK = Raises("It is expected output_size equals to")


@defect(
    op="TorchScript: convert_jit",
    condition="A scripted model calls F.interpolate with a size and the nearest mode.",
    symptom=_WRONG_RANK,
    workaround="Trace the model instead of scripting it.",
    control_is_workaround=True,
    models=AtNodes(
        flows="script_static",
        when=lambda node: nodes.calls(node, F.interpolate) and node.kwargs["size"],
        symptom=_WRONG_RANK,
    ),
)
def jit_interpolate_runs_every_branch(trigger: bool) -> None:
    """convert_jit moves the kernels for all ranks out of interpolate's branches, and the wrong ones raise."""
    net = Net(lambda m, x: F.interpolate(m.a(x), size=(9, 5)), a=pointwise())
    assert_right(partial(by_script, traced=not trigger), net)


@defect(
    op="TorchScript: torch.jit.load",
    condition="A scripted model holds an EmbeddingBag with 4-bit weights.",
    symptom=Raises("require a storage of at least"),
    workaround="Use 8-bit weights, or save the state dict.",
    control_is_workaround=True,
)
def embedding_bag_4bit_jit_load(trigger: bool) -> None:
    """A scripted 4-bit quantized EmbeddingBag saves, but cannot be loaded."""
    from torch.ao import quantization as tq

    bag: Any = nn.EmbeddingBag(10, 12, mode="sum")
    bag.qconfig = (
        tq.float_qparams_weight_only_qconfig_4bit if trigger else tq.float_qparams_weight_only_qconfig
    )
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.ao.nn.quantized.EmbeddingBag.from_float(bag)), saved)
    torch.jit.load(io.BytesIO(saved.getvalue()))


def _stacked(call: Call) -> torch.Tensor:
    return torch.stack([part.dequantize() for part in call.named()["tensors"]], call.named()["dim"])


def _stack_with_cat(stack: fx.Node) -> None:
    dim = stack.args[1] if len(stack.args) > 1 else stack.kwargs.get("dim", 0)
    stack.target = torch.cat
    for part in stack.all_input_nodes:
        nodes.add_before(stack, "unsqueeze", dim, on=part)


_CLIPPED_TO_FIRST_INPUT = Predicted(
    instead="the result is rounded to the grid of the first input",
    revise=faulty_kernel(
        "aten::stack",
        lambda call: torch.quantize_per_tensor_dynamic(_stacked(call), torch.quint8, False),
        _stacked,
    ),
)


@defect(
    op="TorchScript: quantize_jit",
    condition="A later input of torch.stack has a wider range than the first.",
    symptom=_CLIPPED_TO_FIRST_INPUT,
    workaround="Unsqueeze the inputs, and join them with torch.cat.",
    control_is_workaround=True,
    models=AtNodes(
        flows="script_static script_traced",
        when=lambda node: nodes.calls(node, torch.stack),
        symptom=_CLIPPED_TO_FIRST_INPUT,
        workaround=_stack_with_cat,
    ),
)
def jit_stack_clips_to_first_input(trigger: bool) -> None:
    """torch.stack is not observed, so all its inputs are clipped to the range of the first."""

    def forward(m: Any, x: Any) -> Any:
        parts = [m.narrow(x), m.wide(x)]
        return torch.stack(parts) if trigger else torch.cat([part.unsqueeze(0) for part in parts])

    net = Net(forward, narrow=pointwise(), wide=pointwise())
    net.get_parameter("wide.weight").data *= 10
    assert_right(by_script, net)


_OUT_OF_SCOPE = Raises(r"Graph::copy\(\) encountered a use of a value .* not in scope")


@defect(
    op="TorchScript: convert_dynamic_jit",
    condition="In a scripted model, an instance norm stands before a linear layer.",
    symptom=_OUT_OF_SCOPE,
    workaround="Trace the model instead of scripting it.",
    control_is_workaround=True,
    models=AtNodes(
        flows="script_dynamic",
        when=lambda node: (
            nodes.calls(node, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
            and nodes.next_weighted(node)
        ),
        symptom=_OUT_OF_SCOPE,
    ),
)
def script_dynamic_refuses_instance_norm(trigger: bool) -> None:
    """Dynamic quantization raises when a linear layer's input comes out of an instance norm's branches."""
    from torch.ao import quantization as tq

    model = nn.Sequential(nn.Linear(7, 4), nn.InstanceNorm1d(4, affine=True), nn.Linear(4, 4)).eval()
    x = torch.randn(2, 4, 7)
    compiled = torch.jit.script(model) if trigger else torch.jit.trace(model, x, check_trace=False)
    tq.quantize_dynamic_jit(compiled, {"": tq.default_dynamic_qconfig})(x)
