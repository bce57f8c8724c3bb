"""What a dynamic kernel makes of its float operands before it multiplies them."""

import numpy as np

from qtest.reference import qparams
from qtest.reference.arrays import Real

# Float32 arithmetic moves a value of up to 255 steps by far less than this.
NEAR_TIE = 1e-3


def as_half(weight: Real) -> Real:
    """Rounded to float16, saturating where a cast would overflow."""
    largest = float(np.finfo(np.float16).max)
    return np.clip(weight, -largest, largest).astype(np.float16).astype(np.float64)


def grid(x: Real, reduce_range: bool) -> tuple[float, float, float]:
    """The step of the grid that spans ``x``, and its lowest and highest point."""
    steps = 127 if reduce_range else 255
    scale, zero_point = qparams.dynamic(x.min(initial=0.0), x.max(initial=0.0), 0, steps)
    return scale, -round(zero_point) * scale, (steps - round(zero_point)) * scale


def on_grid(x: Real, reduce_range: bool) -> tuple[Real, Real]:
    """``x`` rounded to the grid that spans it, and how far each element may rightly be from that.

    The doubt is one step for an element that lies on a tie, and nothing for the others.
    """
    scale, _, _ = grid(x, reduce_range)
    steps = x / scale
    is_tie = np.abs(np.abs(steps - np.round(steps)) - 0.5) < NEAR_TIE
    return np.round(steps) * scale, np.where(is_tie, scale, 0.0)
