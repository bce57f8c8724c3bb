"""Known ways in which a model leaves the 7 bits that `reduce_range` promises to its convolutions."""

import torch
import torch.nn.functional as F

from qtest.catalog.defects.passes.checks import pointwise, through
from qtest.defects import defect
from qtest.graph.assertions import assert_reduced_range
from qtest.graph.cases import Net
from qtest.graph.symptoms import BREAKS_REDUCED_RANGE, NOISE

_SEVEN_BIT_ENGINES = ("x86", "fbgemm", "onednn")
_SATURATES = "The range is exceeded on any CPU. Results are wrong on those without VNNI."


@defect(
    op="eager, FX, TorchScript: add and mul with a scalar",
    backends=_SEVEN_BIT_ENGINES,
    condition="A scalar is added to or multiplied with the input of a convolution or linear layer.",
    symptom=(BREAKS_REDUCED_RANGE, *NOISE),
    cpu=_SATURATES,
    workaround="Keep the scalar operation in float.",
)
def fx_scalar_ops_break_reduce_range(trigger: bool) -> None:
    """Scalar mul and add push activations above 127, so the next convolution saturates."""
    net = Net(lambda m, x: m.b(2 + m.a(x) * -3 if trigger else m.a(x)), a=pointwise(), b=pointwise())
    assert_reduced_range(through("fx_static", net))


@defect(
    op="eager, FX, TorchScript: sigmoid",
    backends=_SEVEN_BIT_ENGINES,
    condition="The output of a sigmoid goes straight into a convolution or linear layer.",
    symptom=(BREAKS_REDUCED_RANGE, *NOISE),
    cpu=_SATURATES,
    workaround="Keep the sigmoid in float.",
)
def fixed_qparams_break_reduce_range(trigger: bool) -> None:
    """Operators with fixed output parameters use all 8 bits, so the next convolution saturates."""
    between = torch.sigmoid if trigger else torch.relu
    assert_reduced_range(through("eager_static", Net(lambda m, x: m.a(between(x)), a=pointwise())))


@defect(
    op="FX: convert_fx",
    backends=("onednn",),
    condition="F.linear is quantized dynamically.",
    symptom=(BREAKS_REDUCED_RANGE, *NOISE),
    cpu=_SATURATES,
    workaround="Use nn.Linear, which always reduces the range.",
)
def fx_dynamic_onednn_full_range(trigger: bool) -> None:
    """convert_fx does not ask onednn's dynamic kernel to reduce its range, so it saturates."""
    torch.backends.quantized.engine = "onednn" if trigger else "x86"
    net = Net(lambda m, x: F.linear(x, m.weight, None), weight=torch.randn(6, 4))
    assert_reduced_range(through("fx_dynamic", net, (8, 4)))
