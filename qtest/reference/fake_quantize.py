"""Fake quantization, and the straight-through estimates of its gradients.

Scales and zero points must already be shaped to broadcast against the input.
"""

import numpy as np
from numpy.typing import NDArray

from qtest.reference.arrays import Real


def levels(x: Real, scale: Real, zero_point: Real) -> Real:
    """The integer for each value, before saturation. A fractional zero point takes part in the rounding."""
    whole = np.rint(zero_point) == zero_point
    return np.where(whole, np.rint(x / scale) + zero_point, np.rint(x / scale + zero_point))


def forward(
    x: Real, scale: Real, zero_point: Real, quant_min: int, quant_max: int
) -> tuple[Real, NDArray[np.bool_]]:
    """The output, and where it did not saturate, which is where a gradient passes through."""
    unbounded = levels(x, scale, zero_point)
    bounded = np.clip(unbounded, quant_min, quant_max)
    return np.asarray((bounded - zero_point) * scale), np.asarray(bounded == unbounded)


def derivatives(
    x: Real, scale: Real, zero_point: Real, quant_min: int, quant_max: int
) -> tuple[Real, Real, Real]:
    """Of each output by its input, its scale and its zero point, with rounding taken for the identity."""
    output, inside = forward(x, scale, zero_point, quant_min, quant_max)
    return (
        inside.astype(np.float64),
        (output - np.where(inside, x, 0.0)) / scale,
        np.where(inside, 0.0, -scale),
    )


def moving_average(running: Real, latest: Real, constant: float) -> Real:
    """An infinite running value means that nothing has been observed yet."""
    previous = np.where(np.isinf(running), latest, running)
    return previous + constant * (latest - previous)
