"""Recurrent layers converted to dynamic and to reference modules, in each way of calling them."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantizable
from torch.ao.nn.quantized import dynamic as nnqd
from torch.ao.nn.quantized import reference as nnqr
from torch.nn.utils.rnn import pack_padded_sequence

from qtest import instantiate_backend_tests, instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.recurrent import dynamic_lstm_ignores_projection
from qtest.defects import isolated, known
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import configured
from qtest.suites.passes.engines import skip_without_float16_weights

pytestmark = pytest.mark.flow("eager")

STEPS, BATCH = 5, 3
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.5}
NETWORKS = {"lstm": nn.LSTM, "gru": nn.GRU}
CELLS = {
    "lstm_cell": nn.LSTMCell,
    "gru_cell": nn.GRUCell,
    "tanh_cell": nn.RNNCell,
    "relu_cell": partial(nn.RNNCell, nonlinearity="relu"),
}
each_network = cases("kind", **NETWORKS)
each_cell = cases("kind", **CELLS)
each_layer = cases(
    "kind", **CELLS, **NETWORKS, **{f"deep_{name}": partial(kind, **DEEP) for name, kind in NETWORKS.items()}
)


def to_reference(layer, per_channel=False):
    """Its weights are rounded to the grids of `by_hand.snap_weight`."""
    grids = {"is_decomposed": False}
    for name, weight in layer.named_parameters():
        if name.startswith("weight"):
            scale = (weight.abs().amax(1) if per_channel else weight.abs().max()).detach() / 127.5
            scheme = torch.per_channel_affine if per_channel else torch.per_tensor_affine
            zero = torch.zeros_like(scale, dtype=torch.int)
            grids[name] = {
                "qscheme": scheme,
                "dtype": torch.qint8,
                "scale": scale,
                "zero_point": zero,
                "axis": 0,
            }
    return getattr(nnqr, type(layer).__name__).from_float(layer, grids).eval()


def dynamic_kind(layer):
    return getattr(nnqd, type(layer).__name__)


def to_dynamic(layer, qconfig=tq.default_dynamic_qconfig):
    return dynamic_kind(layer).from_float(configured(layer, qconfig))


def state(layer, *batch):
    is_cell = isinstance(layer, nn.RNNCellBase)
    shape = (*batch, 6) if is_cell else (layer.num_layers * (1 + layer.bidirectional), *batch, 6)
    has_pair = isinstance(layer, nn.LSTM | nn.LSTMCell)
    return (torch.randn(shape), torch.randn(shape)) if has_pair else torch.randn(shape)


def batched_calls(layer):
    """Without a state and with one; for a network, also on sequences of unsorted lengths."""
    if isinstance(layer, nn.RNNCellBase):
        inputs = [torch.randn(BATCH, 4)]
    else:
        x = torch.randn((BATCH, STEPS, 4) if layer.batch_first else (STEPS, BATCH, 4))
        inputs = [x, pack_padded_sequence(x, [1, 5, 3], layer.batch_first, enforce_sorted=False)]
    return [call for x in inputs for call in ((x,), (x, state(layer, BATCH)))]


def unbatched_calls(layer):
    x = torch.randn((4,) if isinstance(layer, nn.RNNCellBase) else (STEPS, 4))
    return [(x,), (x, state(layer))]


@instantiate_backend_tests
class TestQuantizeEagerModels:
    @each_layer
    def test_dynamic_recurrent_layer(self, kind):
        layer = kind(4, 6).eval()
        converted, lowered = to_dynamic(layer), dynamic_kind(layer).from_reference(to_reference(layer))
        for inputs in batched_calls(layer):
            assert_agree(by_hand.with_snapped_weights(layer), converted, inputs, 27)
            assert_preserves_float(converted, lowered, inputs)

    @cases("kind", cell=nn.GRUCell, network=partial(nn.LSTM, **DEEP))
    def test_dynamic_recurrent_layer_in_float16(self, kind):
        skip_without_float16_weights()
        layer = kind(4, 6).eval()
        weights = [name for name, _ in layer.named_parameters() if name.startswith("weight")]
        grids = {name: {"qscheme": None, "dtype": torch.half} for name in weights} | {"is_decomposed": False}
        converted = to_dynamic(layer, tq.float16_dynamic_qconfig)
        lowered = dynamic_kind(layer).from_reference(
            getattr(nnqr, type(layer).__name__).from_float(layer, grids)
        )
        for inputs in batched_calls(layer):
            assert_agree(layer, converted, inputs, 55)
            assert_preserves_float(converted, lowered, inputs)

    @cases("kind", cell=nn.LSTMCell, network=partial(nn.GRU, **DEEP))
    @cases("qconfig", default=tq.QConfig(None, None), per_channel=tq.per_channel_dynamic_qconfig)
    def test_dynamic_recurrent_weights(self, kind, qconfig):
        layer = kind(4, 6).eval()
        converted, rounded = (
            to_dynamic(layer, qconfig),
            by_hand.with_snapped_weights(layer, qconfig.weight is not None),
        )
        stored = {
            name: weight.dequantize() for name, weight in converted.get_weight().items()
        } | converted.get_bias()
        torch.testing.assert_close(stored, dict(rounded.named_parameters()))

    @cases(
        "kind, text",
        plain=(nn.LSTM, "LSTM(4, 6)"),
        deep=(
            partial(nn.GRU, **DEEP),
            "GRU(4, 6, num_layers=2, batch_first=True, dropout=0.5, bidirectional=True)",
        ),
        cell=(nn.RNNCell, "RNNCell(4, 6)"),
        relu_cell=(CELLS["relu_cell"], "RNNCell(4, 6, nonlinearity=relu)"),
    )
    def test_dynamic_recurrent_layer_prints_its_settings(self, kind, text):
        assert repr(to_dynamic(kind(4, 6))) == f"DynamicQuantized{text}"

    @cases(
        "kind, shapes, message",
        rank=(nn.GRU, [(5, 4)], "input must have 3 dimensions, got 2"),
        width=(nn.LSTM, [(5, 3, 7)], "Expected 4, got 7"),
        state=(nn.GRU, [(5, 3, 4), (1, 2, 6)], r"Expected hidden size \(1, 3, 6\), got \[1, 2, 6\]"),
        hidden_state=(nn.LSTM, [(5, 3, 4), (1, 2, 6), (1, 3, 6)], r"Expected hidden\[0\] size"),
        cell_state=(nn.LSTM, [(5, 3, 4), (1, 3, 6), (1, 2, 6)], r"Expected hidden\[1\] size"),
        gru_width=(nn.GRU, [(5, 3, 7)], "Expected 4, got 7"),
        gru_cell_width=(nn.GRUCell, [(3, 7)], "inconsistent input_size: got 7, expected 4"),
        lstm_cell_width=(nn.LSTMCell, [(3, 7)], "inconsistent input_size: got 7, expected 4"),
        rnn_cell_batch=(nn.RNNCell, [(3, 4), (2, 6)], "batch size 3 doesn't match hidden batch size 2"),
        cell_hidden_width=(
            nn.LSTMCell,
            [(3, 4), (3, 5), (3, 6)],
            r"hidden\[0\] has inconsistent hidden_size",
        ),
        cell_width=(nn.RNNCell, [(3, 7)], "inconsistent input_size: got 7, expected 4"),
        cell_batch=(nn.GRUCell, [(3, 4), (2, 6)], "batch size 3 doesn't match hidden batch size 2"),
        cell_state_width=(nn.LSTMCell, [(3, 4), (3, 6), (3, 5)], r"hidden\[1\] has inconsistent hidden_size"),
    )
    def test_dynamic_recurrent_layer_checks_its_input(self, kind, shapes, message):
        x, *states = map(torch.ones, shapes)
        with pytest.raises(RuntimeError, match=message):
            to_dynamic(kind(4, 6))(x, *([states] if len(states) == 2 else states))

    @cases("kind", network=nn.GRU, cell=nn.GRUCell)
    def test_dynamic_recurrent_conversion_refuses(self, kind):
        target = dynamic_kind(kind(4, 6))
        with pytest.raises(AssertionError, match="from_float only works for"):
            target.from_float(nn.Linear(4, 6))
        with pytest.raises(AssertionError, match="must have qconfig defined"):
            target.from_float(kind(4, 6))
        with pytest.raises(AssertionError, match="bias must be True"):
            to_dynamic(kind(4, 6, bias=False))
        with pytest.raises(RuntimeError, match="Unsupported dtype for dynamic RNN"):
            to_dynamic(kind(4, 6), tq.QConfig(None, tq.MinMaxObserver))
        with pytest.raises(AssertionError, match="We are assuming weight_ih"):
            target.from_reference(kind(4, 6))

    def test_dynamic_recurrent_layer_checks_its_settings(self):
        with pytest.raises(ValueError, match="dropout should be a number in range"):
            nnqd.LSTM(4, 6, dropout=1.5)
        with pytest.warns(UserWarning, match="expects num_layers greater than 1"):
            nnqd.LSTM(4, 6, dropout=0.5)
        with pytest.raises(ValueError, match="Unrecognized RNN mode: RNN_TANH"):
            nnqd.modules.rnn.RNNBase("RNN_TANH", 4, 6)
        with pytest.raises(RuntimeError, match="Unknown nonlinearity: elu"):
            nnqd.RNNCell(4, 6, nonlinearity="elu")(torch.ones(3, 4))

    def test_dynamic_lstm_with_projections(self):
        layer = nn.LSTM(4, 6, proj_size=3).eval()
        with known(dynamic_lstm_ignores_projection):
            # In a child, because qnnpack reads past the weight that is too narrow.
            isolated(lambda: assert_agree(layer, to_dynamic(layer), (torch.randn(STEPS, BATCH, 4),), 20))


@instantiate_parametrized_tests
class TestQuantizeEagerOps:
    @each_layer
    @parametrize("per_channel", [False, True])
    def test_reference_recurrent_layer(self, kind, per_channel):
        layer = kind(4, 6).eval()
        reference, rounded = (
            to_reference(layer, per_channel),
            by_hand.with_snapped_weights(layer, per_channel),
        )
        assert reference._get_name() == f"Quantized{type(layer).__name__}(Reference)"
        for inputs in (*batched_calls(layer), *unbatched_calls(layer)):
            assert_preserves_float(rounded, reference, inputs)

    @cases("name", cell="GRUCell", network="LSTM")
    def test_new_reference_recurrent_layer_rounds_to_whole_numbers(self, name):
        reference, layer = getattr(nnqr, name)(4, 6), getattr(nn, name)(4, 6)
        for own, other in zip(reference.parameters(), layer.parameters(), strict=True):
            own.data *= 8
            other.data = own.data.round().clamp(min=0) if own.dim() == 2 else own.data
        assert_preserves_float(layer, reference, batched_calls(layer)[1])

    @each_cell
    def test_reference_cell_refuses_a_sequence(self, kind):
        with pytest.raises(AssertionError, match="1-D or 2-D but received 3-D"):
            to_reference(kind(4, 6))(torch.ones(STEPS, BATCH, 4))

    @each_network
    def test_reference_network_needs_a_state_like_its_input(self, kind):
        layer = kind(4, 6)
        with pytest.raises(RuntimeError, match="For batched 3-D input"):
            to_reference(layer)(torch.ones(STEPS, BATCH, 4), state(layer))
        with pytest.raises(RuntimeError, match="For unbatched 2-D input"):
            to_reference(layer)(torch.ones(STEPS, 4), state(layer, BATCH))
        with pytest.raises(RuntimeError, match="Expected hidden"):
            to_reference(layer)(torch.ones(STEPS, BATCH, 4), state(layer, 1))

    @cases("kind", cell=nnqr.GRUCell, network=nnqr.GRU)
    def test_reference_recurrent_layer_refuses_symmetric_schemes(self, kind):
        grid = {"qscheme": torch.per_tensor_symmetric, "dtype": torch.qint8}
        with pytest.raises(AssertionError, match="is not supported in QuantizedGRU"):
            kind(4, 6, weight_qparams_dict={"is_decomposed": False, "weight_ih": grid, "weight_hh": grid})

    def test_reference_recurrent_layer_checks_its_settings(self):
        with pytest.raises(ValueError, match="proj_size argument is only supported for LSTM"):
            nnqr.GRU(4, 6, proj_size=2)
        with pytest.raises(AssertionError, match="Expected length for weight_qparams_dict to be 3"):
            nnqr.GRUCell(4, 6, weight_qparams_dict={})
        with pytest.raises(AssertionError, match="2-D or 3-D but received 1-D"):
            nnqr.GRU(4, 6)(torch.ones(4))
        with pytest.raises(RuntimeError, match="Unknown nonlinearity: elu"):
            nnqr.RNNCell(4, 6, nonlinearity="elu")(torch.ones(3, 4))

    @cases("wrong", hidden=0, cell=1)
    @cases(
        "batch, other, message",
        batched=((BATCH,), (), "For batched 3-D input"),
        unbatched=((), (BATCH,), "For unbatched 2-D input"),
        size=((BATCH,), (1,), "Expected hidden.{}. size"),
    )
    def test_reference_lstm_checks_each_state(self, wrong, batch, other, message):
        reference = nnqr.LSTM(4, 6)
        states = [torch.ones(1, *(other if place == wrong else batch), 6) for place in range(2)]
        with pytest.raises(RuntimeError, match=message.format(wrong)):
            reference(torch.ones(STEPS, *batch, 4), states)
        with pytest.raises(RuntimeError, match="Expected 4, got 7"):
            reference(torch.ones(STEPS, *batch, 7))

    def test_reference_lstm_with_projections(self):
        reference, layer = nnqr.LSTM(4, 6, proj_size=1), nn.LSTM(4, 6, proj_size=1)
        for own, other in zip(reference.parameters(), layer.parameters(), strict=True):
            own.data = other.data = torch.randint_like(own, 2)
        assert_preserves_float(layer, reference, (torch.randn(STEPS, BATCH, 4),))

    @cases("make", cell=nnqr.GRUCell, network=nnqr.GRU)
    def test_new_reference_recurrent_layer_is_not_decomposed(self, make):
        layer = make(4, 6)
        axes = [int(axis) for name, axis in layer.named_buffers() if name.endswith("axis")]
        assert (layer.is_decomposed, axes) == (False, [0, 0])

    @cases("kind", dynamic=nnqd.GRU, quantizable=quantizable.LSTM)
    def test_recurrent_layer_takes_any_probability_of_dropout(self, kind, recwarn):
        assert not kind(4, 6).training and not kind(4, 6, 2).training and not recwarn
        assert kind(4, 6, 2, dropout=1).dropout == 1
        assert not any("num_layers" in str(warning.message) for warning in recwarn)
        for other in (-0.1, 1.1, True):
            with pytest.raises(ValueError, match="dropout should be a number in range"):
                kind(4, 6, dropout=other)

    def test_base_of_the_dynamic_networks_checks_and_permutes_one_state(self):
        base, hidden, order = (
            nnqd.modules.rnn.RNNBase("GRU", 4, 6),
            torch.randn(1, BATCH, 6),
            torch.tensor([2, 0, 1]),
        )
        assert base.permute_hidden(hidden, None) is hidden
        assert torch.equal(base.permute_hidden(hidden, order), hidden[:, order])
        with pytest.warns(FutureWarning, match="apply_permutation"):
            assert torch.equal(nnqd.modules.rnn.apply_permutation(hidden, order), hidden[:, order])
        for shape, message in [
            ((STEPS, BATCH, 7), "Expected 4, got 7"),
            ((STEPS, 2, 4), "Expected hidden size"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                base.check_forward_args(torch.ones(shape), hidden, None)
