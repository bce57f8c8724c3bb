"""torchao's integer formats: affine, of any width and by any block, and the 4-bit one with float offsets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from qtest.reference.arrays import Real
from qtest.reference.blocks import PER_ROW, Block, per_block, spread
from qtest.reference.estimates import Estimate, arithmetic
from qtest.reference.floats import FLOAT32, FLOATS

Mapping = Literal["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"]


def integer_range(dtype: str) -> tuple[int, int]:
    """Of a dtype such as "int4" or "uint8"."""
    count: int = 2 ** int(dtype.rpartition("int")[2])
    return (0, count - 1) if dtype.startswith("u") else (-count // 2, count // 2 - 1)


@np.errstate(all="ignore")
def steps(x: Real, scale: Real, dtype: str) -> Estimate:
    """``x / scale`` as a product with the reciprocal, both rounded in ``dtype``."""
    relative = FLOATS[dtype].spacing(1 / scale) * scale / 2 + FLOATS[dtype].unit + 2 * FLOAT32.unit
    return Estimate(x / scale, np.abs(x / scale) * relative)


def nearest_integers(value: Estimate, low: Real | float, high: Real | float) -> Estimate:
    ends = (np.clip(np.rint(value.real + side * value.error), low, high) for side in (-1, 1))
    return Estimate.between(*ends)


def within(codes: Estimate, low: int, high: int) -> Estimate:
    """1 for the codes from ``low`` to ``high``, where a straight-through gradient passes, and else 0."""
    least, most = codes.real - codes.error, codes.real + codes.error
    surely, perhaps = (low <= least) & (most <= high), (low <= most) & (least <= high)
    return Estimate.between(surely.astype(float), perhaps.astype(float))


@dataclass(frozen=True)
class Affine:
    """A value is ``(code - zero_point) * scale``, with codes from ``low`` to ``high``.

    Scales are chosen in the tensor's dtype and kept in ``scale_dtype``, which is the same by default.
    ``least_scale`` defaults to the smallest normal number of the tensor's dtype. ``static`` is a scale and
    a zero point that are given in advance, for the whole tensor or for each block.
    """

    low: int = -128
    high: int = 127
    block: Block = PER_ROW
    mapping: Mapping = "SYMMETRIC"
    least_scale: float | None = None
    scale_dtype: str | None = None
    static: tuple[ArrayLike, ArrayLike] | None = None

    def qparams(self, x: Real, dtype: str, guarded: bool = True) -> tuple[Real, Real]:
        """Each block's scale and zero point."""
        if self.static:
            scale, zero_point = (FLOAT32.cast(np.array(each, ndmin=x.ndim)) for each in self.static)
            return scale, zero_point
        least, most = per_block(np.min, x, self.block), per_block(np.max, x, self.block)
        return self.qparams_for_range(least, most, dtype, guarded)

    @np.errstate(all="ignore")
    def qparams_for_range(
        self, least: Real, most: Real, dtype: str, guarded: bool = True
    ) -> tuple[Real, Real]:
        cast, count = arithmetic(dtype, guarded).cast, self.high - self.low
        least, most = np.minimum(least, 0.0), np.maximum(most, 0.0)
        if self.mapping == "ASYMMETRIC":
            scale = cast(most - least) / count
        elif self.mapping == "SYMMETRIC":
            scale = np.maximum(-least, most) / (count / 2)
        else:
            scale = np.maximum(least / self.low, most / self.high)
        scale = cast(np.maximum(scale, self.least_scale or FLOATS[dtype].smallest_normal))
        if self.mapping == "ASYMMETRIC":
            zero_point = np.clip(self.low - np.rint(cast(least / scale)), self.low, self.high)
        else:
            zero_point = np.full(scale.shape, float(int((self.low + self.high + 1) / 2)))
        return FLOATS[self.scale_dtype or dtype].cast(scale), zero_point

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        return self.rounded_with(x, *self.qparams(x, dtype, guarded), dtype)

    @np.errstate(all="ignore")
    def rounded_with(self, x: Real, scale: Real, zero_point: Real, dtype: str) -> Estimate:
        """With the given scale and zero point for each block."""
        scale, zero_point = spread(scale, x.shape), spread(zero_point, x.shape)
        offsets = nearest_integers(
            steps(x, scale, self.scale_dtype or dtype), self.low - zero_point, self.high - zero_point
        )
        return offsets.times(scale).held_in(dtype)

    def unbounded_codes(self, x: Real, scale: Real, zero_point: Real, dtype: str) -> Estimate:
        codes = nearest_integers(steps(x, spread(scale, x.shape), self.scale_dtype or dtype), -np.inf, np.inf)
        return Estimate(codes.real + spread(zero_point, x.shape), codes.error)


@dataclass(frozen=True)
class Offset:
    """A value is ``(code - middle) * scale + offset``, and the codes span each block from end to end."""

    block: Block
    bits: int = 4
    least_scale: float = 1e-6

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    @np.errstate(all="ignore")
    def qparams(self, x: Real, dtype: str, guarded: bool = True) -> tuple[Real, Real]:
        """Each block's scale and offset."""
        cast = arithmetic(dtype, guarded).cast
        least, most = per_block(np.min, x, self.block), per_block(np.max, x, self.block)
        scale = FLOATS[dtype].cast(np.maximum(cast(most - least) / (2 * self.middle - 1), self.least_scale))
        return scale, FLOATS[dtype].cast(least + cast(scale * self.middle))

    @np.errstate(all="ignore")
    def codes(self, x: Real, scale: Real, offset: Real, dtype: str) -> Estimate:
        scale, offset = spread(scale, x.shape), spread(offset, x.shape)
        spacing, least = FLOATS[dtype].spacing, offset - scale * self.middle
        position = (x - least) / scale
        error = (spacing(least) + spacing(x - least)) / 2 / scale + spacing(position) / 2
        return nearest_integers(Estimate(position, error), 0, 2 * self.middle - 1)

    @np.errstate(all="ignore")
    def values(self, codes: Estimate, scale: Real, offset: Real, dtype: str) -> Estimate:
        shape = codes.real.shape
        scaled = Estimate(codes.real - self.middle, codes.error).times(spread(scale, shape)).held_in(dtype)
        return Estimate(scaled.real + spread(offset, shape), scaled.error).held_in(dtype)

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        qparams = self.qparams(x, dtype, guarded)
        return self.values(self.codes(x, *qparams, dtype), *qparams, dtype)


@dataclass(frozen=True)
class Stretched:
    """Levels halfway between the integers, so none is zero. They end at ``bits`` times the mean magnitude."""

    block: Block
    bits: int

    @np.errstate(all="ignore")
    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        top = 2 ** (self.bits - 1) - 0.5
        mean, peak = (per_block(reduce, np.abs(x), self.block) for reduce in (np.mean, np.max))
        reach = np.maximum(np.minimum(self.bits * mean, peak), 2 * FLOATS[dtype].unit)
        scale, doubt = spread(reach / top, x.shape), 16 * FLOATS[dtype].unit
        position = Estimate(x / scale - 0.5, np.full(x.shape, top * doubt))
        codes = nearest_integers(position, -top - 0.5, top - 0.5)
        return Estimate(codes.real + 0.5, codes.error + top * doubt).times(scale)


@dataclass(frozen=True)
class Ternary:
    """-1, 0 or 1 times the mean magnitude of the tensor."""

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        scale, doubt = np.abs(x).mean(), 16 * FLOATS[dtype].unit
        codes = nearest_integers(Estimate(x / max(scale, 1e-5), np.full(x.shape, doubt)), -1, 1)
        return Estimate(codes.real, codes.error + doubt).times(scale)
