"""Upsampling, grid sampling, padding and shuffling of real values."""

from collections.abc import Sequence

import numpy as np

from qtest.reference.arrays import Real


def nearest(x: Real, output_size: Sequence[int], scales: Sequence[float | None], exact: bool) -> Real:
    """`exact` samples at the centre of an output pixel, not at its corner.

    Positions are computed in float32, as that decides which neighbour a position on a boundary belongs to.
    """
    for axis in range(-len(output_size), 0):
        step = np.float32(_step(x.shape[axis], output_size[axis], scales[axis]))
        positions = (np.arange(output_size[axis], dtype=np.float32) + (0.5 if exact else 0.0)) * step
        x = x.take(np.minimum(positions.astype(int), x.shape[axis] - 1), axis)
    return x


def bilinear(
    x: Real, output_size: Sequence[int], align_corners: bool, scales: Sequence[float | None]
) -> Real:
    for axis in (-2, -1):
        size, count = x.shape[axis], output_size[axis]
        if align_corners:
            positions = np.linspace(0, size - 1, count)
        else:
            positions = (np.arange(count) + 0.5) * _step(size, count, scales[axis]) - 0.5
        weights = _hat(np.clip(positions, 0, size - 1), size)
        x = np.moveaxis(np.tensordot(x, weights, ([axis], [1])), -1, axis)
    return x


def grid_sample(x: Real, grid: Real, padding_mode: str, align_corners: bool) -> Real:
    """Bilinear samples of an NCHW image at the (x, y) points of `grid`, where -1 and 1 are the edges."""
    columns, rows = (
        _hat(_position(grid[..., coordinate], size, padding_mode, align_corners), size)
        for coordinate, size in enumerate((x.shape[3], x.shape[2]))
    )
    return np.asarray(np.einsum("nchw,nijh,nijw->ncij", x, rows, columns))


def reflection_pad(x: Real, padding: Sequence[int]) -> Real:
    """`padding` holds (before, after) pairs from the last axis backwards; a negative amount crops."""
    for pair, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        last = x.shape[-1 - pair] - 1
        x = x.take(last - abs(last - abs(np.arange(-before, last + 1 + after))), -1 - pair)
    return x


def channel_shuffle(x: Real, groups: int) -> Real:
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]


def _step(size: int, count: int, scale: float | None) -> float:
    """Input pixels for each output pixel."""
    return 1 / scale if scale else size / count


def _hat(positions: Real, size: int) -> Real:
    """The weight of each of `size` pixels in a linear interpolation at each position."""
    return np.asarray(np.maximum(0.0, 1 - abs(positions[..., None] - np.arange(size))))


def _position(coordinates: Real, size: int, padding_mode: str, align_corners: bool) -> Real:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    fraction = (coordinates + 1) / 2
    if padding_mode == "reflection":
        fraction = 1 - abs(1 - fraction % 2)
    positions = low + fraction * span
    return positions if padding_mode == "zeros" else np.clip(positions, 0, size - 1)
