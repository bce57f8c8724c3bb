"""Activations on real values, in float64."""

import math

import numpy as np

from qtest.reference.arrays import Real

_erf = np.vectorize(math.erf, otypes=[np.float64])


def relu(x: Real) -> Real:
    return np.maximum(x, 0.0)


def clamp(x: Real, low: float | None, high: float | None) -> Real:
    """The upper bound wins where the two cross."""
    above = x if low is None else np.maximum(x, low)
    return above if high is None else np.minimum(above, high)


def threshold(x: Real, limit: float, value: float) -> Real:
    return np.where(x > limit, x, value)


def leaky_relu(x: Real, slope: float | Real) -> Real:
    return np.where(x > 0, x, x * slope)


def elu(x: Real, alpha: float = 1.0, gain: float = 1.0, input_scale: float = 1.0) -> Real:
    return gain * np.where(x >= 0, x, alpha * np.expm1(np.minimum(x, 0.0) * input_scale))


def celu(x: Real, alpha: float = 1.0) -> Real:
    return elu(x, alpha, input_scale=1 / alpha)


def gelu(x: Real, approximate: str = "none") -> Real:
    if approximate == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(0.5 * x * (1 + _erf(x / math.sqrt(2))))


def sigmoid(x: Real) -> Real:
    """Written with tanh, which cannot overflow."""
    return np.asarray(0.5 * (1 + np.tanh(x / 2)))


def hardsigmoid(x: Real) -> Real:
    return np.clip(x + 3, 0.0, 6.0) / 6


def hardswish(x: Real) -> Real:
    return x * hardsigmoid(x)


def softmax(x: Real, axis: int) -> Real:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
