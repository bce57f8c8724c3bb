"""What a reference may return.

Besides the classes here, a `Tensor` or `Quantized` asks for exactly that tensor, a list or tuple for as
many results, and any other value for an equal one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from qtest.operators.tensors import Array

# Half a step for rounding, and a hundredth for the float32 arithmetic before it.
ROUNDING = 0.51
FLOAT32_EPSILON = 2.0**-23


@dataclass(frozen=True, eq=False)
class Rounded:
    """These real values, quantized with these parameters, to within ``tolerance`` steps.

    The distance is to the unrounded value after saturation, so either side of a tie passes and a bias of
    one step does not. The tolerance may be an array. With an integer ``dtype`` such as "uint8" the result
    is an ordinary tensor.

    ``error`` bounds what the arithmetic may do to ``real`` before rounding. Unlike a wider tolerance, it
    allows nothing to a value that saturates either way. With ``steady_ties``, equal values that lie exactly
    between two steps must all go the same way.
    """

    real: Array
    scale: Any
    zero_point: Any
    dtype: str = "quint8"
    axis: int | None = None
    tolerance: ArrayLike = ROUNDING
    error: ArrayLike = 0.0
    steady_ties: bool = False


@dataclass(frozen=True, eq=False)
class Close:
    """A float tensor, or with ``dtype=None`` a Python number, within the absolute ``error`` of ``real``."""

    real: ArrayLike
    error: ArrayLike
    dtype: str | None = "float32"


@dataclass(frozen=True)
class Depending:
    """An expectation that needs the result, as when a kernel chooses its own scale or breaks ties freely.

    ``expect`` gets the result as descriptions. It returns an expectation, and may fail an assertion.
    """

    expect: Callable[[Any], Any]


@dataclass(frozen=True)
class Anything:
    """A result with no defined value, such as an opaque packed weight."""


@dataclass(frozen=True)
class Refused:
    """The call must raise, as the maximum of an empty tensor does."""
