"""Draws a sample's shapes, tensors and quantization parameters as the axis under test asks for them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qtest.operators.tensors import Array, Quantized, Tensor, limits

Shape = tuple[int, ...]

# Batch, channels and three spatial sizes. The vector kernels take 8 to 64 elements at a time, along the
# channels or along the whole tensor, and leave the rest to a scalar tail.
SHAPES = {
    "typical": (2, 19, 3, 5, 7),
    "empty": (0, 3, 2, 4, 5),
    "ones": (1, 1, 1, 1, 1),
    "one_channel": (3, 1, 2, 5, 4),
    "one_pixel": (2, 5, 1, 1, 1),
    "one_row": (1, 3, 2, 1, 6),
    "below_vector": (1, 7, 1, 3, 3),
    "whole_vectors": (2, 64, 1, 2, 4),
    "above_vector": (2, 67, 2, 1, 3),
    "long_rows": (1, 2, 1, 2, 131),
    "large": (2, 19, 3, 5, 7),
}
# Kernels split their work into chunks from this many elements on. The "large" batch grows to exceed it.
PARALLEL_GRAIN = 32_768


@dataclass(frozen=True)
class Qparams:
    """One way to choose scales and zero points.

    ``magnitude`` multiplies the range of the inputs, and ``coverage`` is the share of the result's range
    that the output can hold. ``zero_point`` is a fixed place in the integer range, from 0 to 1.
    """

    magnitude: float = 1.0
    coverage: float = 1.1
    zero_point: float | None = None
    powers_of_two: bool = False
    bell_shaped: bool = False


QPARAMS = {
    "ordinary": Qparams(),
    "observed": Qparams(coverage=1.0, bell_shaped=True),
    "ties": Qparams(powers_of_two=True),
    "saturating": Qparams(coverage=0.3),
    "overflowing": Qparams(coverage=1e-8),
    "lowest_zero_point": Qparams(zero_point=0.0),
    "highest_zero_point": Qparams(zero_point=1.0),
    "tiny_scale": Qparams(magnitude=1e-3),
    "huge_scale": Qparams(magnitude=1e3),
}

# Float32 holds these integers and their sums exactly, and int32 their products.
QINT32_RANGE = (-20_000, 20_000)


@dataclass(frozen=True)
class Setting:
    """One point on the generic axes: a dtype, a key of `SHAPES` and a key of `QPARAMS`."""

    dtype: str
    shape: str = "typical"
    qparams: str = "ordinary"


def float32(value: float) -> float:
    """The nearest number that a kernel's float32 holds, so that kernel and reference start alike."""
    return float(np.float32(value))


@np.errstate(over="ignore")
def held_as(values: Array, dtype: str) -> Tensor:
    """The values, cut to what a float dtype holds."""
    if dtype == "bfloat16":
        return Tensor(
            np.asarray(values.astype(np.float32).view(np.uint32) >> 16 << 16).view(np.float32), dtype
        )
    return Tensor(values.astype(dtype), dtype)


class Draw:
    """The seeded source of one sample.

    ``consulted`` names the axes that the sample has asked about. The others cannot change it, so they
    are not run.
    """

    def __init__(self, rng: np.random.Generator, setting: Setting) -> None:
        self.rng = rng
        self.setting = setting
        self.consulted: set[str] = set()

    @property
    def dtype(self) -> str:
        return self.setting.dtype

    @property
    def qparams(self) -> Qparams:
        self.consulted.add("qparams")
        return QPARAMS[self.setting.qparams]

    def shape(self, ndim: int, least: int = 1) -> Shape:
        """Batch, channels and spatial sizes of at least ``least``. One dimension gets all the elements."""
        self.consulted.add("shape")
        batch, channels, *spatial = SHAPES[self.setting.shape]
        if ndim == 1:
            first, rest = batch * channels * spatial[-1], []
        else:
            first, rest = (
                batch,
                [channels, *(max(size, least) for size in spatial[len(spatial) + 2 - ndim :])],
            )
        if self.setting.shape == "large":
            first = PARALLEL_GRAIN // math.prod(rest) + 3
        return (first, *rest)

    def quantized(
        self, shape: Shape, dtype: str | None = None, *, axis: int | None = None, span: float = 8.0
    ) -> Quantized:
        """Integers from the whole range, both ends included, whose real values cover about ``span``."""
        dtype = dtype or self.dtype
        low, high = _working_range(dtype)
        values = self.integers(shape, low, high)
        if axis is None:
            scale, zero_point = self.input_qparams(dtype, span)
            return Quantized(values, dtype, scale=scale, zero_point=zero_point)
        pairs = [self.input_qparams(dtype, span) for _ in range(shape[axis])]
        scales, zero_points = np.array(pairs).reshape(-1, 2).T
        return Quantized(values, dtype, scale=scales, zero_point=zero_points.astype(np.int64), axis=axis)

    def integers(self, shape: Shape, low: int, high: int) -> Array:
        """Integers from ``low`` to ``high``. Both occur if there is room."""
        if self.qparams.bell_shaped:
            bell = self.rng.binomial(16, 0.5, shape) + self.rng.random(shape)
            values = np.asarray(low + bell * (high - low) / 17).astype(np.int64)
        else:
            values = self.rng.integers(low, high + 1, shape)
        if values.size > 4:
            first = self.rng.integers(values.size)
            values.flat[first], values.flat[first - values.size // 2] = low, high
        return values

    def input_qparams(self, dtype: str | None = None, span: float = 8.0) -> tuple[float, int]:
        low, high = _working_range(dtype or self.dtype)
        scale = span * self.qparams.magnitude * self.rng.uniform(0.6, 1.4) / (high - low)
        return self._scale(scale), self._zero_point(self.rng.uniform(0.25, 0.75), low, high)

    def output_qparams(self, real: ArrayLike, dtype: str | None = None) -> tuple[float, int]:
        """A scale and zero point fitted to the real result, so that few errors can hide in saturation."""
        low, high = _working_range(dtype or self.dtype)
        values = np.asarray(real, np.float64)
        finite = values[np.isfinite(values)]
        least, most = finite.min(initial=0.0), finite.max(initial=0.0)
        width = (most - least) or 1.0
        # The margin keeps the zero point off the ends, where a lost or added ReLU would not show.
        margin = 0.0 if self.qparams.bell_shaped else self.rng.uniform(0.03, 0.1)
        scale = width * self.qparams.coverage * (1 + 2 * margin) / (high - low)
        return self._scale(scale), self._zero_point((margin - least / width) / (1 + 2 * margin), low, high)

    def floats(self, shape: Shape, low: float = -4.0, high: float = 4.0, dtype: str = "float32") -> Tensor:
        """Uniform values that ``dtype`` holds exactly."""
        return held_as(np.asarray(self.rng.uniform(low, high, shape)), dtype)

    def choice(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def _scale(self, scale: float) -> float:
        return float32(2.0 ** np.ceil(np.log2(scale)) if self.qparams.powers_of_two else scale)

    def _zero_point(self, place: float, low: int, high: int) -> int:
        fixed = self.qparams.zero_point
        zero_point = round(low + (place if fixed is None else fixed) * (high - low))
        # Rounding half to even before or after adding the zero point differs only when it is odd.
        return zero_point | 1 if self.qparams.powers_of_two else zero_point


def _working_range(dtype: str) -> tuple[int, int]:
    return QINT32_RANGE if dtype in ("qint32", "int32") else limits(dtype)
