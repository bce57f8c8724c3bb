"""Known defects of FX's input-weight equalization."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.catalog.defects.passes.checks import assert_near, everywhere
from qtest.defects import Raises, Wrong, defect
from qtest.graph.cases import Net


def _assert_equalizes(model: nn.Module, *shape: int, left_out: str = "") -> None:
    from torch.ao import quantization as tq
    from torch.ao.quantization.fx import _equalize
    from torch.ao.quantization.quantize_fx import prepare_fx

    default: Any = _equalize.default_equalization_qconfig
    x, equalization = torch.randn(shape) * 5, tq.QConfigMapping().set_global(default)
    if left_out:
        equalization.set_module_name(left_out, None)
    prepared = prepare_fx(copy.deepcopy(model), everywhere(), (x,), _equalization_config=equalization)
    prepared(x)
    assert_near(_equalize._convert_equalization_ref(prepared)(x), model(x), 1e-4)


@defect(
    op="FX: input-weight equalization",
    condition='One functional layer feeds another, and the name of its bias does not contain "bias".',
    symptom=Wrong(
        "^the float result changed", instead="the bias is as if divided by the next layer's scales"
    ),
    workaround='Put "bias" in the name of the attribute.',
    control_is_workaround=True,
)
def equalization_misses_functional_bias(trigger: bool) -> None:
    """Equalization scales a layer's weight but not its bias, which it looks for by name."""
    name = "b" if trigger else "bias"

    def forward(m: Any, x: Any) -> Any:
        return F.linear(F.linear(x, m.w, getattr(m, name)), m.v, None)

    weights = {"w": torch.randn(6, 4), "v": torch.randn(3, 6), name: torch.randn(6)}
    _assert_equalizes(Net(forward, **weights).as_buffers(), 16, 4)


@defect(
    op="FX: input-weight equalization",
    condition="The weight of a functional layer is an nn.Parameter.",
    symptom=Raises("cannot assign 'torch.FloatTensor' as parameter"),
    workaround="Register the weight as a buffer, or use the module.",
    control_is_workaround=True,
)
def equalization_rejects_parameters(trigger: bool) -> None:
    """Equalization cannot store the scaled weight of a functional layer in its parameter."""
    net = Net(lambda m, x: F.linear(x, m.w, None), w=torch.randn(6, 4))
    _assert_equalizes(net if trigger else net.as_buffers(), 16, 4)


@defect(
    op="FX: input-weight equalization",
    condition="An equalized layer follows F.relu, and no equalized layer comes before that.",
    symptom=Wrong(
        "^the float result changed", instead="the weight is divided by the scales, and nothing else"
    ),
    workaround="Leave that layer out of the equalization.",
)
def equalization_after_relu(trigger: bool, workaround: bool = False) -> None:
    """Equalization scales a layer's weight but not its input, which it takes for already scaled."""
    first = F.relu if trigger else F.gelu
    net = Net(lambda m, x: m.linear(first(x)), linear=nn.Linear(4, 6))
    _assert_equalizes(net, 16, 4, left_out="linear" if workaround else "")


@defect(
    op="FX: input-weight equalization",
    condition="The layer is a grouped convolution, or a linear layer whose input has over two dimensions.",
    symptom=Raises("Input and Weight must have the same column dimension"),
    workaround="Leave that layer out of the equalization.",
)
def equalization_wrong_columns(trigger: bool, workaround: bool = False) -> None:
    """Equalization takes the second dimension of every input for the columns of the weight."""
    model = nn.Sequential(nn.Conv2d(4, 4, 2, groups=2 if trigger else 1))
    _assert_equalizes(model, 2, 4, 5, 5, left_out="0" if workaround else "")
