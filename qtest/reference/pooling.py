"""Pooling over the trailing dimensions of real values.

A pooling window is a box, so its maximum, its sum and its size can each be taken one axis at a time.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qtest.reference.arrays import Real


def windows(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> list[range]:
    """The positions that each window covers along one axis; those outside `range(size)` are padding."""
    extent = dilation * (kernel - 1) + 1
    count = (size + 2 * padding - extent + (stride - 1 if ceil_mode else 0)) // stride + 1
    starts = [index * stride - padding for index in range(count)]
    return [range(start, start + extent, dilation) for start in starts if start < size]


def max_pool(
    x: Real,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Real:
    for axis in range(-len(kernel), 0):
        along = windows(x.shape[axis], kernel[axis], stride[axis], padding[axis], dilation[axis], ceil_mode)
        x = _reduce(x, axis, along, lambda window, axis: window.max(axis, initial=-np.inf))
    return x


def avg_pool(
    x: Real,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Real:
    """What a window overhangs beyond the padding, in ceil mode, never counts towards its size."""
    for axis in range(-len(kernel), 0):
        size = x.shape[axis]
        along = windows(size, kernel[axis], stride[axis], padding[axis], 1, ceil_mode)
        margin = padding[axis] if count_include_pad else 0
        counts = [min(window.stop, size + margin) - max(window.start, -margin) for window in along]
        x = _reduce(x, axis, along, np.sum)
        if divisor_override is None:
            x = x / np.reshape(counts, (-1,) + (1,) * (-axis - 1))
    return x / (divisor_override or 1)


def adaptive_avg_pool(x: Real, output_size: Sequence[int]) -> Real:
    for axis in range(-len(output_size), 0):
        size, count = x.shape[axis], output_size[axis]
        along = [range(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]
        x = _reduce(x, axis, along, np.mean)
    return x


def _reduce(x: Real, axis: int, along: Sequence[range], reduction: Callable[[Real, int], Real]) -> Real:
    inside = [[position for position in window if 0 <= position < x.shape[axis]] for window in along]
    return np.stack([reduction(x.take(positions, axis), axis) for positions in inside], axis)
