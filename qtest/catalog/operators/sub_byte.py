"""Tensors of 4 and 2 bits, whose elements share bytes.

The samples are floats that lie on the grid, give or take less than half a step, so each has one right code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import dtype_name, float32_error, torch_dtype
from qtest.operators import Arguments, Array, Close, Draw, Operator, Source, Tensor, float32
from qtest.operators.tensors import along
from qtest.reference import embedding

BITS = {"quint4x2": 4, "quint2x4": 2}
PER_TENSOR = "torch.quantize_per_tensor(x, scale, zero_point, dtype)"
PER_CHANNEL = "torch.quantize_per_channel(x, scale, zero_point, 0, dtype)"

# Tensor methods as torch spells them, and as NumPy does.
METHODS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "dequantize": ("", lambda values: values),
    "slice": ("[1:]", lambda values: values[1:]),
    "flatten": (".flatten()", np.ravel),
    "unsqueeze": (".unsqueeze(0)", lambda values: values[None]),
}


def sample(draw: Draw, ndim: int = 2, per_channel: bool = False) -> Arguments:
    shape, levels = draw.shape(ndim), 2 ** BITS[draw.dtype]
    rows = shape[:1] if per_channel else ()
    scale, zero_point = draw.floats(rows, 0.2, 2), draw.rng.integers(0, levels, rows)
    steps = draw.rng.integers(-1, levels + 1, shape) + draw.rng.uniform(-0.45, 0.45, shape)
    axis = 0 if per_channel else None
    x = Tensor(((steps - along(zero_point, axis, ndim)) * along(scale.values, axis, ndim)).astype(np.float32))
    qparams = (scale, Tensor(zero_point)) if per_channel else (float32(float(scale.values)), int(zero_point))
    return {"x": x, "scale": qparams[0], "zero_point": qparams[1], "dtype": torch_dtype(draw.dtype)}


def codes_and_values(x: Tensor, scale: Any, zero_point: Any, dtype: Source) -> tuple[Array, Array]:
    if isinstance(scale, Tensor):
        scale, zero_point = along(scale.values, 0, x.ndim), along(zero_point.values, 0, x.ndim)
    codes = np.clip(np.rint(x.real / scale) + zero_point, 0, 2 ** BITS[dtype_name(dtype)] - 1)
    return codes.astype(np.int64), (codes - zero_point) * scale


def stored_bytes(**given: Any) -> Tensor:
    codes, _ = codes_and_values(**given)
    return Tensor(embedding.pack_codes(codes.ravel(), BITS[dtype_name(given["dtype"])]), "uint8")


def restored(arrange: Callable[[Array], Array]) -> Callable[..., Close]:
    def reference(**given: Any) -> Close:
        values = arrange(codes_and_values(**given)[1])
        return Close(values, float32_error(values))

    return reference


def record(name: str, call: str, reference: Callable[..., Any]) -> Operator:
    per_channel = call.startswith(PER_CHANNEL)
    return Operator(
        name=f"sub_byte.{name}",
        call=call,
        sample=lambda draw, ndim=2: sample(draw, ndim, per_channel),
        reference=reference,
        dtypes=tuple(BITS),
        variants=[{"ndim": 1}, {"ndim": 4}],
        invalid={} if per_channel else {"zero point too high": {"zero_point": 16}},
    )


OPERATORS = [
    record("int_repr", f"{PER_TENSOR}.int_repr()", stored_bytes),
    record("int_repr.per_channel", f"{PER_CHANNEL}.int_repr()", stored_bytes),
    record("dequantize.per_channel", f"{PER_CHANNEL}.dequantize()", restored(np.copy)),
    *(
        record(name, f"{PER_TENSOR}{method}.dequantize()", restored(arrange))
        for name, (method, arrange) in METHODS.items()
    ),
]
