"""The references of the weighted operators, against torch's float operators and worked values."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from qtest.reference import recurrent
from qtest.reference.convolution import conv, conv_transpose
from qtest.reference.dynamic import as_half, on_grid


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions(seed, transposed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    groups, inputs, outputs = rng.integers(1, 4, 3).tolist()
    kernel, stride, dilation = rng.integers(1, 4, (3, rank)).tolist()
    geometry = {
        "stride": stride,
        "padding": rng.integers(0, 3, rank).tolist(),
        "dilation": dilation,
        "groups": groups,
    }
    if transposed:
        geometry["output_padding"] = rng.integers(0, stride).tolist()
    x = rng.normal(size=(2, inputs * groups, *rng.integers(7, 9, rank)))
    weight = rng.normal(
        size=(*((inputs * groups, outputs) if transposed else (outputs * groups, inputs)), *kernel)
    )
    theirs = getattr(functional, f"conv{'_transpose' * transposed}{rank}d")
    ours = (conv_transpose if transposed else conv)(x, weight, **geometry)
    np.testing.assert_allclose(ours, theirs(torch.tensor(x), torch.tensor(weight), **geometry), atol=1e-12)


@pytest.mark.parametrize(
    ("cell", "kind", "options"),
    [
        (recurrent.lstm, torch.nn.LSTM, {}),
        (recurrent.gru, torch.nn.GRU, {}),
        (recurrent.rnn_tanh, torch.nn.RNN, {}),
        (recurrent.rnn_relu, torch.nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_networks_on_sequences_of_unequal_length(cell, kind, options):
    torch.manual_seed(0)
    module = kind(3, 4, num_layers=2, bidirectional=True, **options).double().requires_grad_(False)
    packed = torch.nn.utils.rnn.pack_sequence([torch.randn(length, 3).double() for length in (4, 2, 1)])
    state = torch.randn(1 + (kind is torch.nn.LSTM), 4, 3, 4).double()

    def linear(weight, bias):
        return lambda rows: rows @ weight.numpy().T + bias.numpy()

    weights = [(linear(w_ih, b_ih), linear(w_hh, b_hh)) for w_ih, w_hh, b_ih, b_hh in module.all_weights]
    output, final = recurrent.network(
        cell, weights, packed.data.numpy(), packed.batch_sizes.tolist(), state.numpy(), 2
    )
    their_output, their_final = module(packed, tuple(state) if kind is torch.nn.LSTM else state[0])
    np.testing.assert_allclose(output, their_output.data, atol=1e-12)
    np.testing.assert_allclose(final.ravel(), np.ravel([each.numpy() for each in their_final]), atol=1e-12)


def test_only_a_tie_is_in_doubt():
    rounded, doubt = on_grid(np.array([0.0, 1.4, 2.5, 255.0]), reduce_range=False)
    assert rounded[[0, 1, 3]].tolist() == [0, 1, 255]
    assert doubt.tolist() == [0, 0, 1, 0]


def test_float16_saturates():
    assert as_half(np.array([1e9, -1e9, 2049.0])).tolist() == [65504, -65504, 2048]
