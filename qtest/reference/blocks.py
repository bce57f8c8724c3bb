"""The blocks of a tensor that share one scale.

A block gives its sizes for the last dimensions, and is 1 along the others. `WHOLE` spans a dimension.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qtest.reference.arrays import Real

Block = Sequence[int] | None

WHOLE = 0
PER_TENSOR: Block = None
PER_ROW: Block = (WHOLE,)
PER_COLUMN: Block = (WHOLE, 1)


def sizes(block: Block, shape: Sequence[int]) -> tuple[int, ...]:
    """The block's size along each dimension."""
    if block is None:
        return tuple(shape)
    padded = (*[1] * (len(shape) - len(block)), *block)
    return tuple(size or whole for size, whole in zip(padded, shape, strict=True))


def per_block(reduce: Callable[..., Real], x: Real, block: Block) -> Real:
    """One value for each block, with as many dimensions as ``x``."""
    pairs = [(whole // size, size) for whole, size in zip(x.shape, sizes(block, x.shape), strict=True)]
    return np.asarray(reduce(x.reshape([size for pair in pairs for size in pair]), _odd_axes(x.ndim)))


def spread(values: Real, shape: Sequence[int]) -> Real:
    """Each block's value at each of its elements."""
    for axis, (count, whole) in enumerate(zip(values.shape, shape, strict=True)):
        values = values.repeat(whole // max(count, 1), axis)
    return values


def peaks(x: Real, block: Block) -> Real:
    """At each element, the largest magnitude of its block."""
    return spread(per_block(np.max, np.abs(x), block), x.shape)


def _odd_axes(count: int) -> tuple[int, ...]:
    return tuple(range(1, 2 * count, 2))
