"""Recurrent cells and networks on real values. The caller supplies each weight as a function."""

from collections.abc import Callable, Sequence

import numpy as np

from qtest.reference.activation import relu, sigmoid
from qtest.reference.arrays import Real

Linear = Callable[[Real], Real]
# The hidden state is stacked with the cell state for an LSTM, and alone otherwise: (1 or 2, batch, size).
Cell = Callable[[Real, Real, Real], Real]


def rnn_tanh(from_input: Real, from_hidden: Real, state: Real) -> Real:
    return np.tanh(from_input + from_hidden)[None]


def rnn_relu(from_input: Real, from_hidden: Real, state: Real) -> Real:
    return relu(from_input + from_hidden)[None]


def gru(from_input: Real, from_hidden: Real, state: Real) -> Real:
    reset, update, _ = np.split(sigmoid(from_input + from_hidden), 3, axis=-1)
    size = state.shape[-1]
    new = np.tanh(from_input[:, -size:] + reset * from_hidden[:, -size:])
    return np.asarray((1 - update) * new + update * state)


def lstm(from_input: Real, from_hidden: Real, state: Real) -> Real:
    admit, forget, candidate, emit = np.split(from_input + from_hidden, 4, axis=-1)
    memory = sigmoid(forget) * state[1] + sigmoid(admit) * np.tanh(candidate)
    return np.stack([sigmoid(emit) * np.tanh(memory), memory])


def network(
    cell: Cell,
    weights: Sequence[tuple[Linear, Linear]],
    data: Real,
    batch_sizes: Sequence[int],
    state: Real,
    directions: int,
) -> tuple[Real, Real]:
    """The last layer's output and every final state.

    ``data`` has the rows of all time steps in turn, ``batch_sizes`` of them for each. ``weights`` and the
    second dimension of ``state`` run over layers, and within a layer over directions.
    """
    state = state.copy()
    for first in range(0, len(weights), directions):
        outputs = [
            _sweep(cell, *weights[first + back], data, batch_sizes, state[:, first + back], bool(back))
            for back in range(directions)
        ]
        data = np.concatenate(outputs, axis=-1)
    return data, state


def _sweep(
    cell: Cell,
    on_input: Linear,
    on_hidden: Linear,
    data: Real,
    batch_sizes: Sequence[int],
    state: Real,
    backwards: bool,
) -> Real:
    """Advances ``state`` in place. The input is multiplied at once, so all its steps share one grid."""
    steps = np.split(on_input(data), np.cumsum(batch_sizes)[:-1])
    outputs = {}
    for time in sorted(range(len(steps)), reverse=backwards):
        live = state[:, : batch_sizes[time]]
        live[...] = cell(steps[time], on_hidden(live[0]), live)
        outputs[time] = live[0].copy()
    return np.concatenate([outputs[time] for time in range(len(steps))])
