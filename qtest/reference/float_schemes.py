"""torchao's formats whose codes are small floats: float8, MX, NVFP4 and NF4. And 2:4 sparsity."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qtest.reference.arrays import Real
from qtest.reference.blocks import PER_ROW, Block, peaks, per_block, spread
from qtest.reference.estimates import Estimate, arithmetic
from qtest.reference.floats import FLOAT32, FLOATS, Float, exponent
from qtest.reference.integer_schemes import nearest_integers

E4M3, E2M1 = FLOATS["float8_e4m3fn"], FLOATS["float4_e2m1fn_x2"]

Scaling = Literal["FLOOR", "CEIL", "EVEN", "RCEIL"]


def nearest_elements(scaled: Real, element: Float, roundings: int) -> Estimate:
    """Of values that went through that many roundings in float32."""
    doubt = roundings * FLOAT32.unit
    return Estimate.between(element.saturate(scaled * (1 - doubt)), element.saturate(scaled * (1 + doubt)))


@dataclass(frozen=True)
class Float8:
    """For inference. Each block's peak, kept within the two bounds, becomes the largest element."""

    element: str = "float8_e4m3fn"
    block: Block = PER_ROW
    least_peak: float = 0.0
    most_peak: float = np.inf
    static_scale: float | None = None

    def scales(self, x: Real, dtype: str, guarded: bool = True) -> Real:
        if self.static_scale:
            return FLOAT32.cast(np.full([1] * x.ndim, self.static_scale))
        cast = arithmetic(dtype, guarded).cast
        peak = cast(np.clip(per_block(np.max, np.abs(x), self.block), self.least_peak, self.most_peak))
        return FLOAT32.cast(cast(peak / FLOATS[self.element].largest))

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        scale = self.scales(x, dtype, guarded)
        return self.rounded_with(x, np.where(scale == 0, 1.0, scale) if guarded else scale, dtype)

    @np.errstate(all="ignore")
    def rounded_with(self, x: Real, scale: Real, dtype: str) -> Estimate:
        scale = spread(scale, x.shape)
        return nearest_elements(x / scale, FLOATS[self.element], 3).times(scale).held_in(dtype)


@dataclass(frozen=True)
class TrainingFloat8:
    """For training, which multiplies by a factor and may round that down to a power of two."""

    element: str = "float8_e4m3fn"
    block: Block = None
    power_of_two: bool = False

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        element = FLOATS[self.element]
        factor = FLOAT32.cast(element.largest / np.maximum(peaks(x, self.block), 1e-12))
        if self.power_of_two:
            factor = np.ldexp(1.0, exponent(factor))
        return nearest_elements(x * factor, element, 2).times(1 / factor).held_in("float32")


@dataclass(frozen=True)
class Microscaling:
    """The MX formats: each group's scale is a power of two, so nothing but the elements is rounded."""

    element: str = "float8_e4m3fn"
    group: int = 32
    scaling: Scaling = "FLOOR"

    def exponents(self, x: Real) -> Real:
        """Of each group's scale. The stored byte is 127 more."""
        element, peak = FLOATS[self.element], per_block(np.max, np.abs(x), (self.group,))
        top = exponent(element.largest)
        match self.scaling:
            case "FLOOR":
                chosen = exponent(peak) - top
            case "CEIL":
                chosen = _exponent_above(peak) - top
            case "EVEN":
                chosen = exponent(peak + element.without_limits().spacing(peak) / 2) - top
            case "RCEIL":
                chosen = _exponent_above(FLOAT32.cast(peak / element.largest))
        return np.where(peak == 0, -127, np.clip(chosen, -127, 127))

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        """Unguarded, the least scale is subnormal in float32, and another number divides in its place."""
        scale = divisor = spread(np.ldexp(1.0, self.exponents(x)), x.shape)
        if not guarded:
            stand_in = 1.0 if self.scaling == "RCEIL" else FLOAT32.smallest_normal
            divisor = np.where(scale < FLOAT32.smallest_normal, stand_in, scale)
        return Estimate.exactly(FLOATS[dtype].cast(FLOATS[self.element].saturate(x / divisor) * scale))


def _exponent_above(x: Real) -> Real:
    return exponent(x) + (np.frexp(x)[0] > 0.5)


@dataclass(frozen=True)
class NVFP4:
    """Groups of 16 e2m1 elements with an e4m3 scale each, which a scale for the whole tensor may multiply."""

    tensor_scale: bool = True

    @np.errstate(all="ignore")
    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        overall = FLOAT32.cast(np.abs(x).max() / (E4M3.largest * E2M1.largest))
        if not self.tensor_scale or (guarded and overall == 0):
            overall = np.ones(())
        wanted = FLOAT32.cast(FLOAT32.cast(peaks(x, (16,)) / E2M1.largest) / overall)
        scale = E4M3.saturate(np.maximum(wanted, E4M3.smallest_normal))
        cast = arithmetic("float32", guarded).cast
        scaled = x * cast(cast(1 / overall) / scale)
        elements = nearest_elements(np.nan_to_num(scaled), E2M1, 2)
        # e2m1 has no NaN, so zero times an infinite factor becomes some number.
        elements = Estimate(elements.real, np.where(np.isnan(scaled), E2M1.largest, elements.error))
        return elements.times(FLOAT32.cast(scale * overall)).held_in(dtype)


_NF4_BELOW_ZERO = (-1.0, -0.6962, -0.5251, -0.3949, -0.2844, -0.1848, -0.0911)
NF4_LEVELS = np.array([*_NF4_BELOW_ZERO, 0.0, 0.0796, 0.1609, 0.2461, 0.3379, 0.4407, 0.5626, 0.723, 1.0])
"""Quantiles of the normal distribution, stretched to reach 1."""


def nearest_levels(scaled: Real, doubt: Real | float, levels: Real) -> Estimate:
    boundaries = (levels[1:] + levels[:-1]) / 2
    return Estimate.between(*(levels[np.searchsorted(boundaries, scaled + by)] for by in (-doubt, doubt)))


@dataclass(frozen=True)
class NF4:
    """Runs of ``group`` elements, each a level times the run's peak.

    The peaks are stored as their mean and 8-bit differences, with one scale for ``peak_group`` of them.
    """

    group: int = 64
    peak_group: int = 256

    @np.errstate(all="ignore")
    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        """Unguarded, a run of zeros takes the first level, which is -1."""
        runs, held = x.reshape(-1, self.group), FLOATS[dtype]
        peak, levels = np.abs(runs).max(1, keepdims=True), held.cast(NF4_LEVELS)
        scaled = np.where(peak == 0, 0.0 if guarded else -1.0, runs / peak)
        level = nearest_levels(scaled, held.spacing(scaled) + held.spacing(0.125), levels)
        return level.product(self._stored_peaks(peak, dtype, guarded)).held_in(dtype).reshape(*x.shape)

    def _stored_peaks(self, peak: Real, dtype: str, guarded: bool) -> Estimate:
        spacing, mean = FLOATS[dtype].spacing, arithmetic(dtype, guarded).cast(peak.mean())
        if not guarded and peak.sum() > FLOAT32.largest:
            return Estimate.exactly(peak * np.nan)
        widest = peaks(peak - mean, (self.peak_group, 1))
        summing = np.log2(peak.size) * FLOAT32.spacing(mean)
        slack = summing + 2 * spacing(mean) + 3 * spacing(widest)
        surely_fits, may_fit = (
            np.isfinite(arithmetic(dtype, guarded).cast(128 / each))
            for each in (np.maximum(widest - slack, 0), widest + slack)
        )
        step = np.where(surely_fits, widest / 128, 0.0)
        undecided = np.where(may_fit & ~surely_fits, np.abs(peak - mean) + widest / 128, 0.0)
        position = Estimate(np.nan_to_num((peak - mean) / step), np.nan_to_num(slack / step))
        difference = nearest_integers(position, -128, 127).times(step)
        return Estimate(difference.real + mean, difference.error + slack + undecided).held_in(dtype)


@dataclass(frozen=True)
class TwoOfFour:
    """2:4 sparsity: each run of four keeps its two largest magnitudes. Of equal ones, any may go."""

    @np.errstate(all="ignore")
    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        """Unguarded, the squares are compared, which overflow and underflow."""
        runs = (np.abs(x) if guarded else FLOAT32.cast(x**2)).reshape(-1, 4)
        _, dropped, kept, _ = np.sort(runs).T[..., None]
        surely, perhaps = ((runs > dropped).reshape(x.shape), (runs >= kept).reshape(x.shape))
        return Estimate.between(x * surely, x * perhaps)
