"""Row-wise quantized embedding tables, and bags of their rows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qtest.reference.arrays import Real

Integers = NDArray[np.integer[Any]]

POOLS = (np.sum, np.mean, np.max)


def pack_codes(codes: Integers, bits: int) -> NDArray[np.uint8]:
    """Bytes along the last axis, with the first code in the lowest bits and zeros after the last."""
    planes = (codes[..., None] >> np.arange(bits)) & 1
    return np.packbits(planes.reshape(*codes.shape[:-1], codes.shape[-1] * bits), axis=-1, bitorder="little")


def qparams_dtype(bits: int) -> str:
    return "float32" if bits == 8 else "float16"


def pack_table(codes: Integers, scales: Real, biases: Real, bits: int) -> NDArray[np.uint8]:
    """Each row holds its codes, then its scale and its bias."""
    tail = np.stack([scales, biases], -1).astype(qparams_dtype(bits)).view(np.uint8)
    return np.concatenate([pack_codes(codes, bits), tail], -1)


def unpack_table(table: NDArray[np.uint8], bits: int) -> tuple[Real, Real]:
    """The two terms of each real value: its code times its row's scale, and its row's bias."""
    width = table.shape[-1] - 2 * np.dtype(qparams_dtype(bits)).itemsize
    tail = table[..., width:].copy().view(qparams_dtype(bits)).astype(np.float64)
    codes = (table[..., :width, None] >> np.arange(0, 8, bits)) & (2**bits - 1)
    return codes.reshape(*table.shape[:-1], width * 8 // bits) * tail[..., :1], tail[..., 1:]


def bags(rows: Real, bounds: Sequence[int], mode: int) -> Real:
    """The sum, mean or maximum (``mode`` 0, 1 or 2) of the rows between two bounds; zeros for no rows."""
    pooled = np.zeros((len(bounds) - 1, rows.shape[1]))
    for bag, (start, stop) in enumerate(pairwise(bounds)):
        if stop > start:
            pooled[bag] = POOLS[mode](rows[start:stop], 0)
    return pooled


def squared_error(row: Real, low: float, high: float, bits: int) -> float:
    """What is lost by quantizing a row to the range from ``low`` to ``high``."""
    step = (high - low) / (2**bits - 1) or 1.0
    restored = low + step * np.clip(np.rint((row - low) / step), 0, 2**bits - 1)
    return float(np.sum((row - restored) ** 2))
