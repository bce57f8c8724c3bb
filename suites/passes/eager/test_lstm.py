"""The quantizable LSTM: it equals torch's own in float, and stays near it once converted."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantizable, quantized
from torch.ao.nn.quantizable.modules.rnn import _LSTMLayer

from qtest import instantiate_backend_tests, instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.recurrent import (
    lstm_clips_joined_states,
    new_lstm_too_narrow_for_two_directions,
)
from qtest.defects import known
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.graph.cases import Net
from qtest.graph.diagnosis import sqnr
from qtest.graph.stages import tensors
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, configured

pytestmark = pytest.mark.flow("eager")

each_lstm = cases(
    "options",
    plain={},
    two_layers_without_bias={"num_layers": 2, "bias": False},
    both_ways_batch_first={"num_layers": 2, "bidirectional": True, "batch_first": True},
)


def float_lstm(**options):
    return configured(nn.LSTM(4, 6, **options)).eval()


def inputs_for(lstm, with_state):
    x = torch.randn(5, 3, 4) + 0.3
    shape = (lstm.num_layers * (1 + lstm.bidirectional), x.size(0 if lstm.batch_first else 1), 6)
    return (x, (torch.randn(shape) / 2, torch.randn(shape) / 2)) if with_state else (x,)


def on_integers(lowered):
    return Net(
        lambda m, x: [part.dequantize() for part in tensors(m.lowered(as_integers(x)))], lowered=lowered
    )


def clipped_where_joined(lstm, lowered, x):
    """What the float LSTM gives if each join of directions or layers keeps to the grid of its first part."""

    def clipped(values, like):
        return by_hand.snap(values, like.q_scale(), like.q_zero_point())

    sides, integers, states = 1 + lstm.bidirectional, as_integers(x), []
    _, final = lowered(integers)
    for place, layer in enumerate(lowered.layers):
        weights = [weight for side in lstm.all_weights[sides * place :][:sides] for weight in side]
        zeros = [torch.zeros(sides, x.size(0 if lstm.batch_first else 1), lstm.hidden_size)] * 2
        x, *state = torch.lstm(
            x, zeros, weights, lstm.bias, 1, 0.0, False, lstm.bidirectional, lstm.batch_first
        )
        integers, like = layer(integers)
        x = clipped(x, integers)
        states.append([*map(clipped, state, like)])
    return x, *map(clipped, map(torch.cat, zip(*states, strict=True)), final)


@instantiate_backend_tests
class TestQuantizeEagerModels:
    @each_lstm
    def test_static_lstm(self, options):
        lstm = float_lstm(**options)
        (x,), prepared = inputs_for(lstm, with_state=False), tq.prepare(configured(nn.Sequential(lstm)))
        prepared(x)
        lowered = tq.convert(prepared)
        assert (prepared[0]._get_name(), lowered[0]._get_name()) == ("QuantizableLSTM", "QuantizedLSTM")
        if not lstm.bidirectional:
            assert sqnr(lstm(x)[0], lowered(as_integers(x))[0].dequantize()) > 17
        clipping = Net(lambda _, x: clipped_where_joined(lstm, lowered[0], x))
        assert_as = partial(assert_agree, actual=on_integers(lowered), inputs=(x,), floor=17)
        with known(lstm_clips_joined_states, when=lstm.num_layers > 1, instead=lambda: assert_as(clipping)):
            assert_as(lstm)

    def test_static_lstm_cell_starts_from_zero(self):
        cell, x = configured(nn.LSTMCell(4, 6)), torch.randn(16, 4)
        prepared = tq.prepare(quantizable.LSTMCell.from_float(cell).eval())
        prepared(x, prepared(x))
        lowered = tq.convert(prepared)
        assert sqnr(cell(x)[0], lowered(as_integers(x))[0].dequantize()) > 20
        assert not lowered.initialize_hidden(2)[0].is_quantized
        lowered.initial_hidden_state_qparams, lowered.initial_cell_state_qparams = (0.5, 3), (0.25, 7)
        state = lowered.initialize_hidden(2, is_quantized=True)
        assert [(part.q_scale(), part.int_repr().unique().item()) for part in state] == [(0.5, 3), (0.25, 7)]


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @each_lstm
    @parametrize("with_state", [False, True])
    @parametrize("split_gates", [False, True])
    def test_quantizable_lstm_equals_the_float_one(self, options, with_state, split_gates):
        lstm = float_lstm(**options)
        prepared = quantizable.LSTM.from_float(lstm, split_gates=split_gates)
        linears = [module for module in prepared.modules() if isinstance(module, nn.Linear)]
        assert len(linears) == lstm.num_layers * (1 + lstm.bidirectional) * (8 if split_gates else 2)
        assert all(isinstance(linear.activation_post_process, tq.ObserverBase) for linear in linears)
        assert_preserves_float(lstm, prepared, inputs_for(lstm, with_state))

    @parametrize("split_gates", [False, True])
    @parametrize("bias", [False, True])
    def test_quantizable_cell_equals_the_float_one(self, split_gates, bias):
        cell, x = configured(nn.LSTMCell(4, 6, bias)), torch.randn(3, 4)
        twin = quantizable.LSTMCell.from_float(cell, split_gates=split_gates)
        assert all(
            module.qconfig is cell.qconfig for module in twin.modules() if isinstance(module, nn.Linear)
        )
        for inputs in ((x,), (x, (torch.randn(3, 6), torch.randn(3, 6)))):
            assert_preserves_float(cell, twin, inputs)

    def test_quantizable_layer_on_its_own(self):
        lstm = float_lstm(bidirectional=True, batch_first=True)
        assert_preserves_float(lstm, _LSTMLayer.from_float(lstm), inputs_for(lstm, with_state=False))

    def test_quantizable_lstm_takes_one_state_for_each_layer(self):
        lstm = float_lstm(num_layers=2)
        (x, (hidden, cell)), prepared = inputs_for(lstm, with_state=True), quantizable.LSTM.from_float(lstm)
        torch.testing.assert_close(prepared(x, list(zip(hidden, cell, strict=True))), lstm(x, (hidden, cell)))

    def test_quantizable_lstm_in_training_uses_fake_quantize(self):
        prepared = quantizable.LSTM.from_float(nn.LSTM(4, 6).train(), tq.default_qat_qconfig)
        assert prepared.training and isinstance(
            prepared.layers[0].layer_fw.cell.igates.weight_fake_quant, tq.FakeQuantize
        )

    def test_quantizable_lstm_ignores_dropout_and_says_so(self):
        with pytest.warns(UserWarning) as caught:
            quantizable.LSTM(4, 6, dropout=0.5)
        assert ["is ignored" in str(caught[0].message), "num_layers=1" in str(caught[1].message)] == [
            True,
            True,
        ]

    @cases(
        "call, error, message",
        dropout=(
            partial(quantizable.LSTM, 4, 6, dropout=1.5),
            ValueError,
            "dropout should be a number in range",
        ),
        dropout_flag=(
            partial(quantizable.LSTM, 4, 6, dropout=True),
            ValueError,
            "dropout should be a number in range",
        ),
        other_type=(
            lambda: quantizable.LSTM.from_float(nn.GRU(4, 6)),
            AssertionError,
            "Expected module type",
        ),
        no_qconfig=(lambda: quantizable.LSTM.from_float(nn.LSTM(4, 6)), AssertionError, "must have qconfig"),
        layer_without_qconfig=(
            lambda: _LSTMLayer.from_float(nn.LSTM(4, 6)),
            AssertionError,
            "must have qconfig",
        ),
        other_cell=(
            lambda: quantizable.LSTMCell.from_float(nn.GRUCell(4, 6)),
            AssertionError,
            "Expected module type",
        ),
        cell_without_qconfig=(
            lambda: quantizable.LSTMCell.from_float(nn.LSTMCell(4, 6)),
            AssertionError,
            "must have 'qconfig'",
        ),
        one_bias=(
            lambda: quantizable.LSTMCell.from_params(*torch.ones(3, 4, 1)),
            AssertionError,
            "must both be None",
        ),
        convert_too_early=(
            lambda: quantized.LSTM.from_float(nn.LSTM(4, 6)),
            NotImplementedError,
            "non-observed LSTM",
        ),
        convert_the_float_one=(
            lambda: quantized.LSTM.from_observed(nn.LSTM(4, 6)),
            AssertionError,
            "Expected module type",
        ),
        convert_to_quantizable=(
            lambda: quantizable.LSTM.from_observed(None),
            NotImplementedError,
            "non-quantizable LSTM",
        ),
    )
    def test_quantizable_lstm_refuses(self, call, error, message):
        with pytest.raises(error, match=message):
            call()

    @cases("num_layers, bidirectional", deep=(3, False), both_ways=(1, True), deep_both_ways=(2, True))
    def test_new_quantizable_lstm_takes_the_weights_of_a_converted_one(self, num_layers, bidirectional):
        options = {"num_layers": num_layers, "bidirectional": bidirectional, "batch_first": True}
        lstm, new = float_lstm(**options), quantizable.LSTM(4, 6, **options)
        weights = dict(quantizable.LSTM.from_float(lstm).named_parameters())
        with known(new_lstm_too_narrow_for_two_directions, when=num_layers > 1 and bidirectional):
            new.load_state_dict(weights)
        assert_preserves_float(lstm, new, inputs_for(lstm, with_state=False))

    def test_quantizable_layer_starts_from_zero_without_both_states(self):
        lstm = float_lstm(bidirectional=True)
        (x, (hidden, _)), layer = inputs_for(lstm, with_state=True), _LSTMLayer.from_float(lstm)
        assert layer.qconfig is lstm.qconfig and not layer.layer_fw.cell.split_gates
        for state in ((hidden[0], None), (None, hidden[0])):
            torch.testing.assert_close(layer.layer_fw.cell(x[0], state), layer.layer_fw.cell(x[0]))

    def test_quantizable_cell_starts_on_the_grid_of_whole_numbers(self):
        cell = quantizable.LSTMCell.from_float(configured(nn.LSTMCell(4, 6)), split_gates=True)
        state = cell.initialize_hidden(2, is_quantized=True)
        assert [(part.q_scale(), part.q_zero_point()) for part in state] == [(1, 0)] * 2
        assert cell.qconfig is cell.igates.qconfig is cell.hgates.qconfig

    def test_converting_an_lstm_leaves_the_observed_one_alone(self):
        prepared = quantizable.LSTM.from_float(float_lstm())
        lowered = quantized.LSTM.from_observed(prepared)
        assert type(prepared) is quantizable.LSTM and not prepared.layers[0].training
        assert not any(hasattr(module, "qconfig") for module in lowered.modules())
