"""Values with a bound on how far right arithmetic may be from them, and their products."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from qtest.reference.arrays import Real
from qtest.reference.floats import FLOAT32, FLOATS, Float


@dataclass(frozen=True, eq=False)
class Estimate:
    real: Real
    error: Real

    @classmethod
    def exactly(cls, real: ArrayLike) -> "Estimate":
        return cls(np.asarray(real, np.float64), np.zeros(np.shape(real)))

    @classmethod
    def between(cls, one: Real, other: Real) -> "Estimate":
        return cls((one + other) / 2, np.abs(one - other) / 2)

    @property
    def T(self) -> "Estimate":
        return Estimate(self.real.T, self.error.T)

    def reshape(self, *shape: int) -> "Estimate":
        return Estimate(self.real.reshape(shape), self.error.reshape(shape))

    def times(self, factor: ArrayLike) -> "Estimate":
        return Estimate(self.real * np.asarray(factor), self.error * np.abs(factor))

    def product(self, other: "Estimate") -> "Estimate":
        """Element by element."""
        error = (np.abs(self.real) + self.error) * other.error + self.error * np.abs(other.real)
        return Estimate(self.real * other.real, error)

    def held_in(self, dtype: str) -> "Estimate":
        """After up to two roundings in that dtype."""
        return Estimate(self.real, self.error + FLOATS[dtype].spacing(np.abs(self.real) + self.error))


class Scheme(Protocol):
    """A way to quantize a tensor."""

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        """What quantizing and dequantizing makes of ``x``, a tensor of that dtype.

        A value so near a rounding boundary that the dtype's arithmetic may cross it gets both neighbours.
        Unless ``guarded``, scales overflow, underflow and divide by zero as they do in plain arithmetic.
        """


@dataclass(frozen=True)
class Unquantized:
    """The scheme of a tensor that stays as it is."""

    def rounded(self, x: Real, dtype: str, guarded: bool = True) -> Estimate:
        return Estimate.exactly(x)


UNQUANTIZED = Unquantized()


def arithmetic(dtype: str, guarded: bool) -> Float:
    """The format in which a scheme works out its scales."""
    return FLOATS[dtype].without_limits() if guarded else FLOATS[dtype]


@np.errstate(all="ignore")
def linear(x: Estimate, weight: Estimate, bias: Real | None, dtype: str, roundings: int = 4) -> Estimate:
    """``x @ weight.T + bias``, summed in float32 in any order and then rounded that often in ``dtype``."""
    offset = np.zeros(()) if bias is None else bias
    size = np.abs(x.real) @ np.abs(weight.real).T
    reach = (np.abs(x.real) + x.error) @ (np.abs(weight.real) + weight.error).T
    relative = (x.real.shape[-1] + 2) * FLOAT32.unit + roundings * FLOATS[dtype].unit
    error = reach - size + relative * (reach + np.abs(offset)) + roundings * FLOATS[dtype].spacing(0.0)
    return Estimate(x.real @ weight.real.T + offset, error)
