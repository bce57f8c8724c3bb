"""Tensors described in NumPy: what samples are made of, and what comes back from a kernel."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

STORAGE = {"quint8": "uint8", "qint8": "int8", "qint32": "int32"}


@cache
def limits(dtype: str) -> tuple[int, int]:
    """The lowest and highest integer of a quantized or integer dtype."""
    info = np.iinfo(STORAGE.get(dtype, dtype))
    return int(info.min), int(info.max)


def along(parameter: ArrayLike, axis: int | None, ndim: int) -> Array:
    """A scale or zero point, shaped to broadcast against its tensor."""
    values = np.asarray(parameter, np.float64)
    if axis is None:
        return values
    return values.reshape([-1 if dim == axis % ndim else 1 for dim in range(ndim)])


@dataclass(frozen=True, eq=False)
class Tensor:
    """An ordinary tensor. A dtype that NumPy lacks, such as bfloat16, has its values held as float32."""

    values: Array
    dtype: str = "float32"
    layout: str = "contiguous"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def is_channels_last(self) -> bool:
        """Whether it is dense in that order, which some shapes are in other layouts too."""
        if self.ndim not in (4, 5) or self.layout.startswith("channels_last"):
            return self.ndim in (4, 5)
        return 1 in (self.shape[1], math.prod(self.shape[2:]))

    @property
    def real(self) -> Array:
        return self.values.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Quantized(Tensor):
    """A quantized tensor, whose ``values`` are the stored integers.

    With an ``axis`` it is quantized per channel, and the scale and zero point are arrays. Zero points of
    a float dtype select the scheme that embeddings use.
    """

    dtype: str = "quint8"
    scale: Any = 1.0
    zero_point: Any = 0
    axis: int | None = None

    @property
    def real(self) -> Array:
        offsets = self.values - along(self.zero_point, self.axis, self.ndim)
        return np.asarray(offsets * along(self.scale, self.axis, self.ndim))


@dataclass(frozen=True)
class Source:
    """An argument written as Python, such as ``Source("torch.qint8")``."""

    text: str
