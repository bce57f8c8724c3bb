"""The fused kernels that only onednn has, reached through its backend config."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.ao.quantization.backend_config import get_onednn_backend_config

from qtest import instantiate_backend_tests
from qtest.graph import fx, qconfigs
from qtest.graph.assertions import (
    assert_close_to_float,
    assert_kernels,
    assert_matches_reference,
    assert_preserves_float,
)
from qtest.graph.cases import Net, randomize_norms
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import everywhere
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("fx")


def check_onednn(model, x, kernel):
    stages = fx.static(
        model, [(x,)], everywhere(qconfigs.static()), backend_config=get_onednn_backend_config()
    )
    assert_preserves_float(model, stages.prepared, stages.inputs)
    assert_kernels(stages, f"quantize {kernel} dequantize")
    assert_matches_reference(stages, 1)
    assert_close_to_float(stages, 22)


@instantiate_backend_tests(only_for="onednn")
class TestQuantizeFxOps:
    @cases(
        "layers, kernel",
        leaky_relu=((partial(nn.LeakyReLU, 0.3),), "linear_leaky_relu"),
        bn_leaky_relu=((partial(nn.BatchNorm1d, 6), partial(nn.LeakyReLU, 0.3)), "linear_leaky_relu"),
        tanh=((nn.Tanh,), "linear_tanh"),
    )
    def test_onednn_linear(self, layers, kernel):
        model = randomize_norms(nn.Sequential(nn.Linear(4, 6), *(make() for make in layers))).eval()
        check_onednn(model, rows(), kernel)

    @cases(
        "forward, kernel",
        add=(lambda m, x: m.conv(x) + x, "conv2d_add"),
        add_from_the_right=(lambda m, x: torch.add(x, m.conv(x)), "conv2d_add"),
        bn_add=(lambda m, x: m.bn(m.conv(x)) + x, "conv2d_add"),
        bn_add_from_the_right=(lambda m, x: x + m.bn(m.conv(x)), "conv2d_add"),
        add_relu=(lambda m, x: m.relu(m.conv(x) + x), "conv2d_add_relu"),
        add_relu_from_the_right=(lambda m, x: m.relu(x + m.conv(x)), "conv2d_add_relu"),
        bn_add_relu=(lambda m, x: m.relu(m.bn(m.conv(x)) + x), "conv2d_add_relu"),
        bn_add_relu_from_the_right=(lambda m, x: m.relu(x + m.bn(m.conv(x))), "conv2d_add_relu"),
    )
    def test_onednn_residual(self, forward, kernel):
        model = Net(forward, conv=nn.Conv2d(4, 4, 3, padding=1), bn=nn.BatchNorm2d(4), relu=nn.ReLU())
        check_onednn(randomize_norms(model).eval(), images(), kernel)
