"""The `torch.bits*` dtypes, which only carry bits, and the 8-bit floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import dtype_name, torch_dtype
from qtest.operators import Arguments, Array, Draw, Operator, Refused, Source, Tensor
from qtest.operators.draw import held_as
from qtest.reference.float8 import FORMATS

BITS = ("bits8", "bits16", "bits1x8", "bits2x4", "bits4x2")
FLOAT8 = tuple(FORMATS)

# What can be done to opaque elements `y`, as torch spells it and as NumPy does.
MOVES: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "view": ("y", np.asarray),
    "clone": ("y.clone()", np.asarray),
    "copy": ("torch.empty(y.shape, dtype=dtype, device=y.device).copy_(y)", np.asarray),
    "transpose": ("y.transpose(0, 2).contiguous()", lambda values: values.swapaxes(0, 2)),
    "cat": ("torch.cat([y, y[:, 1:]], 1)", lambda values: np.concatenate([values, values[:, 1:]], 1)),
}


def patterns(draw: Draw) -> Arguments:
    carrier = "int16" if draw.dtype == "bits16" else "uint8"
    values = draw.rng.integers(np.iinfo(carrier).min, np.iinfo(carrier).max + 1, draw.shape(4))
    return {"x": Tensor(values, carrier), "dtype": torch_dtype(draw.dtype)}


def moving_bits(name: str, expression: str, move: Callable[[Array], Array]) -> Operator:
    return Operator(
        name=f"bits.{name}",
        call=f"y = x.view(dtype)\nz = {expression}\nz.dtype, z.view(x.dtype)",
        sample=patterns,
        reference=lambda x, dtype: [dtype, Tensor(move(x.values), x.dtype)],
        dtypes=(*BITS, *FLOAT8),
    )


def every_format(**options: Any) -> list[Arguments]:
    return [{"form": form, **options} for form in FLOAT8]


def decode_sample(draw: Draw, form: str = FLOAT8[0]) -> Arguments:
    x = Tensor(draw.rng.permutation(256).reshape(2, 4, 4, 8), "uint8")
    return {"x": x, "form": torch_dtype(form), "dtype": torch_dtype(draw.dtype)}


def decoded(x: Tensor, form: Source, dtype: Source) -> Tensor:
    """Every wider float holds every 8-bit one exactly."""
    return Tensor(FORMATS[dtype_name(form)].values()[x.values], dtype_name(dtype))


def encode_sample(draw: Draw, form: str = FLOAT8[0], boundaries: bool = False) -> Arguments:
    """Values of all magnitudes; or every value and every tie, with their float32 neighbours."""
    magnitudes = FORMATS[form].magnitudes()
    places = (
        np.arange(0, len(magnitudes) - 0.5, 0.5)
        if boundaries
        else draw.rng.random(draw.shape(4)) * len(magnitudes)
    )
    values = np.interp(places, np.arange(len(magnitudes)), magnitudes).astype(np.float32)
    if boundaries:
        values = np.stack([values, np.nextafter(values, 0), np.nextafter(values, np.float32(magnitudes[-1]))])
    signed = values * draw.rng.choice(np.array([-1, 1], np.float32), values.shape)
    return {"x": held_as(signed, draw.dtype), "form": torch_dtype(form)}


def encoded(x: Tensor, form: Source) -> Tensor:
    return Tensor(FORMATS[dtype_name(form)].nearest(x.real), dtype_name(form))


def format_limits(form: Source) -> list[float]:
    known = FORMATS[dtype_name(form)]
    magnitudes = known.magnitudes().tolist()
    return [magnitudes[-1], -magnitudes[-1], magnitudes[2**known.mantissa_bits]]


WIDER = ("float32", "float16", "bfloat16", "float64")

OPERATORS = [
    *(moving_bits(name, *move) for name, move in MOVES.items()),
    Operator(
        name="bits.arithmetic",
        call="x.view(dtype) + x.view(dtype)",
        sample=patterns,
        reference=lambda x, dtype: Refused(),
        dtypes=BITS,
        without=("empty",),
    ),
    Operator(
        name="float8.decode",
        call="x.view(form).to(dtype)",
        sample=decode_sample,
        reference=decoded,
        dtypes=WIDER,
        variants=every_format(),
    ),
    Operator(
        name="float8.encode",
        call="x.to(form)",
        sample=encode_sample,
        reference=encoded,
        dtypes=WIDER,
        variants=[*every_format(), *every_format(boundaries=True)],
    ),
    Operator(
        name="float8.not_a_number",
        call="torch.full((67,), torch.nan).to(form)",
        sample=lambda draw: {"form": torch_dtype(draw.dtype)},
        reference=lambda form: Tensor(np.full(67, np.nan), dtype_name(form)),
        dtypes=FLOAT8,
    ),
    Operator(
        name="float8.finfo",
        call="info = torch.finfo(form)\ninfo.max, info.min, info.smallest_normal",
        sample=lambda draw: {"form": torch_dtype(draw.dtype)},
        reference=format_limits,
        dtypes=FLOAT8,
    ),
]
