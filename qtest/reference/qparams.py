"""The rules by which torch chooses a scale and a zero point.

Zero points for a range are unrounded, so that a comparison can allow either neighbour of a tie.
"""

import numpy as np

from qtest.reference.arrays import Real

# The kernels keep a chosen scale out of float16's subnormal range.
SMALLEST_SCALE = 6.1e-5


def affine(low: Real, high: Real, quant_min: int, quant_max: int, smallest_scale: float) -> tuple[Real, Real]:
    """The observers' rule: the range, widened to hold zero, starts at ``quant_min``."""
    low, high = np.minimum(low, 0.0), np.maximum(high, 0.0)
    scale = np.maximum((high - low) / (quant_max - quant_min), smallest_scale)
    return scale, quant_min - low / scale


def symmetric_scale(low: Real, high: Real, quant_min: int, quant_max: int, smallest_scale: float) -> Real:
    """The scale at which half of the integer range reaches the larger magnitude."""
    return np.asarray(np.maximum(np.maximum(-low, high) / ((quant_max - quant_min) / 2), smallest_scale))


def dynamic(
    low: float, high: float, quant_min: int, quant_max: int, symmetric: bool = False
) -> tuple[float, float]:
    """The kernels' rule. Symmetry applies only to a range with zero inside it."""
    low, high, steps = min(low, 0.0), max(high, 0.0), quant_max - quant_min
    if low == high:
        return 0.1, quant_min
    if symmetric and low < 0 < high:
        scale = max(-low / (steps // 2 + 1), high / (steps // 2))
        return max(scale, SMALLEST_SCALE), round((quant_min + quant_max) / 2)
    scale = (high - low) / steps
    return max(scale, SMALLEST_SCALE), quant_min - low / scale


def shifted(scale: float, zero_point: int, quant_min: int, quant_max: int) -> tuple[float, int]:
    """After adding a number has moved the zero point: the range stretches until it holds zero again."""
    span = max(quant_max, zero_point) - min(quant_min, zero_point)
    return scale * span / (quant_max - quant_min), min(max(zero_point, quant_min), quant_max)


def scaled(scale: float, zero_point: int, factor: float, quant_min: int, quant_max: int) -> tuple[float, int]:
    """After multiplying by a number: the scale takes its magnitude, and its sign mirrors the integers."""
    if factor == 0:
        return 1.0, 0
    return scale * abs(factor), zero_point if factor > 0 else quant_max + quant_min - zero_point
