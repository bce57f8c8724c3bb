"""What observers should measure and choose, in float64 and without torch."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
FLOAT32_EPS = 2.0**-23
QUANTILE_STEP = 1e-5


def by_channel(values: ArrayLike, axis: int | None) -> Floats:
    """One row for each channel along ``axis``, or a single row if there is none."""
    array = np.asarray(values, dtype=np.float64)
    return (
        array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    )


def tracked_range(
    batches: Iterable[ArrayLike], axis: int | None = None, averaging: float | None = None
) -> tuple[Floats, Floats]:
    """The extremes of all batches or, with ``averaging``, their exponential average from the first on."""
    rows = [by_channel(batch, axis) for batch in batches]
    lows, highs = np.array([row.min(1) for row in rows]), np.array([row.max(1) for row in rows])
    if averaging is None:
        return lows.min(0), highs.max(0)
    weights = (1 - averaging) ** np.arange(len(rows), dtype=np.float64)[::-1]
    weights[1:] *= averaging
    return weights @ lows, weights @ highs


def affine_qparams(
    low: ArrayLike, high: ArrayLike, quant_min: int, quant_max: int, eps: float = FLOAT32_EPS
) -> tuple[Floats, Floats]:
    """The scale and zero point that span the range, widened so that it holds zero exactly."""
    below, above = np.minimum(low, 0.0), np.maximum(high, 0.0)
    scale = np.maximum((above - below) / (quant_max - quant_min), eps)
    return scale, np.clip(quant_min - np.rint(below / scale), quant_min, quant_max)


def symmetric_scale(
    low: ArrayLike, high: ArrayLike, quant_min: int, quant_max: int, eps: float = FLOAT32_EPS
) -> Floats:
    """The scale at which half of the integer range reaches the larger magnitude."""
    scale: Floats = np.maximum(2 * np.maximum(np.abs(low), np.abs(high)) / (quant_max - quant_min), eps)
    return scale


def float_qparams(low: Floats, high: Floats, quant_min: int, quant_max: int) -> tuple[Floats, Floats]:
    """For embeddings: the range need not hold zero, and the zero point is not rounded."""
    scale = np.where(high > low, (high - low) / (quant_max - quant_min), 1.0)
    return scale, -low / scale


def histogram_error(counts: Floats, bin_width: float, first: int, last: int, levels: int) -> float:
    """The squared error of spreading ``levels`` cells over bins ``first`` to ``last``.

    Values are uniform within a bin, and each moves to the centre of the nearest cell.
    """
    cell = bin_width * (last - first + 1) / levels
    edges = (np.arange(len(counts) + 1) - first) * bin_width
    index = np.clip(np.floor(edges / cell), 0, levels - 1)
    # An antiderivative of the squared error: each whole cell adds cell**3 / 12.
    integral = index * cell**3 / 12 + (edges - (index + 0.5) * cell) ** 3 / 3
    return float(counts @ np.diff(integral) / bin_width)


def histogram_clip(counts: Floats, levels: int) -> tuple[int, int]:
    """The first and last bin kept by trimming the longer tail, a quantile at a time, while that helps."""
    share = np.cumsum(counts) / counts.sum()
    first, last, best = 0, len(counts) - 1, np.inf
    lower = upper = 1
    while (lower + upper) * QUANTILE_STEP < 1:
        left = int(np.clip(np.searchsorted(share, lower * QUANTILE_STEP), first, last))
        right = int(np.clip(np.searchsorted(share, 1 - upper * QUANTILE_STEP, "right") - 1, first, last))
        if left - first > last - right:
            candidate, lower = (left, last), lower + 1
        else:
            candidate, upper = (first, right), upper + 1
        if candidate != (first, last):
            error = histogram_error(counts, 1.0, *candidate, levels)
            if error > best:
                break
            (first, last), best = candidate, error
    return first, last
