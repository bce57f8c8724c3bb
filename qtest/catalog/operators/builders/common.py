"""Pieces that the records of many families are built from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qtest.operators import (
    FLOAT32_EPSILON,
    Arguments,
    Array,
    Draw,
    Operator,
    Quantized,
    Refused,
    Rounded,
    Source,
    Tensor,
)
from qtest.operators.draw import QPARAMS, Shape
from qtest.operators.tensors import limits

QUANTIZED = ("quint8", "qint8", "qint32")
EIGHT_BIT = ("quint8", "qint8")
RANKS: list[Arguments] = [{"ndim": ndim} for ndim in (0, 1, 2, 5)]
OTHER_QPARAMS = tuple(name for name in QPARAMS if name != "ordinary")
# These points on the qparams axis differ from the ordinary one only in the output's scale.
OUTPUT_QPARAMS = ("saturating", "overflowing")
# Half of the distance from 1 to the next number.
FLOAT_PRECISION = {"float32": 2.0**-24, "float64": 2.0**-53, "float16": 2.0**-11, "bfloat16": 2.0**-8}


def call_of(name: str, arguments: str) -> str:
    """Source that calls exactly this overload."""
    overload = name if "." in name else f"{name}.default"
    return f"torch.ops.{overload.replace('::', '.')}({arguments})"


def overload(name: str, arguments: str, **fields: Any) -> Operator:
    """The record of one overload, which unless told otherwise takes every quantized dtype."""
    return Operator(name=name, call=call_of(name, arguments), **{"dtypes": QUANTIZED, **fields})


def moving(
    name: str,
    call: str,
    reference: Callable[..., Any],
    usual: Arguments | None = None,
    without: Sequence[str] = (),
    **fields: Any,
) -> Operator:
    """The record of an operator that computes nothing, so that any qparams will do."""
    fields = {"sample": sampler(**usual or {}), "dtypes": QUANTIZED, **fields}
    return Operator(name=name, call=call, reference=reference, without=(*OTHER_QPARAMS, *without), **fields)


def renamed(base: Operator, name: str, arguments: str) -> Operator:
    """Another overload that does the same as ``base``."""
    return replace(base, name=name, call=call_of(name, arguments))


def in_place(base: Operator, name: str, arguments: str) -> Operator:
    """The overload that leaves the result of ``base`` in ``x``, and returns it too."""
    return replace(
        base,
        name=name,
        call=f"{call_of(name, arguments)}, x",
        reference=lambda **given: [base.reference(**given)] * 2,
        writes=("x",),
    )


def with_out(base: Operator, name: str, arguments: str, *, keeps_qparams: bool = False) -> Operator:
    """The overload that leaves the result of ``base`` in ``out``, and returns it too.

    ``out`` starts with other values, and in one variant with other qparams. An operator either
    ``keeps_qparams`` and quantizes its result with them, or replaces them with those of its result.
    """

    def sample(draw: Draw, other_qparams: bool = False, **options: Any) -> Arguments:
        given = base.sample(draw, **options)
        return {**given, "out": _out_for(draw, base.reference(**given), other_qparams)}

    def reference(out: Tensor, **given: Any) -> list[Any] | Refused:
        expected = base.reference(**given)
        if isinstance(expected, Refused):
            return expected
        if keeps_qparams and isinstance(out, Quantized):
            expected = replace(expected, scale=out.scale, zero_point=out.zero_point)
        return [expected] * 2

    return replace(
        base,
        name=name,
        call=f"{call_of(name, arguments)}, out",
        sample=sample,
        reference=reference,
        variants=[*base.variants, {"other_qparams": True}],
        writes=("out",),
    )


def _out_for(draw: Draw, result: Any, other_qparams: bool) -> Tensor:
    if isinstance(result, Refused):
        return draw.quantized(())
    if not isinstance(result, Quantized | Rounded):
        return Tensor(draw.rng.integers(0, 2, result.shape), result.dtype)
    stale = draw.quantized(np.shape(result.real), result.dtype)
    return stale if other_qparams else replace(stale, scale=result.scale, zero_point=result.zero_point)


def shape_of(draw: Draw, ndim: int) -> Shape:
    return draw.shape(ndim) if ndim else ()


def sampler(**usual: Any) -> Callable[..., Arguments]:
    """Draws ``x``, and passes on the ``usual`` arguments or a variant's."""

    def sample(
        draw: Draw, ndim: int = 4, channel_axis: int | None = None, sizes: Shape | None = None, **changed: Any
    ) -> Arguments:
        x = draw.quantized(sizes or shape_of(draw, ndim), axis=channel_axis)
        return {"x": x, **usual, **changed}

    return sample


def torch_dtype(dtype: str) -> Source:
    return Source(f"torch.{dtype}")


def dtype_name(dtype: Source) -> str:
    return dtype.text.removeprefix("torch.")


def output_for(draw: Draw, real: ArrayLike, dtype: str | None = None) -> Arguments:
    return dict(zip(("scale", "zero_point"), draw.output_qparams(real, dtype), strict=True))


def reach(x: Quantized) -> float:
    """The largest magnitude met in dequantizing ``x``, which scales the integer and the zero point apart."""
    largest = np.abs(x.values).max(initial=0) + np.abs(x.zero_point).max(initial=0)
    return float(largest * np.max(x.scale, initial=0))


def float32_error(magnitude: ArrayLike, roundings: float = 4) -> Array:
    """The most that so many float32 roundings of numbers up to ``magnitude`` can add up to."""
    return np.asarray(roundings * FLOAT32_EPSILON / 2 * np.abs(magnitude))


def storage_error(real: ArrayLike, dtype: str) -> Array:
    """The error of one rounding to a float dtype. It stops shrinking at the smallest normal number."""
    smallest = np.finfo(np.float16 if dtype == "float16" else np.float32).tiny
    return np.asarray(FLOAT_PRECISION[dtype] * np.maximum(np.abs(real), float(smallest)))


def on_grid_of(x: Quantized, real: ArrayLike, **allowances: Any) -> Rounded:
    """The real values, quantized as ``x`` is."""
    return Rounded(np.asarray(real), x.scale, x.zero_point, x.dtype, x.axis, **allowances)


def moved(x: Quantized, move: Callable[[Array], ArrayLike]) -> Quantized:
    """The very integers of ``x``, selected or rearranged."""
    return replace(x, values=np.asarray(move(x.values)))


def as_float(name: str) -> Callable[[Arguments], Arguments]:
    """Spoils a sample by passing this argument unquantized."""
    return lambda good: {name: Tensor(good[name].real)}


def resized(name: str, change: int, axis: int = -1) -> Callable[[Arguments], Arguments]:
    """Spoils a sample by making this tensor longer or shorter along an axis."""

    def spoil(good: Arguments) -> Arguments:
        places = range(good[name].shape[axis] + change)
        return {name: replace(good[name], values=good[name].values.take(places, axis, mode="wrap"))}

    return spoil


def per_channel(good: Arguments) -> Arguments:
    """Spoils a sample for an operator that takes ``x`` with one scale only."""
    x = good["x"]
    steps = np.arange(x.shape[1])
    return {"x": replace(x, scale=x.scale * (1 + steps), zero_point=steps % limits(x.dtype)[1], axis=1)}
