"""The 8-bit float formats, from their bit fields."""

from dataclasses import dataclass

import numpy as np

from qtest.reference.arrays import Real


@dataclass(frozen=True)
class Format:
    mantissa_bits: int
    bias: int
    nans: tuple[int, ...]
    infinities: tuple[int, ...] = ()

    def values(self) -> Real:
        """The value of each of the 256 bit patterns."""
        bits = np.arange(256)
        exponent, mantissa = np.divmod(bits & 0x7F, 1 << self.mantissa_bits)
        significand = (exponent > 0) + mantissa / (1 << self.mantissa_bits)
        magnitude = significand * 2.0 ** (np.maximum(exponent, 1) - self.bias)
        magnitude[list(self.infinities)] = np.inf
        magnitude[list(self.nans)] = np.nan
        return np.asarray(np.where(bits & 0x80, -magnitude, magnitude))

    def magnitudes(self) -> Real:
        """The finite values from zero upwards; the index of each is its bit pattern."""
        positive = self.values()[:128]
        return np.asarray(positive[np.isfinite(positive)])

    def nearest(self, x: Real) -> Real:
        """`x`, which must be within range, rounded to the nearest value and on a tie to the even pattern."""
        magnitudes = self.magnitudes()
        patterns = np.rint(np.interp(abs(x), magnitudes, np.arange(len(magnitudes))))
        return np.asarray(np.copysign(magnitudes[patterns.astype(int)], x))


FORMATS = {
    "float8_e4m3fn": Format(3, bias=7, nans=(0x7F, 0xFF)),
    "float8_e4m3fnuz": Format(3, bias=8, nans=(0x80,)),
    "float8_e5m2": Format(2, bias=15, nans=(0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), infinities=(0x7C, 0xFC)),
    "float8_e5m2fnuz": Format(2, bias=16, nans=(0x80,)),
}
