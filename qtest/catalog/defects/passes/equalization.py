"""Known defects of FX's input-weight equalization."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.defects import ENGINES, Raises, defect
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import Net
from qtest.graph.symptoms import CHANGES_FLOAT


def _assert_equalizes(model: nn.Module, *shape: int) -> None:
    from torch.ao import quantization as tq
    from torch.ao.quantization.fx import _equalize
    from torch.ao.quantization.quantize_fx import prepare_fx

    x, equalization = torch.randn(shape) * 5, {"": _equalize.default_equalization_qconfig}
    prepared = prepare_fx(
        copy.deepcopy(model), {"": tq.default_qconfig}, (x,), _equalization_config=equalization
    )
    prepared(x)
    assert_preserves_float(model, _equalize._convert_equalization_ref(prepared), (x,))


@defect(
    op="FX: input-weight equalization",
    backends=ENGINES,
    condition='One functional layer feeds another, and the name of its bias does not contain "bias".',
    symptom=CHANGES_FLOAT,
    workaround='Put "bias" in the name of the attribute.',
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
    backends=ENGINES,
    condition="The weight of a functional layer is an nn.Parameter.",
    symptom=Raises("cannot assign 'torch.FloatTensor' as parameter"),
    workaround="Register the weight as a buffer, or use the module.",
)
def equalization_rejects_parameters(trigger: bool) -> None:
    """Equalization cannot store the scaled weight of a functional layer in its parameter."""
    net = Net(lambda m, x: F.linear(x, m.w, None), w=torch.randn(6, 4))
    _assert_equalizes(net if trigger else net.as_buffers(), 16, 4)


@defect(
    op="FX: input-weight equalization",
    backends=ENGINES,
    condition="An equalized layer follows F.relu, and no equalized layer comes before that.",
    symptom=CHANGES_FLOAT,
    workaround="Leave that layer out of the equalization.",
)
def equalization_after_relu(trigger: bool) -> None:
    """Equalization scales a layer's weight but not its input, which it takes for already scaled."""
    first = F.relu if trigger else F.gelu
    _assert_equalizes(Net(lambda m, x: m.linear(first(x)), linear=nn.Linear(4, 6)), 16, 4)


@defect(
    op="FX: input-weight equalization",
    backends=ENGINES,
    condition="The layer is a grouped convolution, or a linear layer whose input has over two dimensions.",
    symptom=Raises("Input and Weight must have the same column dimension"),
    workaround="Leave that layer out of the equalization.",
)
def equalization_wrong_columns(trigger: bool) -> None:
    """Equalization takes the second dimension of every input for the columns of the weight."""
    _assert_equalizes(nn.Sequential(nn.Conv2d(4, 4, 2, groups=2 if trigger else 1)), 2, 4, 5, 5)
