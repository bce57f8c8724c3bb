"""Binary float formats of any width, and rounding to them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qtest.reference.arrays import Real


@dataclass(frozen=True)
class Float:
    """Normal numbers start at ``2**least_exponent``. Below that the spacing stays the same."""

    mantissa_bits: int
    least_exponent: int
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0 ** -(self.mantissa_bits + 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.least_exponent

    def without_limits(self) -> "Float":
        """The same precision, where nothing overflows or underflows."""
        return replace(self, least_exponent=-900, largest=math.inf)

    def spacing(self, x: ArrayLike) -> Real:
        """The distance between the two numbers of the format around ``x``."""
        power = exponent(np.maximum(np.abs(x), self.smallest_normal))
        spacing: Real = np.ldexp(1.0, power - self.mantissa_bits)
        return spacing

    def cast(self, x: ArrayLike) -> Real:
        """The nearest number, the even one on a tie, and infinity beyond the range."""
        spacing = self.spacing(x)
        nearest = np.rint(np.asarray(x) / spacing) * spacing
        return np.asarray(np.where(np.abs(nearest) > self.largest, np.copysign(np.inf, nearest), nearest))

    def saturate(self, x: ArrayLike) -> Real:
        """Like `cast`, but whatever lies beyond the range becomes its end."""
        return self.cast(np.clip(x, -self.largest, self.largest))

    def magnitudes(self) -> Real:
        """The numbers from zero upwards. The index of each is its bit pattern."""
        numbers = [0.0]
        while numbers[-1] < self.largest:
            numbers.append(numbers[-1] + float(self.spacing(numbers[-1])))
        return np.array(numbers)


def exponent(x: ArrayLike) -> Real:
    """The logarithm to base 2, rounded down without error."""
    return np.asarray(np.frexp(x)[1] - 1)


FLOAT32 = Float(23, -126, (2 - 2**-23) * 2.0**127)
FLOATS = {
    "float32": FLOAT32,
    "bfloat16": Float(7, -126, (2 - 2**-7) * 2.0**127),
    "float16": Float(10, -14, 65504.0),
    "float8_e4m3fn": Float(3, -6, 448.0),
    "float8_e4m3fnuz": Float(3, -7, 240.0),
    "float8_e5m2": Float(2, -14, 57344.0),
    "float8_e5m2fnuz": Float(2, -15, 57344.0),
    "fp6_e2m3": Float(3, 0, 7.5),
    "fp6_e3m2": Float(2, -2, 28.0),
    "float4_e2m1fn_x2": Float(1, 0, 6.0),
}
"""By the names that torch and torchao give them."""
