import math

import numpy as np
import pytest

from qtest.reference import activation

X = np.array([-4.0, -1.0, 0.0, 2.0])


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (activation.relu(X), [0, 0, 0, 2]),
        (activation.clamp(X, -2, 1), [-2, -1, 0, 1]),
        (activation.clamp(X, None, -1), [-4, -1, -1, -1]),
        (activation.clamp(X, 3, 1), [1, 1, 1, 1]),
        (activation.threshold(X, 0, 9), [9, 9, 9, 2]),
        (activation.leaky_relu(X, 0.25), [-1, -0.25, 0, 2]),
        (activation.elu(X, 2, 3, math.log(2)), [-5.625, -3, 0, 6]),
        (activation.celu(np.array([-2 * math.log(2)]), 2), [-1]),
        (activation.hardsigmoid(X), [0, 1 / 3, 0.5, 5 / 6]),
        (activation.hardswish(X), [0, -1 / 3, 0, 5 / 3]),
        (activation.sigmoid(np.array([math.log(3), -1e4])), [0.75, 0]),
        (activation.gelu(np.array([1.0])), [0.8413447]),
        (activation.gelu(np.array([1.0]), "tanh"), [0.8411920]),
        (activation.softmax(np.log([[1.0], [3.0]]) + 1e3, 0), [[0.25], [0.75]]),
    ],
)
def test_worked_values(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-7)
