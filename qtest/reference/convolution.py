"""Convolutions of any rank on real values, one kernel position at a time."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qtest.reference.arrays import Real

Sizes = Sequence[int]


def conv(x: Real, weight: Real, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Real:
    """``weight`` is (outputs, inputs per group, *kernel)."""
    kernel = weight.shape[2:]
    padded = np.zeros((*x.shape[:2], *(x.shape[2:] + 2 * np.array(padding))))
    padded[_window(padding, x.shape[2:], [1] * len(kernel))] = x
    size = (padded.shape[2:] - _reach(kernel, dilation)) // stride + 1
    result = np.zeros((len(x), len(weight), *size))
    for position in np.ndindex(*kernel):
        seen = padded[_window(np.multiply(position, dilation).tolist(), size.tolist(), stride)]
        result += _mix_channels(seen, weight[..., *position].reshape(groups, -1, weight.shape[1]))
    return result


def conv_transpose(
    x: Real, weight: Real, stride: Sizes, padding: Sizes, output_padding: Sizes, dilation: Sizes, groups: int
) -> Real:
    """``weight`` is (inputs, outputs per group, *kernel). Each input is spread, and the padding cut off."""
    kernel = weight.shape[2:]
    size = (np.array(x.shape[2:]) - 1) * stride + _reach(kernel, dilation) + output_padding
    result = np.zeros((len(x), weight.shape[1] * groups, *size))
    for position in np.ndindex(*kernel):
        mixing = weight[..., *position].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
        result[_window(np.multiply(position, dilation).tolist(), x.shape[2:], stride)] += _mix_channels(
            x, mixing
        )
    return result[_window(padding, size - 2 * np.array(padding), [1] * len(kernel))]


def _reach(kernel: Sizes, dilation: Sizes) -> NDArray[np.int64]:
    return np.asarray((np.array(kernel) - 1) * dilation + 1)


def _window(start: Sizes, count: Sizes, step: Sizes) -> tuple[slice, ...]:
    spatial = (slice(first, first + n * by, by) for first, n, by in zip(start, count, step, strict=True))
    return (slice(None), slice(None), *spatial)


def _mix_channels(x: Real, mixing: Real) -> Real:
    """``mixing`` is (groups, outputs per group, inputs per group)."""
    groups, outputs, inputs = mixing.shape
    mixed = mixing @ x.reshape(len(x), groups, inputs, math.prod(x.shape[2:]))
    return mixed.reshape(len(x), groups * outputs, *x.shape[2:])
