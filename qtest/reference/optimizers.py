"""Adam, and the formats in which the low-bit optimizers keep its moments."""

from dataclasses import dataclass

import numpy as np

from qtest.reference.arrays import Real
from qtest.reference.blocks import peaks
from qtest.reference.estimates import Estimate
from qtest.reference.float_schemes import nearest_levels
from qtest.reference.floats import FLOAT32


@dataclass(frozen=True)
class Adam:
    """With ``decoupled`` weight decay it is AdamW."""

    lr: float
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    decoupled: bool

    def moments(self, parameter: Real, gradient: Real, first: Real, second: Real) -> tuple[Real, Real]:
        if not self.decoupled:
            gradient = gradient + self.weight_decay * parameter
        return (
            self.betas[0] * first + (1 - self.betas[0]) * gradient,
            self.betas[1] * second + (1 - self.betas[1]) * gradient**2,
        )

    def moved(self, parameter: Real, first: Real, second: Real, step: int) -> Real:
        if self.decoupled:
            parameter = parameter * (1 - self.lr * self.weight_decay)
        mean, square = first / (1 - self.betas[0] ** step), second / (1 - self.betas[1] ** step)
        return np.asarray(parameter - self.lr * mean / (np.sqrt(square) + self.eps))


def decade_levels(bits: int, signed: bool) -> Real:
    """0, 1, and the midpoints of equal cells in each decade below 1. The cells double with each decade."""
    levels = [0.0, 1.0]
    for decade in range(bits - 1):
        cells = 2 ** (decade if signed else decade + 1)
        midpoints = (0.1 + 0.9 * (np.arange(cells) + 0.5) / cells) * 10.0 ** (decade + 2 - bits)
        levels += [*midpoints, *-midpoints] if signed else list(midpoints)
    return np.sort(levels)


@dataclass(frozen=True, eq=False)
class Levels:
    """Each value is the nearest of some levels, times the peak of its group."""

    levels: Real
    group: int

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        peak = np.maximum(peaks(x, (self.group,)), 1e-12)
        return nearest_levels(x / peak, 8 * FLOAT32.unit, self.levels).times(peak).held_in(dtype)
