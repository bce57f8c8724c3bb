"""Each assertion passes on a sound model, and fails with a useful message on one that is wrong."""

import copy
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

from qtest.graph import assertions, eager, fx, script
from qtest.graph.cases import Net, narrowing_batches
from qtest.graph.diagnosis import sqnr
from qtest.graph.structure import outline

pytestmark = pytest.mark.usefixtures("fbgemm")


def three_layers():
    return nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 3)).eval()


@pytest.fixture
def stages():
    return fx.static(three_layers(), narrowing_batches(16, 4))


def shift_bias(layer, amount):
    layer.set_weight_bias(layer.weight(), layer.bias() + amount)


def test_sound_stages_pass_every_assertion(stages):
    assertions.assert_outline(stages.prepared, "obs0 Linear obs1 Linear obs2 Linear obs3")
    assertions.assert_kernels(stages, "quantize linear linear linear dequantize")
    assertions.assert_preserves_float(stages.original, stages.prepared, stages.inputs)
    assertions.assert_matches_reference(stages, 2)
    assertions.assert_close_to_float(stages, 20)
    assertions.assert_reduced_range(stages)


def test_wrong_outline_prints_the_graph(stages):
    with pytest.raises(
        AssertionError, match=r"(?s)got \[q QuantizedLinear .*\], expected \[q dq\].*def forward"
    ):
        assertions.assert_outline(stages.lowered, "q dq")


def test_outline_shows_which_observers_are_shared():
    stages = fx.static(nn.Sequential(nn.Conv1d(4, 4, 1), nn.MaxPool1d(2)).eval(), narrowing_batches(2, 4, 6))
    assert outline(stages.prepared) == "obs0 Conv1d obs1 MaxPool1d obs1"


def test_layer_left_in_float_shows_in_the_kernels():
    mapping = tq.QConfigMapping().set_global(tq.default_qconfig).set_module_name("2", None)
    stages = fx.static(three_layers(), narrowing_batches(16, 4), mapping)
    with pytest.raises(AssertionError, match=r"ran \[quantize linear linear dequantize float\]"):
        assertions.assert_kernels(stages, "quantize linear linear dequantize")


def test_torchscript_failure_prints_its_graph():
    stages = script.traced(three_layers(), narrowing_batches(16, 4))
    with pytest.raises(AssertionError, match=r"(?s)far from the float model.*graph\(.*quantized::linear"):
        assertions.assert_close_to_float(stages, 80)


def test_slightly_changed_float_result_names_the_layer():
    model = three_layers()
    changed = copy.deepcopy(model)
    changed[1].weight.data *= 1.001
    with pytest.raises(AssertionError, match=r"the float result changed.*\nfirst diverging layer: 1 "):
        assertions.assert_preserves_float(model, changed, narrowing_batches(16, 4)[0])


@pytest.mark.parametrize("flow, path", [(fx.static, "1"), (eager.static, "module.1")])
def test_wrong_layer_is_named(flow, path):
    stages = flow(three_layers(), narrowing_batches(16, 4))
    shift_bias(stages.lowered.get_submodule(path), 1.0)
    with pytest.raises(
        AssertionError, match=r"far from the reference.*\nfirst diverging layer: (module\.)?1 "
    ):
        assertions.assert_matches_reference(stages, 2)
    with pytest.raises(AssertionError, match=r"far from the float.*\nfirst diverging layer: 1 "):
        assertions.assert_close_to_float(stages, 20)


def test_distance_is_counted_in_steps_of_the_output():
    stages = fx.static(nn.Sequential(nn.Linear(4, 6)).eval(), narrowing_batches(16, 4))
    layer = stages.lowered.get_submodule("0")
    shift_bias(layer, 3 * layer.scale)
    assertions.assert_matches_reference(stages, 4)
    with pytest.raises(AssertionError, match=r"[34]\.0 steps, expected at most 2"):
        assertions.assert_matches_reference(stages, 2)


def test_model_that_dequantizes_nothing_has_no_step(stages):
    with pytest.raises(AssertionError, match="dequantizes nothing"):
        assertions.assert_matches_reference(replace(stages, lowered=stages.original), 1)


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y * math.nan, lambda y: y[:1], lambda y: y.double(), lambda y: (y, y)],
    ids=["nan", "shape", "dtype", "count"],
)
def test_malformed_output_fails(stages, spoil):
    spoiled = replace(stages, lowered=Net(lambda m, x: spoil(m.model(x)), model=stages.lowered))
    with pytest.raises(AssertionError, match="far from the float model"):
        assertions.assert_close_to_float(spoiled, 20)
    with pytest.raises(AssertionError, match="far from the reference model"):
        assertions.assert_matches_reference(spoiled, 2)


def test_every_output_is_compared():
    pair, off = Net(lambda m, x: (x, x)), Net(lambda m, x: (x, x * 1.1))
    with pytest.raises(AssertionError, match=r"SQNR 20\.0 dB"):
        assertions.assert_agree(pair, off, (torch.ones(3),), 30)


@pytest.mark.parametrize(
    "check", [lambda stages: assertions.assert_close_to_float(stages, 20), assertions.assert_reduced_range]
)
def test_quantizer_that_quantizes_nothing_fails(check):
    with pytest.raises(AssertionError, match="nothing is quantized"):
        check(fx.static(three_layers(), narrowing_batches(16, 4), tq.QConfigMapping().set_global(None)))


def test_lockstep_holds_one_step_at_any_depth_and_finds_three():
    layers = [nn.Linear(4, 4) for _ in range(12)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, gain=2)
    stages = fx.static(nn.Sequential(*layers).eval(), narrowing_batches(64, 4))
    second = stages.lowered.get_submodule("1")
    shift_bias(second, second.scale / 3)
    with pytest.raises(AssertionError, match="far from the reference"):
        assertions.assert_matches_reference(stages, 1)
    assertions.assert_follows_reference(stages)
    shift_bias(second, second.scale * 3)
    with pytest.raises(AssertionError, match="far from the reference"):
        assertions.assert_follows_reference(stages)


def test_reference_may_only_round(stages):
    check = partial(assertions.assert_only_rounds, stages.original, stages.reference)
    check(stages.inputs, may_clip=False)
    check((stages.inputs[0] * 2,), may_clip=True)
    with pytest.raises(AssertionError, match="a grid clips"):
        check((stages.inputs[0] * 2,), may_clip=False)
    stages.reference.get_submodule("1").bias.data += 0.001
    with pytest.raises(AssertionError, match="without rounding"):
        check(stages.inputs, may_clip=True)


def test_eight_bit_activations_break_the_reduced_range():
    full_range = tq.QConfig(tq.MinMaxObserver, tq.default_weight_observer)
    stages = eager.static(three_layers(), narrowing_batches(16, 4), full_range)
    with pytest.raises(AssertionError, match="linear got activations up to 255"):
        assertions.assert_reduced_range(stages)


def test_dynamic_kernel_must_be_asked_to_reduce_its_range():
    stages = eager.dynamic(three_layers(), narrowing_batches(16, 4))
    assertions.assert_reduced_range(stages)
    stages.lowered[1].version = 3  # As if loaded from an old state dict.
    with pytest.raises(AssertionError, match="linear_dynamic was not asked for it"):
        assertions.assert_reduced_range(stages)


@pytest.mark.parametrize(
    "expected, actual, decibels",
    [
        ([3.0, 4.0], [3.0, 4.5], 20),
        ([1.0], [1.0], math.inf),
        ([0.0], [1.0], -math.inf),
        ([1.0], [math.nan], -math.inf),
    ],
)
def test_sqnr(expected, actual, decibels):
    assert sqnr(torch.tensor(expected), torch.tensor(actual)) == pytest.approx(decibels)
