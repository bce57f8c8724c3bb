"""``find_sequential_partitions``, with which quantizers find chains of layers in an exported graph."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from qtest import instantiate_parametrized_tests
from qtest.graph import pt2e
from qtest.graph.cases import Net
from qtest.suites.passes.cases import cases

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]


def wiring(m, x):
    x = m.relu(m.norm(m.first(x)))
    return m.pool(m.clip(m.second(x) + x))


def found(kinds, **options):
    from torchao.quantization.pt2e.graph_utils import find_sequential_partitions

    convs = {"first": nn.Conv2d(2, 2, 1), "second": nn.Conv2d(2, 2, 1)}
    model = Net(
        wiring, norm=nn.BatchNorm2d(2), relu=nn.ReLU(), clip=nn.Hardtanh(), pool=nn.MaxPool2d(2), **convs
    )
    chains = find_sequential_partitions(
        pt2e.export(model.eval(), (torch.ones(1, 2, 2, 2),)), kinds, **options
    )
    return [" ".join(part.output_nodes[0].name for part in chain) for chain in chains]


@instantiate_parametrized_tests
class TestGraphUtils:
    @cases(
        "kinds, expected",
        each_convolution=([nn.Conv2d], ["conv2d", "conv2d_1"]),
        three=([nn.Conv2d, nn.BatchNorm2d, nn.ReLU], ["conv2d batch_norm relu"]),
        across_blocks=([nn.ReLU, nn.Conv2d], ["relu conv2d_1"]),
        by_function=([F.conv2d, F.batch_norm], ["conv2d batch_norm"]),
        not_adjacent=([nn.Conv2d, nn.ReLU], []),
        wrong_order=([nn.MaxPool2d, nn.Hardtanh], []),
    )
    def test_find_sequential_partitions(self, kinds, expected):
        assert found(kinds) == expected

    def test_layers_and_their_functions_are_equivalent(self):
        from torchao.quantization.pt2e.graph_utils import _create_equivalent_types_dict

        equivalents = _create_equivalent_types_dict()
        for kind, *others in [
            (nn.Conv1d, F.conv1d),
            (nn.Conv2d, F.conv2d),
            (nn.AdaptiveAvgPool2d, F.adaptive_avg_pool2d),
            (nn.BatchNorm2d, F.batch_norm),
            (nn.ReLU, F.relu, F.relu_),
            (nn.Hardtanh, F.hardtanh, F.hardtanh_),
            (torch.add, operator.add, operator.iadd, "add", "add_"),
            (torch.mul, operator.mul, operator.imul, "mul", "mul_"),
        ]:
            assert set(equivalents[kind]) >= set(others)

    def test_find_sequential_partitions_with_a_filter(self):
        assert found([nn.Conv2d], filter_fn=lambda node: node.name != "conv2d") == ["conv2d_1"]

    def test_find_sequential_partitions_with_own_equivalents(self):
        from torchao.quantization.pt2e import graph_utils

        usual = graph_utils.get_equivalent_types()
        graph_utils.update_equivalent_types_dict([{nn.ReLU6, nn.Hardtanh}])
        try:
            assert found([nn.ReLU6, nn.MaxPool2d]) == ["hardtanh max_pool2d"]
        finally:
            graph_utils.update_equivalent_types_dict(usual)
        assert found([nn.ReLU6, nn.MaxPool2d]) == []

    def test_find_sequential_partitions_refuses_a_kind_twice(self):
        with pytest.raises(ValueError, match="Each type in the sequence must be unique"):
            found([torch.add, nn.ReLU, operator.add])
