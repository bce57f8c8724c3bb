"""`fuse_fx`: which patterns it merges, and that the float result stays."""

import copy
import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization.backend_config import (
    BackendConfig,
    BackendPatternConfig,
    get_onednn_backend_config,
)
from torch.ao.quantization.fx.custom_config import FuseCustomConfig
from torch.ao.quantization.fx.match_utils import _is_match
from torch.ao.quantization.quantize_fx import fuse_fx
from torch.ao.quantization.utils import MatchAllNode

from qtest import instantiate_parametrized_tests
from qtest.graph.assertions import assert_outline, assert_preserves_float
from qtest.graph.cases import Net, randomize_norms
from qtest.suites.passes.cases import cases
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("fx")


def net(forward):
    conv, other = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
    return randomize_norms(
        Net(forward, conv=conv, other=other, bn=nn.BatchNorm2d(4, eps=0.3), relu=nn.ReLU())
    ).eval()


def check_fusion(model, x, expected, **options):
    fused = fuse_fx(copy.deepcopy(model), **options)
    assert_outline(fused, expected)
    assert_preserves_float(model, fused, (x,))
    return fused


class ConvPlus(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, other):
        return self.conv(x) + other


def conv_plus_backend():
    pattern = (
        BackendPatternConfig()
        ._set_pattern_complex_format((operator.add, nn.Conv2d, MatchAllNode))
        .set_fuser_method(lambda is_qat, add, conv, other: ConvPlus(conv))
        ._set_root_node_getter(lambda nodes: nodes[1])
        ._set_extra_inputs_getter(lambda nodes: [nodes[2]])
    )
    return BackendConfig("plus").set_backend_pattern_config(pattern)


@instantiate_parametrized_tests
class TestQuantizeFx:
    @cases(
        "forward, expected",
        conv_bn=(lambda m, x: m.bn(m.conv(x)), "Conv2d"),
        longest_pattern_first=(lambda m, x: m.relu(m.bn(m.conv(x))), "ConvReLU2d"),
        functional_relu=(lambda m, x: F.relu(m.bn(m.conv(x))), "ConvReLU2d"),
        bn_relu=(lambda m, x: F.relu(m.bn(x)), "BNReLU2d"),
        wrong_order=(lambda m, x: m.conv(m.bn(m.relu(x))), "ReLU BatchNorm2d Conv2d"),
        second_user=(lambda m, x: m.relu(y := m.conv(x)) - y, "Conv2d ReLU sub"),
        second_user_midway=(lambda m, x: m.relu(y := m.bn(m.conv(x))) - y, "Conv2d ReLU sub"),
        second_user_of_the_result=(lambda m, x: (y := m.relu(m.conv(x))) * y, "ConvReLU2d mul"),
    )
    def test_fusion(self, forward, expected):
        fused = check_fusion(net(forward), images(), expected)
        assert not any(module.training for module in fused.modules() if isinstance(module, nn.ReLU))

    def test_fusion_inside_a_submodule(self):
        check_fusion(nn.Sequential(net(lambda m, x: m.relu(m.conv(x)))).eval(), images(), "ConvReLU2d")

    def test_fusion_with_an_extra_input(self):
        model = net(lambda m, x: m.other(x).sin() * (m.conv(x) + x.cos()))
        check_fusion(model, images(), "Conv2d sin cos ConvPlus mul", backend_config=conv_plus_backend())

    def test_backend_dictionary_is_deprecated(self):
        with pytest.warns(FutureWarning, match="backend_config_dict"):
            check_fusion(net(lambda m, x: m.bn(m.conv(x))), images(), "Conv2d BatchNorm2d", backend_config={})

    @cases(
        "layers, expected",
        tanh=((nn.Tanh,), "LinearTanh"),
        leaky_relu=((lambda: nn.LeakyReLU(0.3),), "LinearLeakyReLU"),
        bn_leaky_relu=((lambda: nn.BatchNorm1d(6), lambda: nn.LeakyReLU(0.3)), "LinearLeakyReLU"),
    )
    def test_onednn_fuses_more_into_linear(self, layers, expected):
        model = randomize_norms(nn.Sequential(nn.Linear(4, 6), *(make() for make in layers))).eval()
        check_fusion(model, rows(), expected, backend_config=get_onednn_backend_config())

    def test_fusion_keeps_the_listed_attributes(self):
        model = net(lambda m, x: m.conv(x))
        model.kept, model.dropped = 3, 4
        fused = fuse_fx(model, FuseCustomConfig().set_preserved_attributes(["kept", "absent"]))
        assert (fused.kept, copy.deepcopy(fused).kept, hasattr(fused, "dropped")) == (3, 3, False)
        with pytest.warns(FutureWarning, match="fuse_custom_config_dict"):
            assert fuse_fx(model, {"preserved_attributes": ["dropped"]}).dropped == 4

    @cases(
        "pattern, matches",
        whole=(("sin", (torch.add, (nn.ReLU, nn.Conv2d), (getattr, "T"))), True),
        anything=(("sin", (torch.add, MatchAllNode, MatchAllNode)), True),
        other_method=(("cos", torch.add), False),
        other_function=(("sin", torch.mul), False),
        other_module=(("sin", (torch.add, nn.Tanh, MatchAllNode)), False),
        other_attribute=(("sin", (torch.add, MatchAllNode, (getattr, "mT"))), False),
        too_few_arguments=(("sin", (torch.add, MatchAllNode)), False),
        function_for_a_method=(torch.sin, False),
    )
    def test_pattern_matching(self, pattern, matches):
        traced = torch.fx.symbolic_trace(net(lambda m, x: torch.add(m.relu(m.conv(x)), x.T).sin()))
        (last,) = traced.graph.output_node().args
        assert _is_match(dict(traced.named_modules()), last, pattern) is matches

    def test_fuser_gets_the_name_of_a_method(self):
        pattern = BackendPatternConfig((nn.Conv2d, "tanh")).set_fuser_method(
            lambda is_qat, conv, method: nn.Sequential(conv, {"tanh": nn.Tanh}[method]())
        )
        backend = BackendConfig().set_backend_pattern_config(pattern)
        check_fusion(net(lambda m, x: m.conv(x).tanh()), images(), "Sequential", backend_config=backend)
