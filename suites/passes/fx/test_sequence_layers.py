"""LSTM and attention, which FX quantizes statically as custom modules."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantizable, quantized
from torch.ao.quantization.fx import lstm_utils
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes import fx_custom as defects
from qtest.defects import known
from qtest.graph import qconfigs
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.graph.cases import Net
from qtest.graph.diagnosis import sqnr
from qtest.graph.structure import outline
from qtest.suites.passes.cases import cases
from qtest.suites.passes.engines import once_for_all_engines
from qtest.suites.passes.fx.parts import PLAIN, custom_configs, observed

pytestmark = pytest.mark.flow("fx")

LSTM_KINDS = nn.LSTM, quantizable.LSTM, quantized.LSTM


class WithState(nn.Module):
    """An LSTM with an explicit state, and something that uses its results."""

    def __init__(self, use):
        super().__init__()
        self.lstm, self.linear, self.use = nn.LSTM(4, 6), nn.Linear(6, 5), use

    def forward(self, x, hidden, cell):
        return self.use(self, self.lstm(x, (hidden, cell)))


def sequence_and_state():
    return torch.randn(3, 8, 4), torch.randn(1, 8, 6) / 2, torch.randn(1, 8, 6) / 2


def check_lowering(model, inputs, configs, floor):
    """Returns the outline of the lowered model."""
    mapping = qconfigs.static_mapping()
    prepared = observed(
        copy.deepcopy(model), *inputs, mapping=mapping, prepare_custom_config=configs["prepare_custom_config"]
    )
    assert_preserves_float(model, prepared, inputs)
    lowered = convert_fx(prepared, configs["convert_custom_config"])
    assert_agree(model, lowered, inputs, floor)
    return outline(lowered).split()


def fixed(scale, zero_point):
    return tq.FixedQParamsObserver.with_args(scale=scale, zero_point=zero_point)


PARTS = {
    "linear_output_obs_ctr": (2**-5, 128),
    "sigmoid_obs_ctr": (2**-8, 0),
    "tanh_obs_ctr": (2**-7, 128),
    "cell_state_obs_ctr": (2**-6, 120),
    "hidden_state_obs_ctr": (2**-7, 130),
}


@once_for_all_engines
def lstm_by_parts(split_gates):
    """A float LSTM, its inputs, the LSTM with a fixed grid for each part, and the reference made of that."""
    lstm, (x, hidden, cell) = nn.LSTM(4, 6, 2).eval(), sequence_and_state()
    lstm.qconfig, inputs = PLAIN, (x, (hidden.repeat(2, 1, 1), cell.repeat(2, 1, 1)))
    grids = {part: fixed(*grid) for part, grid in PARTS.items()}
    if not split_gates:  # Joined gates are cut apart in float, so a fixed grid would clip their inputs.
        del grids["sigmoid_obs_ctr"], grids["tanh_obs_ctr"]
    prepared = lstm_utils._get_lstm_with_individually_observed_parts(
        lstm, (x[0], (hidden[0], cell[0])), **grids, split_gates=split_gates
    )
    prepared(*inputs)
    return lstm, inputs, prepared, lstm_utils._get_reference_quantized_lstm_module(prepared)


def grids_after(cell, *targets):
    nodes = (node for node in cell.graph.nodes if node.target in targets)
    observers = (cell.get_submodule(next(iter(node.users)).target) for node in nodes)
    return [(float(observer.scale), int(observer.zero_point)) for observer in observers]


@instantiate_backend_tests
class TestQuantizeFxOps:
    @cases(
        "use, dequantized",
        everything=(lambda m, result: result, 3),
        output=(lambda m, result: m.linear(result[0]), 1),
        state_as_a_pair=(lambda m, result: result[1], 2),
        parts_of_the_state=(lambda m, result: m.linear((state := result[1])[0]) + state[1].mean(2, True), 1),
    )
    def test_static_lstm(self, use, dequantized):
        configs = custom_configs(*LSTM_KINDS)
        calls = check_lowering(WithState(use).eval(), sequence_and_state(), configs, 17)
        assert (calls[:4], calls.count("q"), calls.count("dq")) == (
            ["q"] * 3 + ["QuantizedLSTM"],
            3,
            dequantized,
        )

    def test_static_lstm_whose_state_is_indexed_twice(self):
        model = WithState(lambda m, result: result[1][0] + result[1][1]).eval()
        with known(defects.fx_lstm_state_indexed_twice):
            check_lowering(model, sequence_and_state(), custom_configs(*LSTM_KINDS), 17)

    def test_static_lstm_needs_its_state(self):
        model = Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(4, 6)).eval()
        configs = custom_configs(*LSTM_KINDS)
        with pytest.raises(AssertionError, match=r"inputs to be \(input, \(hidden0, hidden1\)\)"):
            check_lowering(model, sequence_and_state()[:1], configs, 17)

    def test_static_attention(self):
        class Attending(nn.Module):
            def __init__(self):
                super().__init__()
                self.attention = nn.MultiheadAttention(8, 2)

            def forward(self, query, key, value):
                return self.attention(query, key, value)

        configs = custom_configs(
            nn.MultiheadAttention, quantizable.MultiheadAttention, quantized.MultiheadAttention
        )
        model, inputs = Attending().eval(), (torch.randn(3, 4, 8), torch.randn(5, 4, 8), torch.randn(5, 4, 8))
        uncalibrated = prepare_fx(
            copy.deepcopy(model), qconfigs.static_mapping(), inputs, configs["prepare_custom_config"]
        )
        assert (
            outline(convert_fx(uncalibrated, configs["convert_custom_config"]))
            == "q q q QuantizedMultiheadAttention dq"
        )
        with known(defects.fx_attention_cannot_be_calibrated):
            check_lowering(model, inputs, configs, 17)

    @cases("split_gates", joined=False, split=True)
    def test_lstm_with_a_grid_for_each_part(self, split_gates):
        lstm, (x, state), prepared, reference = lstm_by_parts(split_gates)
        assert_preserves_float(lstm, prepared, (x, state))
        assert prepared.qconfig is lstm.qconfig

        linear, sigmoid, tanh, cell_state, hidden_state = PARTS.values()
        cell = prepared.layers[-1].layer_fw.cell
        expected = [linear] * (4 if split_gates else 1) + [cell_state] * 3 + [hidden_state]
        assert grids_after(cell, torch.add, torch.mul) == expected
        if split_gates:
            gates = (f"{name}_gate" for name in ("input", "forget", "cell", "output"))
            assert grids_after(cell, *gates) == [sigmoid, sigmoid, tanh, sigmoid]

        as_integers = partial(torch.quantize_per_tensor, scale=2**-5, zero_point=128, dtype=torch.quint8)
        output, (_, last_cell) = reference(as_integers(x), tuple(map(as_integers, state)))
        assert [(y.q_scale(), y.q_zero_point()) for y in (output, last_cell)] == [hidden_state, cell_state]
        assert sqnr(lstm(x, state)[0], output.dequantize()) > 17
