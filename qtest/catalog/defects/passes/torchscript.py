"""Known defects of the TorchScript passes."""

import io
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.catalog.defects.passes.checks import assert_right, pointwise
from qtest.defects import ENGINES, Raises, defect
from qtest.graph.cases import Net
from qtest.graph.symptoms import CHANGES_FLOAT, FAR_FROM_FLOAT, NOISE, WRONG_KERNELS


@defect(
    op="TorchScript: fuse_conv_bn_jit",
    backends=ENGINES,
    condition="A convolution is called twice, and a batch norm follows only one call.",
    symptom=(CHANGES_FLOAT, FAR_FROM_FLOAT, WRONG_KERNELS),
    workaround="Give each call a module of its own, and tie their weights.",
)
def jit_folds_bn_into_shared_conv(trigger: bool) -> None:
    """Folding a batch norm changes the float result at the convolution's other call site."""
    first = pointwise()
    second = first if trigger else pointwise()
    net = Net(lambda m, x: m.bn(m.a(x)) + m.b(x), a=first, b=second, bn=nn.BatchNorm2d(4))
    assert_right("script_static", net)


@defect(
    op="TorchScript: fuse_conv_bn_jit",
    backends=ENGINES,
    condition="In a traced model, one batch norm follows two convolutions.",
    symptom=Raises(r"uses\(\).empty\(\) INTERNAL ASSERT FAILED"),
    workaround="Script the model instead of tracing it.",
)
def jit_traced_shared_bn(trigger: bool) -> None:
    """Folding hits an internal assertion when a traced batch norm is called twice."""
    first = nn.BatchNorm2d(4)
    second = first if trigger else nn.BatchNorm2d(4)
    net = Net(lambda m, x: m.p(m.a(x)) + m.q(m.b(x)), a=pointwise(), b=pointwise(), p=first, q=second)
    assert_right("script_traced", net)


@defect(
    op="TorchScript: convert_jit",
    backends=ENGINES,
    condition="A scripted model calls F.interpolate with a size and the nearest mode.",
    symptom=Raises("It is expected output_size equals to"),
    workaround="Trace the model instead of scripting it.",
)
def jit_interpolate_runs_every_branch(trigger: bool) -> None:
    """convert_jit moves the kernels for all ranks out of interpolate's branches, and the wrong ones raise."""
    net = Net(lambda m, x: F.interpolate(m.a(x), size=(9, 5)), a=pointwise())
    assert_right("script_static" if trigger else "script_traced", net)


@defect(
    op="TorchScript: torch.jit.load",
    backends=ENGINES,
    condition="A scripted model holds an EmbeddingBag with 4-bit weights.",
    symptom=Raises("require a storage of at least"),
    workaround="Use 8-bit weights, or save the state dict.",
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


@defect(
    op="TorchScript: quantize_jit",
    backends=ENGINES,
    condition="A later input of torch.stack has a wider range than the first.",
    symptom=NOISE,
    workaround="Put the input with the widest range first.",
)
def jit_stack_clips_to_first_input(trigger: bool) -> None:
    """torch.stack is not observed, so all its inputs are clipped to the range of the first."""
    narrow, wide = pointwise(), pointwise()
    with torch.no_grad():
        wide.weight.mul_(10)
    first, second = (narrow, wide) if trigger else (wide, narrow)
    assert_right("script_static", Net(lambda m, x: torch.stack([m.a(x), m.b(x)]), a=first, b=second))
