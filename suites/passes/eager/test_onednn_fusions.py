"""The fused modules that only onednn can run, converted in eager mode."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic

from qtest import instantiate_backend_tests
from qtest.graph.assertions import assert_agree
from qtest.graph.cases import Net
from qtest.graph.stages import calibrate
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, stubbed
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("eager")


def convert(forward, fused, x):
    """The converted module, once the model around it has been compared with the float one."""
    model = stubbed(Net(forward, fused=fused)).eval()
    lowered = tq.quantize(model, calibrate, [[(x,)]])
    assert lowered.module.fused._get_name() == f"Quantized{type(fused).__name__}"
    assert_agree(model, lowered, (x,), 25)
    return lowered.module.fused


@instantiate_backend_tests(only_for="onednn")
class TestQuantizeEagerOps:
    @cases(
        "kind, activation",
        leaky_relu=(intrinsic.LinearLeakyReLU, partial(nn.LeakyReLU, 0.4)),
        tanh=(intrinsic.LinearTanh, nn.Tanh),
    )
    def test_onednn_linear(self, kind, activation):
        convert(lambda m, x: m.fused(x), kind(nn.Linear(4, 6), activation()), rows())

    @cases("kind, relu", add=(intrinsic.ConvAdd2d, ()), add_relu=(intrinsic.ConvAddReLU2d, (nn.ReLU(),)))
    def test_onednn_residual(self, kind, relu):
        conv = nn.Conv2d(4, 4, (3, 5), padding=(1, 2), padding_mode="reflect")
        lowered = convert(lambda m, x: m.fused(x, x), kind(conv, torch.add, *relu), images())
        with pytest.raises(ValueError, match="Input shape must be"):
            lowered(as_integers(rows()), None)
