"""Float tensors along the axes that matter to torchao: dtypes, their limits, flat blocks and sizes."""

from collections.abc import Callable, Sequence

import numpy as np

from qtest.operators import Arguments, Array, Draw, Tensor
from qtest.operators.draw import Shape
from qtest.reference.floats import FLOATS

DTYPES = ("float32", "bfloat16", "float16")
WIDE_DTYPES = ("float32", "bfloat16")
LONGEST_GROUP = 64


def _with(part: tuple[slice | int, ...], value: float) -> Callable[[Array], Array]:
    def fill(values: Array) -> Array:
        values.reshape(-1, values.shape[-1])[part] = value
        return values

    return fill


FILLS: dict[str, Callable[[Array], Array]] = {
    "zero_row": _with(np.s_[-1:, :], 0.0),
    "zero_group": _with(np.s_[:1, :LONGEST_GROUP], 0.0),
    "zeros": np.zeros_like,
    "constant_row": _with(np.s_[:1, :], -0.3),
    "constant": lambda values: np.full_like(values, 0.7),
    "positive": lambda values: np.abs(values) + 0.2,
    "negative": lambda values: -np.abs(values) - 0.2,
}
FLAT: list[Arguments] = [{"fill": name} for name in FILLS]


def near_limits(dtypes: Sequence[str]) -> list[Arguments]:
    return [{"fill": fill, "dtype": dtype} for fill in ("tiny", "huge") for dtype in dtypes]


def floats(draw: Draw, shape: Shape, fill: str = "", dtype: str | None = None, size: float = 1.0) -> Tensor:
    """Values up to ``size``. Every run of 8 has its own magnitude, so that a scale shared too widely shows.

    A "tiny" tensor lies near the dtype's subnormal numbers, and a "huge" one spans more than its largest.
    """
    held = FLOATS[dtype or draw.dtype]
    runs = 2.0 ** draw.rng.uniform(-4, 0, (*shape[:-1], shape[-1] // 8 + 1))
    values = draw.rng.uniform(-1, 1, shape) * runs.repeat(8, axis=-1)[..., : shape[-1]]
    if fill == "tiny":
        values *= 64 * held.smallest_normal
    elif fill == "huge":
        values[..., ::8], values[..., 1::8] = 1, -1
        values *= 0.6 * held.largest
    elif fill:
        values = FILLS[fill](values)
    return Tensor(held.cast(values * size).astype(np.float32), dtype or draw.dtype)


def layer_sizes(draw: Draw, multiples: tuple[int, int] = (1, 1)) -> tuple[int, int, int]:
    """Tokens, outputs and inputs on the shape axis. A weight's two sizes are multiples of those given."""
    tokens, inputs, outputs = draw.shape(3)
    rows, columns = multiples
    if columns > 1:
        inputs = columns * (1 + (inputs - 1) % 4)
    return tokens, -(-outputs // rows) * rows, inputs
