"""What every flow promises of its stages, and the edits that stand in for an eager model's author."""

import copy

import pytest
import torch
from torch import nn

from qtest.graph import flows
from qtest.graph.assertions import assert_preserves_float
from qtest.graph.cases import Net, narrowing_batches, randomize_norms
from qtest.graph.diagnosis import sqnr
from qtest.graph.eager_form import fusable_groups, with_functionals
from qtest.graph.stages import run

pytestmark = pytest.mark.usefixtures("fbgemm")


def net(forward):
    return randomize_norms(Net(forward, conv=nn.Conv2d(4, 4, 1), bn=nn.BatchNorm2d(4), relu=nn.ReLU())).eval()


@pytest.mark.parametrize(
    "name", [name for name in flows.STATIC + flows.WEIGHTS_AHEAD if "weight_only" not in name]
)
def test_flow_leaves_its_arguments_alone_and_rounds_only_in_the_last_stages(name):
    model, batches = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 6)).eval(), narrowing_batches(16, 4)
    before = copy.deepcopy((model.state_dict(), batches))
    stages = flows.flow(name)(model, batches)
    exact = run(model, stages.inputs)
    prepared, reference, lowered = (
        sqnr(exact, run(stage, stages.inputs))
        for stage in (stages.prepared, stages.reference, stages.lowered)
    )
    assert prepared > 90 and 20 < reference < 70 and 20 < lowered < 70
    assert type(model[1]) is nn.Linear and not hasattr(model[1], "qconfig")
    torch.testing.assert_close((model.state_dict(), batches), before, atol=0, rtol=0)


def test_unknown_flow_lists_the_known_ones():
    with pytest.raises(ValueError, match="unknown flow 'fx'; choose from fx_static, "):
        flows.flow("fx")


@pytest.mark.parametrize(
    "forward, groups",
    [
        (lambda m, x: m.relu(m.bn(m.conv(x))), [["conv", "bn", "relu"]]),
        (lambda m, x: m.conv(m.relu(m.bn(x))), [["bn", "relu"]]),
        (lambda m, x: m.relu(y := m.bn(m.conv(x))) + y, [["conv", "bn"]]),
        (lambda m, x: m.relu(m.conv(x)) + m.conv(x), []),
        (lambda m, x: m.relu(m.conv(m.relu(x))), []),
    ],
    ids=["longest", "later", "second_user", "layer_called_twice", "relu_called_twice"],
)
def test_only_private_chains_are_fused(forward, groups):
    assert fusable_groups(with_functionals(net(forward))) == groups


def test_each_arithmetic_call_gets_its_own_functional():
    model = net(lambda m, x: torch.cat([2 + x * x, x + x], dim=1))
    edited = with_functionals(model)
    assert [node.target for node in edited.graph.nodes if node.op == "call_method"] == [
        "mul",
        "add_scalar",
        "add",
        "cat",
    ]
    assert len(list(edited.children())) == 4
    assert_preserves_float(model, edited, (torch.randn(2, 4, 3, 3),))
